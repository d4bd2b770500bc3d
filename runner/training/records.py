"""History rows, measured from many snapshots at once."""

from collections.abc import Sequence

import numpy as np
import torch

from runner.tables.table import Array
from runner.training.problem import Problem
from runner.training.recipe import Recipe
from runner.training.state import State
from runner.training.steps import Snapshot

LOGGED_PARAMETERS = 32  # linear models up to this size have their weights in the history

Records = dict[str, Array]  # history columns, each (T, K) for T rows; `theta` is (T, K, P)


@np.errstate(all="ignore")  # diverged runs are full of infinities
def record(
    problem: Problem, recipe: Recipe, state: State, snapshots: Sequence[Snapshot]
) -> Records:
    theta = torch.stack([snapshot.theta for snapshot in snapshots])
    shape, network, metrics = theta.shape[:2], problem.network, problem.logged_metrics
    epochs = np.array([snapshot.epoch for snapshot in snapshots], float)
    records = {"epoch": np.repeat(epochs[:, None], len(state), axis=1)}

    measured = {
        name: problem.measure(theta.flatten(0, 1), split, metrics)
        for name, split in recipe.measured(problem).items()
    }
    for metric in measured["train"]:
        for name, values in measured.items():
            records[f"{name}_{metric}"] = values[metric].reshape(shape)

    factors = np.ones(len(epochs))
    if not recipe.schedule.is_constant:
        per_epoch = recipe.steps_per_epoch(problem)
        factors = np.array([recipe.rate_factor(problem, s.epoch * per_epoch) for s in snapshots])
    records["lr"] = factors[:, None] * state.settings["lr"].numpy()

    gap = records["train_loss"] - state.floor.numpy()
    decay = state.settings.get("weight_decay")
    if decay is not None and decay.any() and not state.floor.isnan().all():
        squares = (theta[..., : network.trainable] * problem.decayed).double().square()
        gap += (decay / 2 * squares.sum(-1).cpu()).numpy() * problem.unit
    records["gap"] = gap.clip(min=0)

    norms = [snapshot.gradient_norm for snapshot in snapshots if snapshot.gradient_norm is not None]
    if norms:
        records["gradient_norm"] = torch.stack(norms).double().cpu().numpy()
    if network.linear and network.size <= LOGGED_PARAMETERS:
        records["theta"] = theta.cpu().numpy()
    return records
