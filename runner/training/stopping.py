"""Decides from the history which runs stop, and at which row.

Rows arrive in bulk, so a run may have trained past its stop. Its parameters are taken from that
row's snapshot, which makes the outcome independent of how the rows were grouped.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from runner.parts.metrics import Accuracy
from runner.tables.table import Array
from runner.training.problem import Problem
from runner.training.recipe import Recipe
from runner.training.records import Records
from runner.training.state import State, Stop
from runner.training.steps import Snapshot

BLOW_UP = 1000  # times the starting loss; a rate that overshoots and recovers stays far below it
_LEAST_BAR = 1e-3  # of a constant's loss, so that a start at the optimum sets no tiny bar

# A gain that shows in no score: this share of a constant guess's loss, and of the optimum's.
_LEAST_GAIN, _LEAST_GAIN_AT_OPTIMUM = 1e-5, 1e-4
_STALL_EPOCHS = 100  # without such a gain; long enough to outlast a ripple of momentum

_TIE_BREAK = 1e-10  # the loss's weight beside a score: less than one row of any table could change
_UNSCORED = 1e30  # the cost of a score that is undefined, as AUC is on rows of one class

Losses = TypeVar("Losses", float, Tensor)


class _Best(NamedTuple):
    """For each run, as it stood at each row: (T, K)."""

    cost: Tensor
    epoch: Tensor


def watch(
    problem: Problem, recipe: Recipe, state: State, snapshots: Sequence[Snapshot], records: Records
) -> None:
    """Update `state`, all of whose runs were running, from T new history rows."""
    train = recipe.train
    if snapshots[-1].epoch % train.interval:  # a longer run would not have seen this last row
        snapshots = snapshots[:-1]
    if not snapshots:
        return
    rows = {name: values[: len(snapshots)] for name, values in records.items()}
    epoch = torch.from_numpy(rows["epoch"]).long()  # (T, K)
    loss = torch.from_numpy(rows["train_loss"])
    theta = torch.stack([snapshot.theta for snapshot in snapshots])  # (T, K, P)
    if snapshots[0].epoch == 0:
        state.first_loss = loss[0].clone()

    reason = torch.zeros_like(epoch)  # where several apply, the one that is set last wins
    best = None
    if train.patience:
        best = _best_so_far(state, ranking_cost(problem, rows), epoch)
        waited = epoch - best.epoch.clamp(min=recipe.rise_epochs(problem))
        reason[waited >= train.patience] = Stop.PATIENCE
    elif may_stall(problem, recipe):
        gains_left = _gains_left(problem, state, rows)
        best = _best_so_far(state, gains_left, epoch)
        waited = epoch - best.epoch.clamp(min=recipe.rise_epochs(problem))
        at_best = torch.from_numpy(gains_left) <= best.cost  # if not, it waits for a better row
        reason[waited >= torch.where(at_best, _STALL_EPOCHS, 2 * _STALL_EPOCHS)] = Stop.STALLED
    if train.tolerance:
        reason[_gradient_size(problem, recipe, state, theta) <= train.tolerance] = Stop.TOLERANCE
        reason[_separated(problem, state, theta, loss)] = Stop.SEPARATED
    before = torch.cat([state.last_loss[None], loss[:-1]])
    growing = (before > blown_up(state.first_loss, problem.baseline)) & (loss > before)
    reason[growing | ~loss.isfinite()] = Stop.DIVERGED

    runs = torch.arange(len(state))
    stops, first_reason = (reason > 0).max(0)
    row = torch.where(stops, first_reason, len(snapshots) - 1)
    state.stop, state.stop_epoch = reason[row, runs], epoch[row, runs]
    state.last_loss = loss[-1].clone()
    if best:
        state.best_cost, state.best_epoch = best.cost[row, runs], best.epoch[row, runs]
    if train.patience:
        runs = runs[state.best_epoch >= snapshots[0].epoch]  # whose best is among the new rows
        row = torch.searchsorted(epoch[:, 0].contiguous(), state.best_epoch[runs])
    state.kept[runs] = theta[row, runs]


def blown_up(first_loss: Losses, baseline: float) -> Losses:
    """The loss above which growth means divergence."""
    return BLOW_UP * abs(first_loss) + _LEAST_BAR * abs(baseline)


def may_stall(problem: Problem, recipe: Recipe) -> bool:
    """Whether the run is to stop by itself, although its steps will never shrink to nothing."""
    waits_for_gradient = recipe.train.tolerance and not recipe.train.patience
    return bool(waits_for_gradient) and is_restless(problem, recipe) and not recipe.schedule.varies


def is_restless(problem: Problem, recipe: Recipe) -> bool:
    """Whether steps at a constant rate go on moving the weights about the optimum."""
    in_batches = recipe.steps_per_epoch(problem) > 1
    return in_batches or not problem.loss.smooth or not recipe.optimizer.settles


def ranking_cost(problem: Problem, rows: Mapping[str, Array]) -> Array:
    """The score that ranks the run, at each history row, signed so that lower is better.

    A score that counts rows can stay the same while a model learns, so the loss breaks ties.
    """
    column, sign = problem.judged
    cost = sign * rows[column]
    loss = rows[column.removesuffix(problem.rank_by) + "loss"]
    bounded_loss = np.arctan2(np.nan_to_num(loss, nan=np.inf), abs(problem.baseline))  # within ±2
    if problem.rank_by != "loss":
        cost = cost + _TIE_BREAK * bounded_loss
    cost = np.where(np.isfinite(cost), cost, _UNSCORED * (2 + bounded_loss))
    return np.where(rows["epoch"] == 0, np.inf, cost)  # untrained weights are no result


def _best_so_far(state: State, costs: Array, epoch: Tensor) -> _Best:
    cost = torch.from_numpy(costs)
    lowest = torch.cat([state.best_cost[None], cost]).cummin(0).values
    is_record = cost < lowest[:-1]
    return _Best(lowest[1:], torch.where(is_record, epoch, state.best_epoch).cummax(0).values)


@np.errstate(all="ignore")  # diverged runs are full of infinities
def _gains_left(problem: Problem, state: State, rows: Records) -> Array:
    """The loss in whole least gains, so that only a fall worth having sets a record."""
    loss = np.where(np.isnan(rows["gap"]), rows["train_loss"], rows["gap"])
    least = problem.least_losses["train"]
    usual = _LEAST_GAIN * (abs(problem.baseline - least) or 1)
    at_optimum = _LEAST_GAIN_AT_OPTIMUM * (state.floor.numpy() - least)
    least_gain = np.where(at_optimum > 0, np.minimum(usual, at_optimum), usual)
    return np.nan_to_num(np.floor(loss / least_gain), nan=np.inf)


def _separated(problem: Problem, state: State, theta: Tensor, loss: Tensor) -> Tensor:
    """Where the loss has met its goal, with every row on the right side if they all can be."""
    separated = loss <= state.goal
    all_can_be = separated & (state.floor == 0)
    if all_can_be.any():
        outputs = problem.outputs(theta[all_can_be], problem.train.x)
        right = [Accuracy().score(problem.answers(z, problem.train)) for z in outputs]
        separated[all_can_be] = torch.from_numpy(np.concatenate(right) == 1)
    return separated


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
        gradient += state.settings["weight_decay"].to(gradient)[:, None] * problem.decayed * theta
    return gradient.abs().amax(-1).cpu() / (scale * problem.train.rows)
