"""Trains without Hydra or files, and beside that in a plain torch loop."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from plain_torch import reseed, shuffled
from torch import nn

from runner.config import schema
from runner.data.load import Loader
from runner.setup.cache import Setups
from runner.steppers import new_loop, stacks
from runner.store.plan import PlannedRun
from runner.sweeps import grouping
from runner.training.state import State

ROWS = 36  # 27 of which train


def rows(kind):
    """Inputs and a target of some kind, far from mean 0 and spread 1. Classes are unbalanced."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 3))
    signal = x @ [1, -0.5, 0.3] + rng.normal(size=ROWS) / 2
    targets = {
        "numbers": 3 * signal + 5,
        "counts": rng.poisson(np.exp(signal / 2 + 1)).astype(float),
        "two": np.where(signal > 0.4, "yes", "no"),
        "three": np.array(["a", "b", "c"])[np.digitize(signal, [0, 0.9])],
        "images": np.array(["a", "b", "c"])[np.digitize(signal, [0, 0.9])],
    }
    inputs = {
        "images": rng.normal(size=(ROWS, 1, 4, 4)),
        "sequences": rng.normal(size=(ROWS, 5, 4)),
        "ids": rng.integers(9, size=(ROWS, 5)),
    }
    return inputs.get(kind, x * [1, 2, 0.5] + [1, 0, -1]), targets.get(kind, signal)


def tree(kind="numbers", **sections):
    """A config, with these sections laid over a small one. A name stands for a section."""
    base = {
        "dataset": {"_target_": "in_memory.rows", "kind": kind, "val": 0.25},
        "model": {"name": "linear"},
        "loss": {"name": "auto"},
        "optimizer": {"name": "sgd", "lr": 0.02},
        "scheduler": {"name": "constant"},
        "train": {"epochs": 4, "batch_size": 10, "dtype": "float64"},
        "seed": 3,
    }
    for key, value in sections.items():
        if isinstance(base.get(key), dict):
            value = base[key] | ({"name": value} if isinstance(value, str) else value)
        base[key] = value
    return base


@dataclass
class Trained:
    history: dict
    state_dict: dict
    stack_size: int = 1  # the runs for which each step was one call
    setup: object = None
    data: object = None


def train(*trees, setups=None, stored_at=None, first_planned=None):
    """The runs, grouped as a sweep would group them.

    With `stored_at`, training goes on from the bytes stored at that epoch, as in a new process.
    Until then the plan was for `first_planned` epochs.
    """
    setups = setups or new_setups()
    runs = [PlannedRun(str(i), [], {}, each) for i, each in enumerate(trees)]
    found = {}
    for stack in (planned.runs for planned in grouping.partition(runs, setups)):
        configs = [run.config for run in stack]
        setup = setups.get(configs[0])
        recipe, rows = setup.recipe(configs[0]), []
        problem = setup.stackable(recipe)[0] if len(stack) > 1 else setup.problem
        states = [setup.first_state(setup.recipe(config), config.seed) for config in configs]
        if stored_at:
            epochs = first_planned or configs[0].train.epochs
            first = schema.parse(schema.patched(stack[0].tree, "train.epochs", epochs))
            loop = new_loop(problem, setup.recipe(first), states)
            rows += loop.advance(stored_at * recipe.per_unit)
            states = list(map(_stored_and_read, loop.saved()))
        stacked, loop = stacks(problem, recipe, states), new_loop(problem, recipe, states)
        rows += loop.advance(recipe.steps)
        for k, (run, state) in enumerate(zip(stack, loop.saved(), strict=True)):
            history = {name: np.concatenate([r[name][:, k] for r in rows]) for name in rows[0]}
            state_dict = setup.problem.models(recipe, [state.seed], [state.kept]).state_dict(0)[0]
            data, size = setups.loader.load(configs[0]), len(stack) if stacked else 1
            found[run.name] = Trained(history, state_dict, size, setup, data)
    return [found[run.name] for run in runs]


def new_setups():
    return Setups(Loader(Path.cwd()))


def _stored_and_read(state):
    file = io.BytesIO()
    torch.save(state.to_plain(), file)
    file.seek(0)
    return State.from_plain(torch.load(file, weights_only=True))


def tensors(data, split="train"):
    """A split's inputs and targets, as a user would give them to torch."""
    x, y = torch.tensor(data.x[split].T), torch.tensor(data.y[split])
    return x.reshape(len(x), *data.schema.shape), y.long() if data.schema.outputs > 1 else y


def plain_loop(config, data, module, criterion, optimizer, scheduler=None):
    """`module()`, `optimizer(parameters)` and `scheduler(optimizer)` build torch's own objects."""
    (x, y), settings, seed = tensors(data), config["train"], config["seed"]
    reseed(seed)
    model = module().double()
    if any(map(nn.parameter.is_lazy, model.parameters())):
        model.eval()(x)
    stepper = optimizer(model.parameters())
    schedule = scheduler and scheduler(stepper)
    norms, losses = [], []

    def backward(batch):
        stepper.zero_grad()
        loss = criterion(model(x[batch].clone()).squeeze(-1), y[batch])
        loss.backward()
        slopes = [p.grad.to_dense() for p in model.parameters() if p.grad is not None]
        norms.append(nn.utils.get_total_norm(slopes).item())
        if config["optimizer"].get("clip"):
            nn.utils.clip_grad_norm_(model.parameters(), config["optimizer"]["clip"])
        return loss.detach()

    def measure():
        with torch.no_grad(), torch.random.fork_rng():
            losses.append(criterion(model.eval()(x.clone()).squeeze(-1), y).item())
        model.train()

    measure()
    last_steps = [0]
    for epoch in range(settings["epochs"]):
        for batch in shuffled(len(x), seed, epoch).split(settings["batch_size"] or len(x)):
            if isinstance(stepper, torch.optim.LBFGS) or hasattr(stepper, "needs_closure"):
                stepper.step(lambda batch=batch: backward(batch))
            else:
                backward(batch)
                stepper.step()
            if schedule:
                schedule.step()
        last_steps.append(len(norms) - 1)
        measure()
    history = {"train_loss": losses, "gradient_norm": [norms[step] for step in last_steps]}
    return Trained(history, model.state_dict())


def assert_equal(found, expected, tolerance=1e-7, columns=None):
    """In the weights, and in each history column that both have unless `columns` are named."""
    for name in columns or found.history.keys() & expected.history.keys():
        np.testing.assert_allclose(
            found.history[name], expected.history[name], tolerance, tolerance, err_msg=name
        )
    torch.testing.assert_close(
        dict(found.state_dict), dict(expected.state_dict), rtol=tolerance, atol=tolerance
    )
