"""A GPU gives the CPU's numbers, and replayed steps give those of eager ones."""

import random

import numpy as np
import pytest
import torch
from in_memory import assert_equal, train, tree
from torch import nn

from runner.training import graph_steps

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

MLP = {"name": "mlp", "hidden": [5, 4]}


def normed(out_features):
    layers = nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3)
    return nn.Sequential(*layers, nn.Linear(8, out_features))


def convolving(out_features):
    layers = nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.Tanh(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(12, out_features))


class Sequential(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(9, 4), nn.Linear(4, 1)
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)
        self.lstm = nn.LSTM(4, 4, batch_first=True)

    def forward(self, ids):
        return self.head(self.lstm(self.attention(self.embedding(ids)))[0][:, -1])


class DrawsOnTheCpu(nn.Linear):
    def __init__(self, in_features, out_features):
        super().__init__(in_features, out_features)

    def forward(self, x):
        return super().forward(x) * (random.random() if self.training else 1)


class CopiesFromTheCpu(DrawsOnTheCpu):
    def forward(self, x):
        return nn.Linear.forward(self, x * torch.tensor([1.0, 2.0, 3.0]).to(x))


def own(thing):
    return {"_target_": f"{__name__}.{thing.__name__}"}


def stack(kind, device, seeds=(0, 0, 0), **sections):
    sections["train"] = {"epochs": 8, "device": device} | sections.get("train", {})
    first = tree(kind, **sections)
    return [
        first | {"optimizer": first["optimizer"] | {"lr": rate}, "seed": seed}
        for rate, seed in zip((0.003, 0.01, 0.02), seeds, strict=True)
    ]


@pytest.fixture
def replays(monkeypatch):
    counted, real = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: counted.append(1) or real(g))
    return counted


@pytest.mark.parametrize(
    ("kind", "sections"),
    [
        ("numbers", {"train": {"batch_size": None}}),
        ("numbers", {"loss": "huber", "optimizer": {"name": "rmsprop", "clip": 0.5}}),
        ("counts", {"loss": "poisson", "scheduler": "one_cycle"}),
        ("two", {"model": MLP, "optimizer": "adamw", "rank_by": "auc"}),
        ("three", {"model": MLP, "optimizer": {"momentum": 0.9}, "train": {"patience": 2}}),
        ("three", {"model": "auto", "loss": {"class_weight": "balanced"}}),
        ("numbers", {"loss": {"_target_": "torch.nn.SmoothL1Loss"}}),
        ("images", {"model": own(convolving), "optimizer": "adam"}),
        ("ids", {"model": own(Sequential)}),
        ("numbers", {"model": MLP, "optimizer": {"_target_": "torch.optim.Adagrad"}}),
    ],
)
def test_a_gpu_gives_the_cpus_results(kind, sections):
    on_each = (train(*stack(kind, device, (0, 1, 1), **sections)) for device in ("cuda", "cpu"))
    for pair in zip(*on_each, strict=True):
        assert_equal(*pair, 1e-6)


@pytest.mark.parametrize("model", [MLP | {"dropout": 0.3}, own(normed)])
def test_replayed_dropout_equals_eager_dropout_alone_and_across_a_pause(
    model, replays, monkeypatch
):
    configs = stack("three", "cuda", model=model, optimizer="adamw")
    replayed = train(*configs)[1]
    assert replays
    assert_equal(*train(configs[1], stored_at=3), replayed, 1e-6)
    monkeypatch.setattr(graph_steps, "_EAGER_STEPS", np.inf)
    assert_equal(train(*configs)[1], replayed, 1e-6)


@pytest.mark.parametrize("module", [DrawsOnTheCpu, CopiesFromTheCpu])
def test_a_module_that_involves_the_cpu_is_not_replayed(module, replays):
    on_each = (train(*stack("numbers", device, model=own(module))) for device in ("cuda", "cpu"))
    for pair in zip(*on_each, strict=True):
        assert_equal(*pair, 1e-6)
    assert not replays
