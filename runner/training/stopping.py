"""Decides from the history which runs stop, and at which row.

Rows arrive in bulk, so a run may have trained past its stop. Its parameters are taken from that
row's snapshot, which makes the outcome independent of how the rows were grouped.
"""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from runner.training.problem import Problem
from runner.training.recipe import Recipe
from runner.training.records import Records
from runner.training.state import State, Stop
from runner.training.steps import Snapshot

BLOW_UP = 1000  # times the starting loss
_LEAST_BAR = 1e-3  # of a constant's loss, so that a start at the optimum sets no tiny bar

Losses = TypeVar("Losses", float, Tensor)


def blown_up(first_loss: Losses, baseline: float) -> Losses:
    """The loss above which growth means divergence."""
    return BLOW_UP * abs(first_loss) + _LEAST_BAR * abs(baseline)


def watch(
    problem: Problem, recipe: Recipe, state: State, snapshots: Sequence[Snapshot], records: Records
) -> None:
    """Update `state`, all of whose runs were running, from T new history rows."""
    train = recipe.train
    if snapshots[-1].epoch % train.interval:  # a longer run would not have seen this last row
        snapshots = snapshots[:-1]
    if not snapshots:
        return

    def column(name: str) -> Tensor:
        return torch.from_numpy(records[name][: len(snapshots)])  # (T, K)

    epoch, loss = column("epoch").long(), column("train_loss")
    if snapshots[0].epoch == 0:
        state.first_loss = loss[0].clone()
    previous = torch.cat([state.last_loss[None], loss[:-1]])
    state.last_loss = loss[-1].clone()
    theta = torch.stack([snapshot.theta for snapshot in snapshots])

    reason = torch.zeros_like(epoch)  # where several apply, the one that is set last wins
    if train.patience:
        name, sign = problem.judged
        cost = (sign * column(name)).nan_to_num(torch.inf, torch.inf)
        cost[epoch == 0] = torch.inf  # untrained weights are no result
        lowest = torch.cat([state.best_cost[None], cost]).cummin(0).values
        best_epoch = torch.where(cost < lowest[:-1], epoch, state.best_epoch).cummax(0).values
        reason[epoch - best_epoch >= train.patience] = Stop.PATIENCE
    if train.tolerance:
        reason[_gradient_size(problem, recipe, state, theta) <= train.tolerance] = Stop.TOLERANCE
        if not state.goal.isnan().all():
            all_it_can = (column("train_accuracy") == 1) | (state.floor > 0)
            reason[(loss <= state.goal) & all_it_can] = Stop.SEPARATED
    growing = (previous > blown_up(state.first_loss, problem.baseline)) & (loss > previous)
    reason[growing | ~loss.isfinite()] = Stop.DIVERGED

    runs = torch.arange(len(state))
    stops, row = (reason > 0).max(0)  # the first row with a reason
    row = torch.where(stops, row, len(snapshots) - 1)
    state.stop, state.stop_epoch = reason[row, runs], epoch[row, runs]
    if train.patience:
        state.best_cost, state.best_epoch = lowest[row + 1, runs], best_epoch[row, runs]
        runs = runs[state.best_epoch >= snapshots[0].epoch]  # whose best is among the new rows
        row = torch.searchsorted(epoch[:, 0].contiguous(), state.best_epoch[runs])
    state.kept[runs] = theta[row, runs]


def _gradient_size(problem: Problem, recipe: Recipe, state: State, theta: Tensor) -> Tensor:
    """The largest entry of the penalised gradient, for each row of the data: (T, K)."""
    network, (x, y, scale) = problem.network, problem.train.whole
    # Users' modules and dropout have no fixed gradient, and a network's would need a whole split
    # in memory at once.
    in_batches = recipe.steps_per_epoch(problem) > 1
    if network.code or problem.habits.draws or (in_batches and not network.linear):
        return torch.full(theta.shape[:2], torch.inf)
    blocks = theta.flatten(0, 1).split(problem.runs_per_block(len(x)))
    with torch.no_grad():
        gradient = torch.cat([network.gradient(b, x, y, problem.loss, scale) for b in blocks])
    gradient = gradient.view(theta.shape)
    if "weight_decay" in state.settings:
        gradient += state.settings["weight_decay"].to(gradient)[:, None] * theta
    return gradient.abs().amax(-1).cpu() / (scale * problem.train.rows)
