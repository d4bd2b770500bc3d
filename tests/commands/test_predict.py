import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import TASKS, data_of, train, train_all, write_table

import runner

pytestmark = pytest.mark.usefixtures("blank_pictures")


@pytest.fixture
def folder():
    return moved_run()


def moved_run(*overrides):
    """A run on a table, moved elsewhere, whose training file is gone."""
    size, town = np.arange(30) * 1e5, np.array(["a", "b", "c"] * 10)
    run = train(
        *write_table("t.csv", size=size, town=town, price=size / 100 + 7 * (town == "b") + 1),
        *overrides,
    )
    Path("t.csv").unlink()
    return shutil.move(run.folder, "moved")


def predictions(cli, folder, content):
    Path("new.csv").write_text(content)
    status, out, err = cli("predict", folder, "new.csv")
    assert status == 0, err
    return list(csv.DictReader(io.StringIO(out))), err


def test_columns_match_by_name_and_each_row_gets_one(cli):
    folder = moved_run("dataset.missing=drop")
    rows, err = predictions(cli, folder, "TOWN;extra;Size\nb;x;100\nz;x;100\na;x;\nA;;250,5\n")
    assert [row["prediction"] and round(float(row["prediction"]), 4) for row in rows] == [
        9,
        "",
        "",
        3.505,
    ]
    assert "2 rows" in err
    (single,), _ = predictions(cli, folder, "size,town\n100,b\n")
    assert single == rows[0]


def test_a_missing_column_is_named(folder, refused):
    Path("new.csv").write_text("size\n1\n")
    assert "no column 'town'" in refused("predict", folder, "new.csv")


def test_python_takes_frames_dicts_and_records():
    model = runner.load(moved_run("dataset.missing=drop"))
    columns = {"town": ["b", None], "size": [100, 5]}
    for data in (columns, pd.DataFrame(columns), pd.DataFrame(columns).to_dict("records")):
        predicted = model.predict(data)
        np.testing.assert_allclose(predicted, [9, np.nan], atol=1e-5)
        assert predicted.empty == 1


def test_a_lone_column_may_have_decimal_commas_and_gaps(cli):
    run = train("task=linear", "train.epochs=0", "model.init.weight=2", "model.init.bias=0")
    rows, _ = predictions(cli, run.folder, 'x\n1,5\n""\n\n2,25\n\n')
    assert [row["prediction"] for row in rows] == ["3.0", "", "", "4.5"]


@pytest.mark.parametrize(
    "overrides",
    [*(f"task={task}" for task in TASKS), "task=plane model=mlp dataset.standardize=true"],
)
def test_predictions_reproduce_the_runs_own_scores(overrides):
    run, data = train(*overrides.split(), "train.epochs=5"), data_of(*overrides.split())
    predicted = run.predict(data.x["train"].T)
    values = predicted.probabilities[1] if run.classes else predicted.prediction
    assert np.sqrt(np.mean((values - data.y["train"]) ** 2)) == pytest.approx(
        run.metrics["train_rmse"], rel=1e-3
    )


def test_a_sweep_predicts_with_its_best_and_a_diverged_run_refuses(cli, refused):
    bad, good = train_all("task=plane", "optimizer.lr=1,1e-5")
    (row,), _ = predictions(cli, good.folder.parent, "x,y\n1,2\n")
    assert float(row["prediction"]) == pytest.approx(
        good.weights["x"] + 2 * good.weights["y"] + good.bias
    )
    assert "diverged" in refused("predict", bad.folder, "new.csv")


def test_labels_stay_text_in_a_spreadsheet(cli):
    run = train(*write_table("t.csv", x=range(30), y=["=1+1"] * 10 + ["@a"] * 10 + ["ok"] * 10))
    rows, _ = predictions(cli, run.folder, "x\n0\n29\n")
    assert [row["prediction"] for row in rows] == ["'=1+1", "ok"]
    assert sum(
        float(value) for key, value in rows[0].items() if key != "prediction"
    ) == pytest.approx(1)


def test_a_point_is_doubted_after_training_on_decimal_commas(cli, refused):
    Path("t.csv").write_text("x;y\n" + "".join(f"{i}.500;{2 * i}001,5\n" for i in range(1, 9)))
    run = train("task=table", "dataset.path=t.csv", "dataset.target=y")
    Path("new.csv").write_text("x\n2.500\n")
    assert "dataset.decimal" in refused("predict", run.folder, "new.csv")
    out = cli("predict", run.folder, "new.csv", "dataset.decimal=comma")[1]
    assert float(out.split()[1]) == pytest.approx(4001.5)


def test_an_unfinished_sweep_says_so(cli, refused):
    done, lost = train_all("task=plane", "optimizer.lr=1e-6,1e-5")
    shutil.rmtree(lost.folder)
    assert "unfinished" in refused("predict", done.folder.parent, "new.csv")
    assert cli("report", done.folder.parent)[0] == 0
    assert "1 of 2 runs are unfinished" in (done.folder.parent / "report.html").read_text()


def test_every_row_gets_a_prediction_and_the_filling_is_counted(cli):
    run = runner.load(moved_run("dataset.val=0", "dataset.test=0"))
    rows, err = predictions(cli, run.folder, "size,town\n100,z\n,b\n100,\n,\n")
    average_town, average_size = 7 / 3, 14_500
    assert [float(row["prediction"]) for row in rows] == pytest.approx(
        [2 + average_town, average_size + 8, 2 + average_town, average_size + average_town + 1]
    )
    assert "Filled 4 missing values (in size: 2, town: 2)" in err and "Pooled 1 cell" in err


def test_padding_below_the_rows_gets_no_prediction(cli, folder):
    rows, _ = predictions(cli, folder, "size,town\n100,b\n,\n200,a\n,\n,\n")
    assert len(rows) == 3 and all(row["prediction"] for row in rows)


def test_output_lines_up_and_opens_in_excel(cli, folder):
    content = "id,name,size,town\n007,Zoë,100,b\n\n  \n1.10,=A1,200,a\n"
    Path("new.csv").write_text(content, encoding="utf-8")
    status, out, _ = cli("predict", folder, "new.csv", "--keep", "id,NAME", "-o", "out.csv")
    lines = Path("out.csv").read_bytes().decode().splitlines()
    assert (status, out) == (0, "")
    starts = [line.rpartition(",")[0] for line in lines]
    assert starts == ["\ufeffid,name", "007,Zoë", "", "", "1.10,'=A1"]
    assert pd.read_csv("out.csv")["prediction"].tolist() == pytest.approx([9, 3], abs=1e-4)


def test_output_replaces_no_file_unasked(cli, folder, refused):
    Path("new.csv").write_text("size,town\n100,b\n")
    Path("old.csv").write_text("mine")
    Path("link.csv").symlink_to("new.csv")
    command = "predict", folder, "new.csv", "-o"
    for name in ("new.csv", "link.csv"):
        assert "overwrite the input" in refused(*command, name, "--force")
    assert "--force" in refused(*command, "old.csv")
    assert "writes CSV" in refused(*command, "out.xlsx")
    assert "no column 'id'" in refused(*command, "old.csv", "--force", "--keep", "id")
    assert Path("old.csv").read_text() == "mine"
    assert cli(*command, "old.csv", "--force")[0] == 0
    assert len(pd.read_csv("old.csv")) == 1


def test_to_frame_keeps_the_index_and_the_named_columns(folder):
    frame = pd.DataFrame({"id": [7, 8], "size": [100, 200], "town": ["b", "a"]}, index=["p", "q"])
    found = runner.load(folder).predict(frame, keep=["id"]).to_frame()
    assert found.round(4).to_dict() == {"id": {"p": 7, "q": 8}, "prediction": {"p": 9, "q": 3}}


@pytest.mark.parametrize("classifies", [False, True])
def test_a_sweep_averages_its_best_settings_folds(classifies):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    y = x + rng.normal(size=60)
    table = write_table("t.csv", x=x, y=(y > 0).astype(int) if classifies else y)
    repeats = "dataset.folds=3", "dataset.fold=range(3)"
    runs = train_all(*table, "train.epochs=30", "optimizer.lr=0.3,1e-4", *repeats)
    outputs = np.array([run.weights["x"] * 0.7 + run.bias for run in runs[:3]])
    found = runner.load(runs[0].folder.parent).predict([0.7])
    if classifies:
        assert found.probabilities[1] == pytest.approx([np.mean(1 / (1 + np.exp(-outputs)))])
    else:
        assert found.prediction == pytest.approx([outputs.mean()])


def test_a_sweeps_predicted_class_follows_the_mean_where_its_folds_disagree():
    rng = np.random.default_rng(0)
    x = rng.normal(size=30)
    table = write_table("t.csv", x=x, y=(x + rng.normal(size=30) > 0).astype(int))
    runs = train_all(*table, "optimizer.lr=0.3", "dataset.folds=3", "dataset.fold=range(3)")
    new = np.linspace(-1, 1, 201)
    each = np.array([1 / (1 + np.exp(-run.weights["x"] * new - run.bias)) for run in runs])
    expected = each.mean(0) > 0.5
    assert ((each > 0.5) != expected).any(1).all()  # no single fold would do
    assert runner.load(runs[0].folder.parent).predict(new).prediction.tolist() == expected.tolist()


def test_new_files_are_read_as_the_training_file_was():
    rows = "".join(f"{'男女'[i % 2]},{i + 1}/3/2024,{5 * (i % 2) + i}\n" for i in range(20))
    Path("t.csv").write_bytes(f"sex,day,y\n{rows}".encode("gbk"))
    table = "task=table", "dataset.path=t.csv", "dataset.target=y"
    assert "is not UTF-8" in " ".join(data_of(*table).notes)
    named = "dataset.encoding=gbk", "dataset.features=[sex,day]", "dataset.missing_values=[x]"
    run = train(*table, *named)
    for encoding in ("gbk", "utf-8", "utf-16"):  # in GBK, these bytes are valid UTF-8 too
        Path("new.csv").write_bytes("sex,day\n女,2/3/2024\n女,x\n".encode(encoding))
        found = run.predict("new.csv")
        assert found[0] == pytest.approx(6, abs=1e-3) and found.missing == {"day": 1}


def test_a_code_is_found_however_a_spreadsheet_saved_it():
    table = write_table("t.csv", zip=["02134", "10001"] * 9, y=[1.5, 4] * 9)
    run = train(*table, "dataset.categorical=[zip]", "loss=mse")
    assert run.predict({"zip": [2134, 10001.0]}).prediction == pytest.approx([1.5, 4])
