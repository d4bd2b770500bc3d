"""Successive halving cuts the right settings, and changes nothing for those that it keeps."""

import numpy as np
import pytest
import torch
from support import train_all

import runner
from runner.store import runs as run_folders

pytestmark = pytest.mark.usefixtures("blank_pictures")

BASE = "task=multivariate", "dataset.rows=60", "dataset.noise=1", "dataset.val=0.3", "model=mlp"
RATES = "optimizer.lr=1e-4,3e-4,1e-3,2e-3,5e-3,0.01,0.02,0.05,1e9"
SWEEP = *BASE, "train.epochs=27", RATES, "seed=0,1"
PRUNE = "sweep.prune=true"
FULL_BATCH = "task=multivariate", "dataset.rows=60", "train.batch_size=null"


def ends(runs):
    return {(run.lr, run.config["seed"]): (run.status, run.epochs) for run in runs}


def histories(runs):
    return {run.folder.name: (run.folder / "history.csv").read_text() for run in runs}


@pytest.mark.parametrize(("metric", "sign"), [("loss", 1), ("r2", -1)])
def test_the_best_third_go_on_and_equal_their_unpruned_runs(metric, sign):
    full = train_all(*SWEEP, f"rank_by={metric}")
    pruned = train_all(*SWEEP, f"rank_by={metric}", PRUNE)

    def cost(rate, epoch):
        return sign * sum(run.history[f"val_{metric}"][epoch] for run in full if run.lr == rate)

    rates = {run.lr for run in full if run.status == "finished"}
    second = sorted(rates, key=lambda rate: cost(rate, 3))[:3]
    winner = min(second, key=lambda rate: cost(rate, 9))
    for whole, cut in zip(full, pruned, strict=True):
        if whole.status == "diverged":
            assert cut.status == "diverged"
            continue
        epochs = 27 if cut.lr == winner else 9 if cut.lr in second else 3
        assert (cut.status, cut.epochs) == ("finished" if epochs == 27 else "pruned", epochs)
        for name, values in cut.history.items():
            np.testing.assert_allclose(values, whole.history[name][: epochs + 1], 1e-4, 1e-6)
    assert 3 * sum(run.epochs for run in pruned) <= 27 * len(full)
    assert runner.load(pruned[0].folder.parent).best.lr == winner


def crash_after(writes, monkeypatch, *sweep):
    calls = iter(range(writes))

    def crash(*arguments, real=run_folders.run_files.write_result):
        if next(calls, None) is None:
            raise SystemExit  # which, unlike Ctrl-C, saves nothing
        real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(run_folders.run_files, "write_result", crash)
        runner.sweep(*sweep, "hydra.sweep.dir=out")


@pytest.mark.parametrize("writes", [5, 22, 31, 39])
def test_an_interrupt_between_any_two_files_resumes_exactly(writes, monkeypatch):
    unbroken = train_all(*SWEEP, PRUNE)
    crash_after(writes, monkeypatch, *SWEEP, PRUNE)
    resumed = runner.resume("out").runs
    assert (ends(resumed), histories(resumed)) == (ends(unbroken), histories(unbroken))


def test_more_epochs_go_to_the_survivors_alone():
    runs = train_all(*SWEEP, PRUNE)
    longer = {key: (s, 40 if s == "finished" else e) for key, (s, e) in ends(runs).items()}
    assert ends(runner.resume(runs[0].folder.parent, "train.epochs=40").runs) == longer


def test_added_values_meet_the_old_ones_at_each_rung():
    old, new = "0.002,0.01,0.03", "1e-4,2e-4,3e-4,4e-4,5e-4,6e-4"
    first = runner.sweep(*BASE, "train.epochs=27", f"optimizer.lr={old}", PRUNE)
    extended = runner.extend(first.folder, f"optimizer.lr={new}")
    at_once = train_all(*BASE, "train.epochs=27", f"optimizer.lr={old},{new}", PRUNE)
    assert ends(extended.runs) == ends(at_once)


def test_under_early_stopping_the_first_rung_follows_the_patience():
    runs = train_all(*BASE, "train.epochs=2000", "train.patience=5", RATES, PRUNE)
    assert min(run.epochs for run in runs if run.status == "pruned") == 5


def test_a_third_that_is_no_whole_number_is_rounded_up():
    runs = train_all(*FULL_BATCH, "train.epochs=27", "optimizer.lr=0.01,0.02,0.03,0.04", PRUNE)
    assert [run.epochs for run in runs] == [3, 3, 9, 27]


def test_no_rung_comes_while_the_rate_rises():
    sweep = *FULL_BATCH, "train.epochs=90", "optimizer.lr=0.03,0.3,3", "scheduler=one_cycle"
    slow, best, wild = train_all(*sweep, PRUNE)
    assert (slow.status, best.status, wild.status) == ("pruned", "finished", "diverged")
    assert slow.epochs == 27 + (90 - 27) // 9


def late_jump(step, total):
    """Harmless at the rungs. Then the highest rates diverge."""
    return 1 if step == 0 else 0.9 if step < 12 else 30


LATE_JUMP = "scheduler=custom", f"scheduler._target_={__name__}.late_jump"
LOSING = *FULL_BATCH, *LATE_JUMP, "train.epochs=27", PRUNE
LOSING_RATES = "optimizer.lr=0.001,0.003,0.01,0.2,0.3"
AFTER_LOSSES = [("pruned", 3), ("pruned", 9), ("finished", 27), "diverged", "diverged"]


def outcomes(runs):
    runs = sorted(runs, key=lambda run: run.config["optimizer"]["lr"])
    return [r.status if r.status in ("diverged", "failed") else (r.status, r.epochs) for r in runs]


def test_when_survivors_diverge_the_next_best_go_on():
    assert outcomes(train_all(*LOSING, LOSING_RATES)) == AFTER_LOSSES
    first = runner.sweep(*LOSING, "optimizer.lr=0.001,0.003,0.3")
    extended = runner.extend(first.folder, "optimizer.lr=0.01,0.2")
    assert outcomes(extended.runs)[2:] == AFTER_LOSSES[2:]


@pytest.mark.parametrize("writes", [8, 10, 12])
def test_a_resumed_sweep_promotes_the_same_settings(writes, monkeypatch):
    crash_after(writes, monkeypatch, *LOSING, LOSING_RATES)
    assert outcomes(runner.resume("out").runs) == AFTER_LOSSES


class Brittle(torch.optim.SGD):
    def step(self):
        (group,) = self.param_groups
        group["count"] = group.get("count", 0) + 1
        if group["lr"] > 0.1 and group["count"] > 12:
            raise RuntimeError("worn out")
        super().step()


def test_when_a_survivor_fails_the_next_best_goes_on():
    brittle = "optimizer=custom", f"optimizer._target_={__name__}.Brittle"
    runs = train_all(*FULL_BATCH, *brittle, "train.epochs=27", "optimizer.lr=0.01,0.03,0.3", PRUNE)
    assert outcomes(runs) == [("pruned", 3), ("finished", 27), "failed"]
    assert outcomes(runner.resume(runs[0].folder.parent).runs) == outcomes(runs)


def test_a_launcher_that_takes_runs_singly_is_refused(refused):
    assert "sweep.prune" in refused("-m", *SWEEP, PRUNE, "hydra/launcher=joblib")
