"""Each study bears out its lesson, shows it, and says so where other settings do not."""

from pathlib import Path

import numpy as np
import pytest
from support import ROOT, train_all, weights

import runner
from runner.display import report
from runner.display.charts.marks import Line
from runner.display.stored import Detail, Stored
from runner.display.sweep_charts import SweepCharts
from runner.store import sweeps
from runner.store.plan import Plan


def study(name, *overrides):
    """Its runs, and its lesson with the charts."""
    runs = train_all(f"experiment={name}", *overrides)
    folder = runs[0].folder.parent
    plan = Plan.read(folder)
    return runs, SweepCharts(
        Stored(folder, plan, sweeps.read_verdict(folder, plan), Detail.among(1))
    )


def borne_out(name):
    """Its runs, and the lines of each of its pictures, by label."""
    runs, sweep = study(name)
    assert sweep.lesson.conclusion == runs[0].config["lesson"]["moral"]
    charts = sweep.lesson_charts
    assert sweep.stored.problems == []
    return runs, [{m.label: m for m in chart.marks if isinstance(m, Line)} for chart in charts]


def having(runs, key, value):
    return [run for run in runs if run.values[key] == value]


def test_every_study_opens_with_its_lesson_and_has_a_test():
    for path in (ROOT / "experiments").iterdir():
        assert path.read_text().splitlines()[1].startswith("# ")
        assert f"test_{path.stem}" in globals()


def test_lr_sweep():
    runs, (curves,) = borne_out("lr_sweep")
    diagnoses = [run.diagnosis for run in runs]
    assert (diagnoses[0], diagnoses[-1]) == ("still_improving", "diverged")
    assert diagnoses.count("converged") >= 8
    assert curves["the lowest rate"].y == pytest.approx(runs[0].history["gap"])


def test_momentum_vs_plain():
    runs, (paths, _) = borne_out("momentum_vs_plain")
    misses = {}
    for label, name in (("plain descent", "sgd"), ("momentum", "momentum")):
        best = min(having(runs, "optimizer", name), key=lambda run: run.score())
        assert (paths[label].x[-1], paths[label].y[-1]) == pytest.approx(weights(best))
        misses[name] = abs(weights(best) - [0.7, 0.3]).max()
    assert misses["momentum"] < 0.02 and misses["sgd"] > 1
    assert paths["momentum"].colour != paths["plain descent"].colour


def test_batch_size():
    runs, _ = borne_out("batch_size")
    gap = {
        size: np.mean([run.metrics["gap"] for run in having(runs, "train.batch_size", size)])
        for size in (1, 20, 200, 1000)
    }
    assert gap[1000] > gap[200] > gap[1] > 10 * gap[20]


def test_feature_scaling():
    runs, _ = borne_out("feature_scaling")
    converged = [run.values["dataset.standardize"] for run in runs if run.diagnosis == "converged"]
    assert len(converged) >= 5 and all(converged)


def test_l1_vs_mse():
    _, (lines,) = borne_out("l1_vs_mse")
    miss = {label: abs(line.y - 2 * line.x - 4.2).mean() for label, line in lines.items()}
    assert miss["L1"] < 0.2 and miss["MSE"] > 0.7


def test_overfitting():
    runs, (*fits, _, _, largest) = borne_out("overfitting")
    assert len(fits) == 3
    assert {run.diagnosis for run in having(runs, "model.hidden", [64, 64])} == {"overfitting"}
    assert {run.diagnosis for run in having(runs, "model.hidden", [3])} == {"plateaued"}
    assert largest["validation"].y[-1] > 2 * largest["validation"].y.min()
    assert largest["training"].y[-1] < 0.05


def test_rate_and_width():
    runs, (lines,) = borne_out("rate_and_width")
    best = [
        min(having(runs, "model.hidden", [width] * 2), key=lambda run: run.score()).lr
        for width in (8, 64)
    ]
    assert best[0] > 2 * best[1]
    (law,) = (line for label, line in lines.items() if label.startswith("power -"))
    assert law.x[[0, -1]] == pytest.approx([8, 128]) and best[0] / 3 < law.y[0] < 3 * best[0]


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["l1_vs_mse", "dataset.outliers=0", "dataset.seed=0"], "val_rmse from L1 than from MSE"),
        (["lr_sweep", "optimizer.lr=0.005,0.01,10"], "than from the lowest rate."),  # it converges
        (["rate_and_width", "optimizer.lr=1e-4,1e-3,0.01", "seed=0"], "rate that clearly falls"),
        (["lr_sweep", "optimizer.lr=10,100"], "do not show"),
        (["batch_size", "train.batch_size=200,1000", "seed=0"], "a run with train.batch_size=1."),
        (["lr_sweep", "optimizer.lr=0.1", "+lesson.morale=x"], "lesson.morale is unknown"),
    ],
)
def test_a_lesson_that_fails_is_not_taught(overrides, said):
    _, sweep = study(*overrides)
    assert said in sweep.lesson.conclusion


def test_without_an_optimum_the_training_loss_stands_for_the_gap():
    _, sweep = study("lr_sweep", "model=mlp", "optimizer.lr=1e-5,0.01,10", "train.epochs=2")
    assert sweep.lesson.conclusion.startswith("Too low") and "train_loss" in sweep.lesson.lines[1]


def test_a_study_needs_no_multirun_flag_and_ends_with_its_lesson(cli):
    status, out, _ = cli("experiment=lr_sweep", "train.epochs=2", "hydra.sweep.dir=study")
    assert status == 0 and out.startswith("25 runs")
    assert out.split("\n\n")[-2].startswith("Lesson:") and Path(out.split()[-1]).is_file()
    assert '<p class="moral">Too low a rate' in Path("study", report.PAGE).read_text("utf-8")
    with pytest.raises(runner.UserError, match=r"runner\.sweep"):
        runner.run("experiment=lr_sweep")
