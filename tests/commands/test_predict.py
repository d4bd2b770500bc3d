import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import TASKS, data_of, train, train_all, write_table

import runner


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
