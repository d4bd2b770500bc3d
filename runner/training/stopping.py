"""Decides from the history which runs stop, and at which row.

Rows may arrive in bulk, so a run may have trained past its stop. It then ends with that row's
weights, which makes the outcome independent of how the rows were grouped.
"""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from runner.tables.table import Array
from runner.training.problem import Columns, Problem
from runner.training.recipe import Recipe
from runner.training.state import State, Stop

BLOW_UP = 1000  # times the starting loss; a rate that overshoots and recovers stays far below it
_LEAST_BAR = 1e-3  # of a constant's loss, so that a start at the optimum sets no tiny bar

# A gain that shows in no score: this share of a constant guess's loss, and of the optimum's.
_LEAST_GAIN, _LEAST_GAIN_AT_OPTIMUM = 1e-5, 1e-4
_STALL_EPOCHS = 100  # without such a gain; long enough to outlast a ripple of momentum

_TIE_BREAK = 1e-10  # the loss's weight beside a score: less than one row of any table could change
_UNSCORED = 1e30  # the cost of a score that is undefined, as AUC is on rows of one class

# A column that only these rules see: the largest entry of the penalised mean gradient.
GRADIENT_SIZE = "gradient_size"

Losses = TypeVar("Losses", float, Array)


@np.errstate(all="ignore")  # diverged runs are full of infinities
def watch(
    problem: Problem, recipe: Recipe, states: Sequence[State], new: Columns
) -> dict[int, int]:
    """Update the states from T new history rows. Gives, by run, a row whose weights to keep."""
    step = recipe.steps_of(new)  # (T, K)
    gradient_size = new.pop(GRADIENT_SIZE, np.full(step.shape, np.inf))
    count = len(step) - bool(step[-1, 0] % recipe.per_row)  # a longer run would not see that row
    if not count:
        return {}
    rows = {name: values[:count] for name, values in new.items()}
    step, loss, runs = step[:count], rows["train_loss"], np.arange(len(states))

    def stored(name: str) -> np.ndarray:
        return np.array([getattr(state, name) for state in states])

    first_loss = loss[0] if step[0, 0] == 0 else stored("first_loss")
    cost = np.full_like(loss, np.inf)
    if recipe.patience:
        cost = ranking_cost(problem, rows)
    elif may_stall(problem, recipe):
        cost = _gains_left(problem, stored("floor"), rows)
    lowest = np.minimum.accumulate(np.vstack([stored("best_cost"), cost]))
    best_step = np.maximum.accumulate(np.where(cost < lowest[:-1], step, stored("best_step")))
    waited = step - np.maximum(best_step, recipe.rise)

    reason = np.zeros_like(step)  # where several apply, the one that is set last wins
    if recipe.patience:
        reason[waited >= recipe.patience] = Stop.PATIENCE
    elif may_stall(problem, recipe):
        limit = _STALL_EPOCHS * (recipe.per_epoch or recipe.per_row)
        at_best = cost <= lowest[1:]  # if not, it waits for a better row
        reason[waited >= np.where(at_best, limit, 2 * limit)] = Stop.STALLED
    if recipe.tolerance:
        reason[gradient_size[:count] <= recipe.tolerance] = Stop.TOLERANCE
        all_right = (rows.get("train_accuracy", 1) == 1) | (stored("floor") != 0)  # or cannot be
        reason[(loss <= stored("goal")) & all_right] = Stop.SEPARATED
    before = np.vstack([stored("last_loss"), loss[:-1]])
    growing = (before > blown_up(first_loss, problem.loss_scale)) & (loss > before)
    reason[growing | ~np.isfinite(loss)] = Stop.DIVERGED

    last = np.where(reason.any(0), (reason > 0).argmax(0), count - 1)
    changes = {
        "first_loss": first_loss,
        "last_loss": loss[-1],
        "best_cost": lowest[last + 1, runs],
        "best_step": best_step[last, runs],
        "watched_step": step[last, runs],
    }
    for name, values in changes.items():
        for state, value in zip(states, values.tolist(), strict=True):
            setattr(state, name, value)
    for k in np.flatnonzero(reason.any(0)).tolist():
        states[k].stop = Stop(reason[last[k], k])
    if not recipe.patience:
        return dict(enumerate(last.tolist()))
    best = changes["best_step"]
    return {int(k): int(step[:, 0].searchsorted(best[k])) for k in runs[best >= step[0, 0]]}


def blown_up(first_loss: Losses, loss_scale: float) -> Losses:
    """The loss above which growth means divergence."""
    return BLOW_UP * abs(first_loss) + _LEAST_BAR * abs(loss_scale)


def may_stall(problem: Problem, recipe: Recipe) -> bool:
    """Whether the run is to stop by itself, although no gradient will tell it to."""
    waits = recipe.tolerance and not recipe.patience and not recipe.schedule.varies
    return bool(waits) and (is_restless(problem, recipe) or not problem.knows_gradient(recipe))


def is_restless(problem: Problem, recipe: Recipe) -> bool:
    """Whether steps at a constant rate go on moving the weights about the optimum."""
    return not (recipe.full_batch and problem.loss.smooth and recipe.optimizer.settles)


def ranking_cost(problem: Problem, rows: Mapping[str, Array]) -> Array:
    """The score that ranks the run, at each history row, signed so that lower is better.

    A score that counts rows can stay the same while a model learns, so the loss breaks ties.
    """
    column, sign = problem.judged
    cost = sign * rows[column]
    loss = rows[column.removesuffix(problem.rank_by) + "loss"]
    bounded_loss = np.arctan2(np.nan_to_num(loss, nan=np.inf), abs(problem.loss_scale))  # within ±2
    if problem.rank_by != "loss":
        cost = cost + _TIE_BREAK * bounded_loss
    cost = np.where(np.isfinite(cost), cost, _UNSCORED * (2 + bounded_loss))
    untrained = next(iter(rows.values())) == 0  # such weights are no result
    return np.where(untrained, np.inf, cost)


def _gains_left(problem: Problem, floor: Array, rows: Columns) -> Array:
    """The loss in whole least gains, so that only a fall worth having sets a record."""
    gap = rows.get("gap", rows["train_loss"])
    loss = np.where(np.isnan(gap), rows["train_loss"], gap)
    least = problem.least_losses["train"]
    usual = _LEAST_GAIN * (abs(problem.loss_scale - least) or 1)
    at_optimum = _LEAST_GAIN_AT_OPTIMUM * (floor - least)
    least_gain = np.where(at_optimum > 0, np.minimum(usual, at_optimum), usual)
    return np.nan_to_num(np.floor(loss / least_gain), nan=np.inf)
