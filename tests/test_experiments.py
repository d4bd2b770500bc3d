"""Each study teaches what its opening comment says."""

import numpy as np
import pytest
from support import ROOT, train_all, weights

import runner


def study(name):
    return runner.load(train_all(f"experiment={name}")[0].folder.parent)


def best_loss(sweep, key, value):
    return min(run.score() for run in sweep.runs if run.values[key] == value)


def test_every_study_opens_with_its_lesson_and_has_a_test():
    for path in (ROOT / "experiments").iterdir():
        assert path.read_text().splitlines()[1].startswith("# ")
        assert f"test_{path.stem}" in globals()


def test_lr_sweep():
    runs = train_all("experiment=lr_sweep")
    diagnoses = [run.diagnosis for run in runs]
    assert (diagnoses[0], diagnoses[-1]) == ("still_improving", "diverged")
    assert diagnoses.count("converged") >= 8


def test_momentum_vs_plain():
    sweep = study("momentum_vs_plain")
    floor = sweep.best.optimum["train_loss"]
    gaps = {name: best_loss(sweep, "optimizer", name) - floor for name in ("sgd", "momentum")}
    assert gaps["momentum"] < gaps["sgd"] / 3
    assert [c["setting"]["optimizer"] for c in sweep.verdict["at_best_rate"]] == ["momentum", "sgd"]


def test_batch_size():
    runs = study("batch_size").runs
    gap = {
        size: np.mean([r.metrics["gap"] for r in runs if r.values["train.batch_size"] == size])
        for size in (1, 20, 200, 1000)
    }
    assert gap[1000] > gap[200] > gap[1] > 10 * gap[20]


def test_feature_scaling():
    runs = study("feature_scaling").runs
    converged = [run.values["dataset.standardize"] for run in runs if run.diagnosis == "converged"]
    assert len(converged) >= 5 and all(converged)


def test_l1_vs_mse():
    sweep = study("l1_vs_mse")
    assert sweep.verdict["best"] == {"loss": "l1"} and sweep.verdict["metric"] == "val_rmse"
    for run in sweep.runs:
        error = abs(weights(run) - [2, -3.4, 4.2]).max()
        assert error < 0.02 if run.loss == "l1" else error > 1


def test_a_study_needs_no_multirun_flag(cli):
    status, out, _ = cli("experiment=lr_sweep", "train.epochs=2")
    assert status == 0 and out.startswith("25 runs")
    with pytest.raises(runner.UserError, match=r"runner\.sweep"):
        runner.run("experiment=lr_sweep")
