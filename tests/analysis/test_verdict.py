import json
import shlex

import numpy as np
import pytest
from scipy.stats import ttest_rel
from support import curve, read_csv, train_all, write_table

import runner
from runner.analysis.result import Result
from runner.analysis.verdict import Entry, judge


def verdict_of(losses):
    """`losses` gives each rate's loss by seed; None is a diverged run."""
    entries = [
        Entry(
            f"{rate}-{seed}",
            {"optimizer.lr": rate, "seed": seed},
            Result("diverged" if loss is None else "finished", metrics={"train_loss": loss}),
        )
        for rate, repeats in losses.items()
        for seed, loss in enumerate(repeats)
    ]
    return judge(entries, len(entries)).to_json()


def test_settings_rank_by_their_mean_and_diverged_seeds_count_against_them():
    verdict = verdict_of({0.1: [0.1, 9], 0.2: [2, 2], 0.3: [0.01, None]})
    assert (verdict["best"], verdict["diverged"], verdict["at_edge"]) == (
        {"optimizer.lr": 0.2},
        1,
        False,
    )


def test_one_repeat_says_nothing_of_noise():
    assert verdict_of({0.1: [1], 0.2: [2]})["within_noise"] is None


@pytest.mark.parametrize("seed", range(5))
def test_noise_is_judged_by_paired_differences(seed):
    rng = np.random.default_rng(seed)
    shared = rng.normal(100, 10, 5)
    losses = {rate: shared + 0.3 * rate + rng.normal(size=5) for rate in range(1, 12)}
    verdict = verdict_of(losses)
    best = verdict["best"]["optimizer.lr"]
    expected = {
        r for r in losses if r != best and ttest_rel(losses[r], losses[best]).pvalue >= 0.05
    }
    assert {rival["optimizer.lr"] for rival in verdict["within_noise"]} == expected


def test_the_wider_command_leaves_the_edge(cli):
    _, out, _ = cli("task=plane", "-m", "optimizer.lr=1e-7,1e-6,1e-5")
    command = next(line for line in out.splitlines() if line.startswith("Try: "))
    assert "training fit only" in out and "edge" in out
    assert cli(*shlex.split(command)[4:], "hydra.sweep.dir=wider")[0] == 0
    assert not runner.load("wider").verdict["at_edge"]


def test_a_sweep_writes_its_summary_verdict_and_mean_curves():
    sweep = runner.sweep(
        "task=multivariate", "train.epochs=3", "optimizer.lr=0.001,0.03,50", "seed=1,2,3"
    )
    rows = read_csv(sweep.folder / "summary.csv")
    assert [row["optimizer.lr"] for row in rows] == ["0.03"] * 3 + ["0.001"] * 3 + ["50"] * 3
    assert rows[-1]["status"] == "diverged" and all(
        (sweep.folder / row["run"]).is_dir() for row in rows
    )
    verdict = json.loads((sweep.folder / "verdict.json").read_text())
    assert (verdict["best"], verdict["diverged"], verdict["within_noise"]) == (
        {"optimizer.lr": 0.03},
        3,
        [],
    )
    losses = np.array([run.history["train_loss"] for run in sweep.runs[:3]])
    means = sweep.folder / "means/0_lr-0.03"
    assert curve(means, "mean/loss/train")[1] == pytest.approx(losses.mean(0))
    assert curve(means, "spread/loss/train")[1] == pytest.approx(losses.std(0, ddof=1))
    assert [path.parent for path in sweep.folder.glob("*/fit.png")] == [sweep.best.folder]


def test_only_like_is_ranked_with_like():
    def verdict(*overrides):
        return runner.load(train_all("train.epochs=5", *overrides)[0].folder.parent).verdict

    assert verdict("loss=mse", "loss.reduction=mean,sum")["metric"] == "train_rmse"
    assert (
        verdict("task=blobs", "dataset=moons", "loss=bce,cross_entropy")["metric"] == "val_log_loss"
    )
    assert verdict("task=blobs", "dataset=moons", "seed=1,2")["metric"] == "val_loss"
    bests = [
        each["best"]["task"]
        for each in verdict("task=linear,plane", "optimizer.lr=1e-6,1e-5")["datasets"]
    ]
    assert bests == ["linear", "plane"]


@pytest.mark.parametrize(
    ("overrides", "wider"),
    [
        ("optimizer.momentum=0.1,0.2,0.3", ["optimizer.momentum=0.3,0.65,0.7667,0.825"]),
        ("train.epochs=5,10", ["train.epochs=10,20,40,80"]),
        ("optimizer.weight_decay=0,100", []),
        ("dataset.standardize=true optimizer.lr=0.1,0.2,0.3", []),  # all converge alike
    ],
)
def test_any_number_can_lie_at_an_edge(overrides, wider):
    runs = train_all("task=plane", *overrides.split())
    assert runner.load(runs[0].folder.parent).verdict["wider"] == wider


def test_features_that_drop_other_rows_are_ranked_apart():
    x = np.arange(40.0)
    table = write_table("t.csv", x=x, full=x % 3, gappy=np.where(x < 30, x % 5, np.nan), y=x**1.5)
    runs = train_all(*table, "dataset.features=[x],[x,full],[x,gappy]", "dataset.missing=drop")
    assert len(runner.load(runs[0].folder.parent).verdict["datasets"]) == 2
