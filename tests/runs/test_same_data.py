"""A dataset function's rows are the same data if they differ only by rounding."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import train, train_all

import runner
from runner.errors import UserError

pytestmark = pytest.mark.usefixtures("blank_pictures")

MINE = """
import numpy as np, torch

def stored():
    return np.load("x.npy"), np.load("y.npy")

def by_threads(seed):
    x = np.random.default_rng([seed, torch.get_num_threads()]).normal(size=(50, 2))
    return x, x[:, 0]
"""
OWN = "task=multivariate", "dataset=custom", "train.epochs=1", "train.batch_size=null"


@pytest.fixture(autouse=True)
def module(empty_directory):
    Path("mine.py").write_text(MINE)


def trained_on(dtype):
    x = (np.random.default_rng(0).normal(size=(2000, 3)) * [1e3, 1, 1e-6]).astype(dtype)
    y = np.arange(2000.0) + 0.5
    np.save("x.npy", x)
    np.save("y.npy", y)
    return train(*OWN, "dataset._target_=mine.stored", "optimizer.lr=1e-9").folder.parent, x, y


def test_a_launch_always_calls_the_function_with_the_same_threads():
    torch.set_num_threads(2)
    try:
        runs = train_all(*OWN, "dataset._target_=mine.by_threads", "dataset.seed=0,1,2")
    finally:
        torch.set_num_threads(1)
    assert [run.status for run in runs] == ["finished"] * 3


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_resume_accepts_rounding(dtype):
    folder, x, _ = trained_on(dtype)
    steps = np.random.default_rng(1).integers(-4, 5, x.shape).astype(dtype)
    np.save("x.npy", x + steps * np.spacing(x))
    assert runner.resume(folder, "train.epochs=2").runs[0].epochs == 2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("change", ["a small value", "a scale", "two rows", "a target", "a row"])
def test_resume_refuses_anything_else(dtype, change):
    folder, x, y = trained_on(dtype)
    match change:
        case "a small value":
            x[7, 2] += 1e-7
        case "a scale":
            x[:, 1] *= 1.001
        case "two rows":
            x[[3, 4]] = x[[4, 3]]
        case "a target":
            y[5] += 100
        case "a row":
            x, y = x[:-1], y[:-1]
    np.save("x.npy", x)
    np.save("y.npy", y)
    with pytest.raises(UserError, match="has changed"):
        runner.resume(folder, "train.epochs=2")


def test_a_plan_without_a_sketch_needs_the_exact_values():
    folder, x, _ = trained_on("float64")
    plan = json.loads((folder / "plan.json").read_text())
    del plan["runs"][0]["sketch"]
    (folder / "plan.json").write_text(json.dumps(plan))
    runner.resume(folder, "train.epochs=2")
    np.save("x.npy", x + np.spacing(x))
    with pytest.raises(UserError, match="has changed"):
        runner.resume(folder, "train.epochs=3")
