"""A run's numbers do not depend on its company."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from runner.runs.first_state import first_state
from support import planned, state_dict, train, train_all

from runner.data.load import Loader
from runner.parts.metrics import METRICS, Answers
from runner.setup.cache import Setups
from runner.stacking.stepper import StackedSteps
from runner.sweeps import grouping
from runner.training.problem import Batch, Split, _LogitsOnGpu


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
    assert train("train.epochs=25", "train.log_every=10").history["epoch"].tolist() == [
        0,
        10,
        20,
        25,
    ]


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
    configs = [job.config for job in planned("task=multivariate", "seed=1,2", *choice.split())]
    setup = Setups(Loader(Path.cwd())).get(configs[0])
    x, y = setup.problem.train.x.to("meta"), setup.problem.train.y.to("meta")
    train = Split(x, y, setup.problem.train.truth, Batch(x, y, 1.0))
    recipes = [setup.recipe(config) for config in configs]
    state = first_state(setup, recipes, [1, 2]).to("meta")
    steps = StackedSteps(replace(setup.problem, splits={"train": train}), recipes[0], state)
    steps.scale_rate(0.5)
    (snapshot,) = steps.take(102)
    assert state.step == 102 and snapshot.theta.is_meta


@pytest.mark.parametrize("classes", [2, 4])
def test_logits_that_stay_on_their_device_get_the_same_scores(classes):
    torch.manual_seed(0)
    truth = torch.arange(30) % classes
    y = truth.float() if classes == 2 else torch.eye(classes)[truth].T
    z = torch.randn(3, *y.shape)
    staying = _LogitsOnGpu(z, Split(None, y, truth.double().numpy(), None), classes)
    fetched = Answers(z.numpy(), truth.double().numpy(), classes)
    for metric in (METRICS["accuracy"](), METRICS["auc"]()):
        np.testing.assert_array_equal(metric.score(staying), metric.score(fetched))
