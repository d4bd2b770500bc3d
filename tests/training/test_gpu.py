"""A GPU gives the CPU's numbers."""

import pytest
import torch
from in_memory import assert_equal, train, tree
from torch import nn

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


def own(thing):
    return {"_target_": f"{__name__}.{thing.__name__}"}


def stack(kind, device, seeds=(0, 0, 0), **sections):
    sections["train"] = {"epochs": 8, "device": device} | sections.get("train", {})
    first = tree(kind, **sections)
    return [
        first | {"optimizer": first["optimizer"] | {"lr": rate}, "seed": seed}
        for rate, seed in zip((0.003, 0.01, 0.02), seeds, strict=True)
    ]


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
def test_a_run_with_dropout_equals_itself_alone_and_across_a_pause(model):
    configs = stack("three", "cuda", model=model, optimizer="adamw")
    assert_equal(*train(configs[1], stored_at=3), train(*configs)[1], 1e-6)
