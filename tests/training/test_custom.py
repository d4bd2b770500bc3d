"""Users' own modules, losses and datasets."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import data_of, planned, state_dict, train, train_all, weights

from runner import usercode
from runner.data.load import Loader
from runner.execution import grouping
from runner.execution.setup import Setups

SOURCE = """
import torch
from torch import nn

class Column(nn.Linear):
    def __init__(self, in_features, out_features):
        super().__init__(in_features, out_features)

class Flat(Column):
    def forward(self, x):
        return super().forward(x).squeeze()

class Frozen(Column):
    def __init__(self):
        super().__init__(2, 1)
        self.bias.requires_grad_(False)
        self.register_buffer("order", torch.tensor([1, 0]))

    def forward(self, x):
        return super().forward(x[:, self.order])

class Branching(Column):
    def forward(self, x):
        return super().forward(x) if self.weight.sum() < 100 else x

def normed():
    return nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))

def dropping(p=0.5):
    return nn.Sequential(nn.Linear(2, 8), nn.Dropout(p), nn.LazyLinear(1))

class Squashed(Column):
    def forward(self, x):
        return super().forward(x).sigmoid().squeeze()

def noise():
    return torch.randn(20, 1), torch.randn(20)

def two_outputs():
    return nn.Linear(2, 2)

def pinball(output, target, quantile):
    return torch.maximum(quantile * (target - output), (quantile - 1) * (target - output))

def outer(output, target):
    return output[:, None] - target

def line(rows, seed):
    x = torch.rand(rows, 1, generator=torch.Generator().manual_seed(seed))
    return x, 3 * x + 1
"""
BASE = "task=multivariate", "dataset.rows=41", "train.epochs=5", "model=custom"


@pytest.fixture(autouse=True)
def module(empty_directory):
    Path("mine.py").write_text(SOURCE)
    usercode.search_in(Path.cwd())


@pytest.mark.parametrize("name", ["Column", "Flat", "Branching"])
def test_output_shapes_and_stacking_do_not_change_the_answer(name):
    start = "model.init.distribution=torch", "model.init.scale=1", "model.init.bias=null"
    expected = train_all(*BASE[:-1], *start, "seed=1,2")
    for run, builtin in zip(
        train_all(*BASE, f"model._target_=mine.{name}", "seed=1,2"), expected, strict=True
    ):
        np.testing.assert_allclose(run.history["train_loss"], builtin.history["train_loss"], 1e-5)


@pytest.mark.parametrize(
    ("name", "stacks"),
    [("Flat", 1), ("Frozen", 1), ("Branching", 2), ("normed", 1), ("dropping", 2)],
)
def test_modules_stack_where_vmap_allows(name, stacks):
    jobs = planned(*BASE, f"model._target_=mine.{name}", "seed=1,2")
    assert len(grouping.partition(jobs, Setups(Loader(Path.cwd())))) == stacks


@pytest.mark.parametrize("name", ["normed", "Frozen"])
def test_buffers_frozen_parameters_and_modes_are_as_in_torch(name):
    overrides = (
        *BASE,
        f"model._target_=mine.{name}",
        "train.batch_size=null",
        "optimizer.weight_decay=0.1",
    )
    run, data = train_all(*overrides, "optimizer.lr=0.03,0.01")[0], data_of(*overrides)
    x, y = torch.tensor(data.x["train"].T).float(), torch.tensor(data.y["train"]).float()[:, None]
    torch.manual_seed(0)
    model = usercode.locate("model", f"mine.{name}")()
    optimizer = torch.optim.SGD(model.parameters(), 0.03, weight_decay=0.1)
    for _ in range(5):
        optimizer.zero_grad()
        ((model(x) - y).square().mean() / 2).backward()
        optimizer.step()
    torch.testing.assert_close(state_dict(run), model.state_dict())
    with torch.no_grad():
        expected = model.eval()(x)
    assert run.metrics["train_loss"] == pytest.approx(
        float((expected - y).square().mean() / 2), rel=1e-5
    )
    np.testing.assert_allclose(run.predict(x).prediction, expected[:, 0], atol=1e-5)


def test_dropout_acts_in_training_only_and_spares_the_callers_generator():
    before = torch.get_rng_state()
    off, on = train_all(*BASE, "model._target_=mine.dropping", "+model.p=0,0.5")
    assert off.history["train_loss"][0] == on.history["train_loss"][0]
    assert off.history["train_loss"][1] != on.history["train_loss"][1]
    assert torch.equal(before, torch.get_rng_state())


def test_a_loss_function_or_class_plugs_in():
    overrides = *BASE[:-1], "optimizer.lr=0.01,0.02"
    custom = train_all(
        *overrides, "loss=custom", "loss._target_=torch.nn.MSELoss", "dataset.standardize=true"
    )
    for run, builtin in zip(
        custom, train_all(*overrides, "loss=mse", "dataset.standardize=true"), strict=True
    ):
        np.testing.assert_allclose(run.history["train_loss"], builtin.history["train_loss"], 1e-4)
    high = train(
        "task=multivariate",
        "dataset.noise=1",
        "loss=custom",
        "loss._target_=mine.pinball",
        "+loss.quantile=0.9",
    )
    assert high.bias == pytest.approx(4.2 + 1.28, abs=0.15)


def test_a_dataset_function_plugs_in():
    run = train("task=table", "dataset=custom", "dataset._target_=mine.line", "+dataset.rows=30")
    assert weights(run) == pytest.approx([3, 1], abs=1e-5)
    unseeded = "dataset=custom", "dataset._target_=mine.noise"
    assert data_of(*unseeded).fingerprint == data_of(*unseeded).fingerprint


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (
            "model._target_=mine.two_outputs",
            "shape (7, 2) for 7 rows, but the target needs (7,) or (7, 1)",
        ),
        ("model._target_=mine.Squashed dataset=moons loss=bce", "returns logits"),
        ("model._target_=broken.Net", "imports 'nosuch'"),
        ("model._target_=absent.Net", "no module named 'absent'"),
        ("model._target_=mine.Flatt", "Did you mean Flat?"),
        ("model._target_=mine.Flat +model.depth=2", "depth"),
        ("model._target_=mine.Flat model.depth=2", "+model.depth"),
        ("model._target_=torch.nn.ReLU", "shape"),
        ("model=linear loss=custom loss._target_=mine.outer", "The loss returned shape (7, 7)"),
        (
            "model=linear optimizer=custom optimizer._target_=torch.optim.Adam "
            "optimizer.momentum=0.5",
            "momentum",
        ),
    ],
)
def test_mistakes_are_named(refused, arguments, words):
    Path("broken.py").write_text("import nosuch")
    assert words in refused(*BASE, *arguments.split())
