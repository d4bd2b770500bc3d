"""Only like is ranked with like: the same rows, the same unit and the same budget."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import data_of, read_csv, read_events, train_all, write_table
from tensorboard.util.tensor_util import make_ndarray

import runner
from runner.analysis.ranking import Entry
from runner.analysis.result import Result
from runner.analysis.verdict import judge
from runner.store import tensorboard

pytestmark = pytest.mark.usefixtures("blank_pictures")


def sweep_of(*overrides):
    return runner.load(train_all(*overrides)[0].folder.parent)


def on_rows(setting, fold, rows, loss):
    result = Result("finished", metrics={"val_loss": loss}, rows={"val": 9}, rows_checksum=rows)
    return Entry(f"{setting}{fold}", {"model": setting, "dataset.fold": fold}, result)


def test_losses_in_other_units_give_way_to_a_shared_score():
    def metric(*overrides):
        return sweep_of("train.epochs=5", *overrides).verdict["metric"]

    assert metric("loss=mse", "loss.reduction=mean,sum") == "train_rmse"
    assert metric("loss=huber", "loss.delta=0.01,1") == "train_rmse"
    assert metric("task=blobs", "dataset=moons", "loss=bce,cross_entropy") == "val_log_loss"
    assert metric("task=blobs", "dataset=moons", "seed=1,2") == "val_loss"


def test_each_dataset_has_its_own_ranks():
    sweep = runner.sweep("task=linear,plane", "optimizer.lr=1e-6,1e-5", "train.epochs=5")
    assert [each["best"]["task"] for each in sweep.verdict["datasets"]] == ["linear", "plane"]
    rows = read_csv(sweep.folder / "summary.csv")
    assert [row["ranking"] + row["rank"] for row in rows] == ["11", "12", "21", "22"]
    assert "With task=plane:" in str(sweep)


def test_classes_are_not_ranked_with_numbers():
    x = np.random.default_rng(0).normal(size=60)
    table = write_table("t.csv", x=x, y=np.clip(np.round(x) + 5, 4, 6))
    sweep = sweep_of(*table, "loss=mse,cross_entropy", "train.epochs=5", "optimizer.lr=0.1")
    assert sweep.verdict["best"] is None and len(sweep.verdict["datasets"]) == 2
    with pytest.raises(runner.UserError, match="Name one run"):
        _ = sweep.best


@pytest.mark.parametrize(("missing", "rankings"), [("drop", 2), ("fill", 1)])
def test_features_are_ranked_together_only_on_the_same_rows(missing, rankings):
    x = np.arange(40.0)
    table = write_table("t.csv", x=x, full=x % 3, gappy=np.where(x < 30, x % 5, np.nan), y=x**1.5)
    features = "dataset.features=[x],[x,full],[x,gappy]"
    verdict = sweep_of(*table, features, f"dataset.missing={missing}", "train.epochs=5").verdict
    assert len(verdict.get("datasets", [verdict])) == rankings


def test_one_repeat_on_other_rows_sets_a_setting_apart():
    runs = [on_rows("a", 0, 10, 5), on_rows("a", 1, 11, 5), on_rows("b", 0, 10, 1)]
    assert len(judge([*runs, on_rows("b", 1, 11, 1)], 4).rankings) == 1
    assert len(judge([*runs, on_rows("b", 1, 12, 1)], 4).rankings) == 2


def test_the_easy_fold_alone_does_not_win_an_unfinished_sweep():
    runs = [on_rows("a", 0, 10, 1), on_rows("a", 1, 11, 9), on_rows("b", 0, 10, 2)]
    assert judge(runs, 4).to_json()["best"] == {"model": "a"}


def test_results_without_a_checksum_are_told_apart_by_their_constant_guess():
    def old(run, guess):
        result = replace(run.result, rows_checksum=None, baseline={"val_rmse": guess})
        return replace(run, result=result)

    a, b = on_rows("a", 0, 10, 5), on_rows("b", 0, 10, 1)
    assert len(judge([old(a, 3.0), old(b, 3.0)], 2).rankings) == 1
    assert len(judge([old(a, 3.0), old(b, 0.7)], 2).rankings) == 2


@pytest.mark.parametrize("stopping", ["train.patience=null", "train.patience=500"])
def test_a_run_that_trained_on_alone_ranks_as_it_stood(cli, stopping):
    launch = ("task=multivariate", "optimizer.lr=0.001,0.003", "train.epochs=4", stopping)
    before = runner.load(train_all(*launch)[0].folder.parent)
    verdict, worst = before.verdict, before.runs[-1]
    assert runner.resume(worst.folder, "train.epochs=40").score() < verdict["mean"]

    after = runner.load(before.folder)
    assert (after.verdict["best"], after.verdict["mean"]) == (verdict["best"], verdict["mean"])
    assert after.verdict["extended"] == {worst.folder.name: 40}
    assert float(read_csv(after.folder / "summary.csv")[1]["train_loss"]) == worst.score()
    (command,) = re.findall("catch up: python -m runner (.*)", str(after))
    status, out, _ = cli(*shlex.split(command))
    assert status == 0 and "longer than the rest" not in out


def test_a_run_that_trained_on_alone_keeps_a_score_that_its_history_lacks():
    before = sweep_of("task=multivariate", "train.epochs=2", "loss=mse,l1")
    verdict = before.verdict
    runner.resume(before.best.folder, "train.epochs=4")
    after = runner.load(before.folder).verdict
    assert (after["metric"], after["mean"]) == ("train_rmse", verdict["mean"])


def test_epochs_that_are_swept_are_ranked_together():
    verdict = sweep_of("train.epochs=2,20").verdict
    assert (verdict["best"], verdict["extended"]) == ({"train.epochs": 20}, {})


def test_test_rows_cannot_change_the_winner_of_reshuffled_splits():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 80))
    y = x + rng.normal(size=80)

    def launch(name, y):
        table = write_table(name, x=x, z=z, y=y)
        sweep = ("dataset.features=[x],[x,z]", "dataset.seed=range(4)", "train.epochs=20")
        return sweep_of(*table, *sweep)

    first = launch("a.csv", y)
    table = ("task=table", "dataset.path=a.csv", "dataset.target=y")
    test_rows = data_of(*table, "dataset.seed=0").rows["test"]
    y[test_rows] += 50 * z[test_rows]
    second = launch("b.csv", y)
    for key in ("best", "best_run", "mean"):
        assert first.verdict[key] == second.verdict[key]


@pytest.mark.parametrize(
    "sweep",
    ["optimizer.lr=0.003,0.03,0.3,30 train.patience=3", "loss=mse,l1,huber optimizer.lr=0.01,0.1"],
)
def test_the_terminal_the_report_and_tensorboard_name_one_winner(cli, sweep):
    task = ("task=multivariate", "dataset.val=0.3", "train.epochs=12", "hydra.sweep.dir=s")
    _, out, _ = cli("-m", *task, *sweep.split())
    (headline,) = re.findall("^Best: .*", out, re.MULTILINE)
    verdict = runner.load("s").verdict
    assert f"The best run, {verdict['best_run']}:" in out
    assert headline in Path("s/report.html").read_text("utf-8")

    tag, scores = tensorboard.RANKING_SCORE, {}
    for row in read_csv("s/summary.csv"):
        events = read_events(Path("s", row["run"]))
        if tag in events.Tags()["tensors"]:
            scores[row["run"]] = make_ndarray(events.Tensors(tag)[-1].tensor_proto)
    assert len(scores) > 2 and min(scores, key=scores.get) == verdict["best_run"]
