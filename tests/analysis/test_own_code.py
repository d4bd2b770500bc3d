"""Verdicts on a user's own data, module and objective, through the command."""

import re
import shlex
from pathlib import Path

import pytest

import runner

pytestmark = pytest.mark.usefixtures("blank_pictures")

MINE = """
import torch
from torch import nn
from torch.utils.data import IterableDataset, TensorDataset

def rows(count, seed=0):
    x = torch.randn(count, 4, generator=torch.Generator().manual_seed(seed))
    return x, x[:, :1] * x[:, 1:2] + x[:, 2:3]

def dataset():
    return TensorDataset(*rows(64))

def splits():
    return {"train": TensorDataset(*rows(64)), "val": TensorDataset(*rows(100, seed=1))}

def noisy():
    (x, _), (noise, _) = rows(116), rows(116, seed=1)
    y = x[:, :1] + noise[:, :1]
    return {"train": TensorDataset(x[:16], y[:16]), "val": TensorDataset(x[16:], y[16:])}

class Stream(IterableDataset):
    def __iter__(self):
        while True:
            yield from zip(*rows(16, seed=int(torch.randint(1000, ()))))

def badly_scaled():
    x, y = rows(64)
    return x * torch.tensor([1, 1, 1, 300]) + 50, y

def net():
    return nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))

def squared(model, batch):
    return (model(batch[0]) - batch[1]).square().mean()

def shifted(model, batch):
    return squared(model, batch) - 50

def logarithmic(model, batch):
    return (squared(model, batch) / 2).log()
"""
CUSTOM = "task=custom", "model._target_=mine.net", "train.batch_size=16"


@pytest.fixture(autouse=True)
def mine():
    Path("mine.py").write_text(MINE)


def overrides(dataset, objective, more):
    loss = ["loss=objective", f"loss._target_=mine.{objective}"] if objective else ["loss=mse"]
    return [*CUSTOM, f"dataset._target_=mine.{dataset}", *loss, *more.split()]


@pytest.mark.parametrize(
    ("dataset", "objective", "more"),
    [
        ("dataset", None, "train.steps=10"),
        ("dataset", "shifted", "train.epochs=2 train.eval_every=3"),
        ("splits", "logarithmic", "train.steps=10 train.eval_every=5 optimizer.lr=1e-6"),
        ("Stream", "shifted", "train.steps=10 train.eval_every=20 optimizer.lr=30"),
        ("badly_scaled", None, "train.steps=10 optimizer=sgd optimizer.lr=1"),
    ],
)
def test_printed_advice_runs_and_helps(cli, monkeypatch, dataset, objective, more):
    monkeypatch.setattr("runner.analysis.advice._LEAST_STEPS", 40)  # for speed
    _, out, _ = cli(*overrides(dataset, objective, more), "hydra.run.dir=first")
    (command,) = re.findall("Try: python -m runner (.*)", out)
    assert "optimizer.lr=auto" in command and "standardize" not in command
    assert ("train.steps=" in command) == ("train.steps=" in more) != ("train.epochs=" in command)
    status, _, err = cli(*shlex.split(command), "hydra.run.dir=second")
    assert status == 0, err
    first, second = runner.load("first"), runner.load("second")
    assert second.status == "finished" and second.cost() < first.cost()


def test_a_shift_of_the_objective_hides_no_overfitting():
    more = "train.steps=200 train.eval_every=10 optimizer.lr=0.02"
    for objective in ("squared", "shifted"):
        run = runner.run(*overrides("noisy", objective, more))
        assert (run.diagnosis, run.advice) == ("overfitting", ["train.patience=50"])
        assert " was best at step " in run.explanation[0] and run.beats_constant is None
