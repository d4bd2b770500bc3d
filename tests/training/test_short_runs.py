"""`optimizer.lr=auto` for users' code, whose runs are too dear to repeat many times."""

import math
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from direct import Run
from support import planned

import runner
from runner.tuning import short_runs
from runner.tuning.choice import choose_rate

pytestmark = pytest.mark.usefixtures("blank_pictures")

MINE = """
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

steps = []

def rows(count, scale=1):
    x = torch.randn(count, 4)
    return scale * x, x[:, :1] * x[:, 1:2] + x[:, 2:3] + torch.randn(count, 1) / 2

def datasets(scale=1):
    return {name: TensorDataset(*rows(512, scale)) for name in ("train", "val")}

def loaders():
    return {name: DataLoader(data, 16, name == "train") for name, data in datasets().items()}

class Stream(IterableDataset):
    def __iter__(self):
        while True:
            yield from zip(*rows(16))

def stream():
    return datasets() | {"train": Stream()}

def unvalidated():
    return rows(512)

def net():
    return nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 1))

def shifted(model, batch):
    return (model(batch[0]) - batch[1]).square().mean() - 50

class Counted(torch.optim.Adam):
    def step(self):
        steps.append(self.param_groups[0]["lr"])
        super().step()

def ones():
    return torch.ones(8, 1), torch.ones(8, 1)

def one_weight():
    layer = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(layer.weight)
    return layer
"""
OWN = "task=custom model._target_=mine.net loss=mse train.batch_size=16 dataset._target_=mine."
COUNTED = "optimizer=custom optimizer._target_=mine.Counted"


@pytest.fixture(autouse=True)
def long_runs(empty_directory, monkeypatch):
    """These stand for runs beside which the time that a search may always take is nothing."""
    Path("mine.py").write_text(MINE)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr("runner.tuning.trial._FREE_SECONDS", 0)


def run_of(line):
    return Run(config=planned(*line.split())[0].config)


def chosen(run):
    return choose_rate(run.problem, run.recipe, *run.start(), run.setup.facts.bound(run.recipe))


@pytest.mark.parametrize(
    ("line", "power"), [("scheduler=constant", 0.5), ("scheduler=cosine", 0.25)]
)
@pytest.mark.parametrize("best", [1e-7, 3e-3, 2.0])
def test_it_finds_a_rate_that_falls_by_the_usual_power(monkeypatch, line, power, best):
    def costs(trial, run, rates):
        x = np.log(np.array(rates) / best * (trial.recipe.steps / 1600) ** power)
        return np.where(x > 2, math.inf, x**2).tolist()

    monkeypatch.setattr(short_runs, "_costs", costs)
    assert chosen(run_of(f"{OWN}datasets train.steps=1600 {line}")) == pytest.approx(best)


@pytest.mark.parametrize(
    "line",
    [
        "loaders train.epochs=6 scheduler=cosine scheduler.warmup=1",
        "stream train.steps=160 optimizer=momentum scheduler=one_cycle",
        "datasets train.steps=160 loss=objective loss._target_=mine.shifted",
        "datasets train.steps=160 +dataset.scale=300 optimizer=sgd scheduler=cosine",
        "unvalidated train.epochs=5 scheduler=cosine",
    ],
)
def test_it_does_better_than_rates_ten_times_off(line):
    run = run_of(OWN + line)
    rate = chosen(run)
    split = "val" if "val" in run.problem.sources else "train"
    auto, *others = (e.history[f"{split}_loss"][-1] for e in run.train(rate, rate / 10, rate * 10))
    assert auto < np.nanmin(others)


@pytest.mark.parametrize(
    ("budget", "steps"),
    [("train.epochs=1 train.batch_size=4", 128), ("train.steps=99999 train.patience=32", 128)],
)
def test_the_search_takes_under_two_runs_steps(budget, steps):
    chosen(run_of(f"{OWN}datasets {COUNTED} {budget}"))
    assert steps / 2 < len(import_module("mine").steps) < 2 * steps


def test_a_trial_goes_through_the_whole_schedule():
    chosen(run_of(f"{OWN}datasets {COUNTED} train.steps=160 scheduler=cosine scheduler.warmup=32"))
    rates = np.array(import_module("mine").steps[:10])
    cosine = (1 + np.cos(np.pi * np.arange(8) / 8)) / 2
    assert rates / rates.max() == pytest.approx([0.5, 1, *cosine])


def test_without_validation_rows_a_trial_counts_the_penalty():
    """A step at rate r takes w from 0 to 2r, where (w - 1)² + 3w² is least at r = 1/8."""
    line = "model._target_=mine.one_weight optimizer=sgd optimizer.weight_decay=6 train.epochs=1"
    run = run_of(f"{OWN}ones {line}")
    trial, (start,) = short_runs.Trial.whole(run.problem, run.recipe, False), run.start()
    rates = np.array([0.125, 0.5])
    assert short_runs._costs(trial, start, rates.tolist()) == pytest.approx([0.75, 3])
    ends = [candidate.history["objective"][-1] for candidate in trial.train(start, rates)]
    assert ends == pytest.approx([0.75, 3])


@pytest.mark.parametrize(
    "line",
    [
        "train.steps=1",
        "train.epochs=2 train.accumulate=3 rank_by=r2 train.patience=1",
        "train.epochs=3 scheduler=custom scheduler._target_=torch.optim.lr_scheduler.StepLR "
        "+scheduler.step_size=1",
    ],
)
def test_it_serves_any_budget(line):
    run = runner.run(*f"{OWN}loaders optimizer.lr=auto {line}".split())
    assert run.status == "finished" and 1e-5 < run.lr < 10
