"""Arrays and frames from Python, and from the user's function."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import data_of, train

import runner
from runner.tables.arrays import tidied

pytestmark = pytest.mark.usefixtures("blank_pictures")

ALL_ROWS = "dataset.val=0", "dataset.test=0"
MINE = """
import numpy as np, torch

def images():
    x = torch.arange(240, dtype=torch.uint8).reshape(20, 1, 3, 4)
    return torch.utils.data.TensorDataset(x, torch.arange(20) % 2)

def capped(cap=5):
    x = np.arange(20.0)
    return x, x if cap is None else np.minimum(x, cap)
"""


def arrays(x, y):
    np.savez("d.npz", x=x, y=y)
    return "task=table", "dataset=arrays", "dataset.path=d.npz"


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, 3, 4), "float32"), ((5, 2), "float64"), ((3,), "int64"), ((), "int32"), ((4,), "bool")],
)
def test_arrays_keep_their_shape_and_type(shape, dtype):
    x = np.random.default_rng(0).uniform(-3, 3, (30, *shape)).round().astype(dtype)
    data = data_of(*arrays(np.asfortranarray(x), np.arange(30) / 2))
    assert (data.schema.shape, data.schema.dtype) == (shape, dtype)
    for split, rows in data.rows.items():
        assert data.x[split].dtype == dtype and data.x[split].T.flags.c_contiguous
        np.testing.assert_array_equal(data.x[split].T.reshape(-1, *shape), x[rows])


def test_no_guess_touches_an_array():
    n = 2.0 ** np.arange(16)  # the last row is nearly the sum of the others
    assert runner.run(data=(n, 3 * n)).weights == pytest.approx({"x1": 3})
    x = np.c_[np.arange(16.0), np.ones(16), n, 2 * n]
    data = data_of(*arrays(x, ["NA", "Aa", "AA", "aa"] * 4), *ALL_ROWS)
    assert data.schema.inputs == ["x1", "x2", "x3", "x4"] and len(data.schema.classes) == 4


def test_a_flat_array_has_columns_to_fill_and_pick(refused):
    x = np.c_[np.arange(20.0), np.arange(20) % 3]
    x[3, 0] = np.nan
    given = *arrays(x, np.arange(20) / 2), *ALL_ROWS
    assert data_of(*given).schema.inputs == ["x1", "x1=(blank)", "x2"]
    picked = data_of(*given, "dataset.exclude=[x1]", "dataset.categorical=[x2]")
    assert picked.schema.inputs == ["x2=1", "x2=2"]
    assert "Remove any NaN" in refused(*arrays(x[:, None], np.arange(20) / 2))
    assert "one y a row" in refused(*arrays(x, np.arange(19)))
    np.savez("d.npz", x=np.array([{}, {}]), y=[1, 2])
    assert "numpy.savez" in refused(*given)


def test_a_masked_value_is_a_gap():
    x = np.ma.masked_equal([1, 2, -999, 6], -999)
    inputs, _ = tidied(x, [1, 2, 3, 4])
    np.testing.assert_array_equal(inputs, [1, 2, np.nan, 6])


def test_images_predict_from_arrays_and_npy_files_and_resume(cli, refused):
    x = np.random.default_rng(0).integers(256, size=(40, 1, 2, 2), dtype=np.uint8)
    y = x[:, 0, 0, 1] - 2.0 * x[:, 0, 1, 0]
    run = runner.run("optimizer.lr=1e-3", "train.epochs=2", "dataset.whiten=false", data=(x, y))
    with np.load(run.folder / "given-data.npz") as kept:
        assert kept["x"].dtype == np.uint8 and np.array_equal(kept["x"], x)
    run = runner.resume(run.folder, "train.epochs=4")
    expected = x.reshape(40, -1) @ list(run.weights.values()) + run.bias
    assert run.epochs == 4 and run.predict(x).prediction == pytest.approx(expected)
    assert run.predict(x[3]).prediction == pytest.approx(expected[3:4])
    np.save("new.npy", x[:2])
    out = cli("predict", run.folder, "new.npy")[1]
    assert list(map(float, out.split()[1:])) == pytest.approx(expected[:2])
    np.save("new.npy", x[:, 0])
    assert "(rows, 1, 2, 2)" in refused("predict", run.folder, "new.npy")


def test_a_model_of_whole_numbers_does_not_round_new_ones():
    run = train(*arrays(np.arange(20), 2 * np.arange(20)))
    assert run.predict([2.5]).prediction == pytest.approx([5])
    assert run.predict({"x1": [2.5, 4]}).prediction == pytest.approx([5, 8])


def test_a_function_gives_tensors_and_gets_null():
    Path("mine.py").write_text(MINE)
    runner.usercode.search_in(Path.cwd())
    custom = "task=table", "dataset=custom", *ALL_ROWS
    schema = data_of(*custom, "dataset._target_=mine.images").schema
    assert (schema.shape, schema.dtype) == ((1, 3, 4), "uint8")
    capped = *custom, "dataset._target_=mine.capped", "loss=mse"
    assert data_of(*capped).y["train"].max() == 5
    assert data_of(*capped, "+dataset.cap=null").y["train"].max() == 19


@pytest.mark.parametrize(
    "overrides",
    [
        "task=linear +dataset.missing=drop",
        "task=linear +dataset.path=null",
        "task=table +dataset.rows=5",
        "task=table dataset=arrays +dataset.sheet=a",
    ],
)
def test_a_dataset_takes_only_its_own_keys(refused, overrides):
    assert "Unknown key dataset." in refused(*overrides.split())


def test_the_copy_of_a_frame_holds_only_the_columns_in_use():
    a = np.arange(20.0)
    frame = pd.DataFrame(
        {"name": [f"n {i}" for i in a], "salary": a**2, "a": a, "b": a % 3, "y": np.sqrt(a)}
    )
    short = "train.epochs=2", "optimizer.lr=0.01"
    for chosen, kept in (
        ("dataset.features=[a]", ["a", "y"]),
        ("dataset.exclude=[salary]", ["a", "b", "y"]),
    ):
        run = runner.run(chosen, *short, data=frame, target="y")
        assert list(pd.read_parquet(run.folder / "given-data.parquet")) == kept
        assert runner.resume(run.folder, "train.epochs=3").epochs == 3
