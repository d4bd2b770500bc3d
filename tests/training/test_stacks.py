"""A run's numbers do not depend on its company."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from direct import Run
from support import planned, state_dict, train, train_all

from runner.data.load import Loader
from runner.setup.cache import Setups
from runner.stacking.matrix import Matrices
from runner.stacking.stepper import StackedStepper
from runner.sweeps import grouping


def assert_same(together, alone, tolerance):
    assert (together.status, together.epochs) == (alone.status, alone.epochs)
    if together.status == "finished":
        assert together.history.keys() == alone.history.keys()
        for name, values in alone.history.items():
            np.testing.assert_allclose(together.history[name], values, tolerance, tolerance)
        torch.testing.assert_close(
            state_dict(together), state_dict(alone), rtol=tolerance, atol=tolerance
        )


@pytest.mark.parametrize("seed", range(12))
def test_a_run_equals_the_same_config_alone(seed):
    rng = random.Random(seed)
    loss = ["mse", "huber", "bce", "cross_entropy", "l1", "half_mse"][seed % 6]
    model, optimizer = rng.choice(["linear", "mlp"]), rng.choice(["momentum", "adam"])
    smooth = model == "linear" and loss != "l1" and optimizer == "momentum"
    runs = train_all(
        "task=multivariate",
        *(["dataset=moons"] if loss in ("bce", "cross_entropy") else []),
        *f"loss={loss} model={model} optimizer={optimizer} dataset.rows=60".split(),
        f"train.epochs={300 if smooth else 4}",
        f"train.batch_size={rng.choice(['null', 7, 16])}",
        "optimizer.lr=0.003,0.02,1e30",
        *("optimizer.momentum=0,0.6", "optimizer.weight_decay=0,0.01", "seed=0,1,5"),
    )
    assert any(run.status == "diverged" for run in runs)
    for run in rng.sample([run for run in runs if run.lr < 1], 3):
        assert_same(run, train(*run._run.overrides), 1e-4)


def test_wide_stacks_on_threads_equal_lone_runs():
    overrides = (
        "task=multivariate",
        "model=mlp",
        f"dataset.weights={[1] * 16}",
        "train.batch_size=256",
        "train.epochs=3",
    )
    runs = train_all(*overrides, "optimizer.lr=logspace(1e-3,0.1,40)")
    for run in runs[::13]:
        assert_same(run, train(*run._run.overrides), 1e-4)


def test_the_same_config_gives_the_same_bits():
    first, second = (train_all("task=multivariate", "seed=1,2") for _ in range(2))
    texts = [[(run.folder / "history.csv").read_text() for run in runs] for runs in (first, second)]
    assert texts[0] == texts[1] and texts[0][0] != texts[0][1]


def test_only_rate_momentum_decay_and_seed_share_a_stack():
    jobs = planned(
        "optimizer=sgd,momentum",
        "optimizer.lr=0.1,0.2",
        "optimizer.weight_decay=0,1",
        "seed=1,2",
        "loss=l1,mse",
    )
    assert list(map(len, grouping.partition(jobs, Setups(Loader(Path.cwd()))))) == [16, 16]


def test_a_diverged_run_stops_early():
    good, bad = train_all("task=plane", "optimizer.lr=1e-5,1e-3")
    assert (good.epochs, bad.status) == (1000, "diverged") and bad.epochs < 10


def test_the_last_epoch_always_has_a_row():
    run = train("train.epochs=25", "train.log_every=10")
    assert run.history["epoch"].tolist() == [0, 10, 20, 25]


@pytest.mark.parametrize("log_every", [1, 7])
def test_early_stopping_keeps_the_best_weights(log_every):
    overrides = (
        "task=blobs dataset=moons dataset.rows=60 dataset.noise=0.4 model=mlp optimizer=adam "
        f"train.log_every={log_every}"
    ).split()
    stopped = train(*overrides, "train.epochs=2000", "train.patience=28")
    losses = stopped.history["val_loss"]
    assert stopped.best_epoch == stopped.history["epoch"][losses.argmin()] == stopped.epochs - 28
    assert stopped.metrics["val_loss"] == losses.min()
    torch.testing.assert_close(
        state_dict(stopped), state_dict(train(*overrides, f"train.epochs={stopped.best_epoch}"))
    )


@pytest.mark.parametrize("choice", ["model=linear optimizer=momentum", "model=mlp optimizer=adam"])
def test_a_step_never_reads_a_value_back_from_its_device(choice):
    """The meta device holds no values, so reading one, as a sync with a GPU would, raises."""
    run = Run(config=planned("task=multivariate", "scheduler=cosine", *choice.split())[0].config)
    problem, rows = run.problem, run.problem.train
    x, y = rows.x.to("meta"), rows.y.to("meta")
    factory = replace(problem.objective.factory, device=torch.device("meta"))
    problem = replace(
        problem,
        sources={"train": replace(rows, x=x, y=y, whole=Matrices(x, y, 1.0))},
        objective=replace(problem.objective, factory=factory),
    )
    weights = problem.unpacked(torch.zeros(2, problem.row_size))
    states = [
        replace(state, seed=seed, step=1, weights=weights[seed])
        for seed, state in enumerate(run.start(0.1, 0.2))
    ]
    snapshots = StackedStepper(problem, run.recipe, states).take(102)
    assert snapshots.steps.tolist() == [100] and snapshots.theta.is_meta
