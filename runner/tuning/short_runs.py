"""The rate for a run that is too dear to repeat: from the best rates of two shorter versions.

Longer runs want lower rates, roughly as a power of their length. The two lengths measure it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from runner import steppers
from runner.training.problem import SAMPLE_ROWS
from runner.training.state import State
from runner.training.stopping import ranking_cost
from runner.tuning.trial import Trial

_SHORTER = 4  # each version is this much shorter than the next, and than the run
_COARSE, _MOST_COARSE = 3, 20  # the ratio between its rates, and how many, for the shortest
_FINE, _MOST_FINE = 3**0.5, 5  # five quarters and about eight sixteenths come to under two runs
_PATIENCES = 4  # about as long as a run with early stopping lasts
_FEW_ROWS = 256  # are enough to compare rates, as all are scored on the same ones

# The usual power by which the best rate falls. A constant rate must also keep its own noise low.
_CONSTANT_POWER, _SCHEDULED_POWER = 0.5, 0.25
_TRUST = 1 / 3  # in the measured power beside that, as two short runs are noisy


def extrapolated_rate(trial: Trial, run: State, low_rate: float) -> float:
    """`trial` is the whole run. The search climbs from `low_rate`, so few of its runs blow up."""
    recipe = trial.recipe
    steps = min(recipe.steps, recipe.rise + _PATIENCES * (recipe.patience or recipe.steps))
    shortest, short = (_shortened(trial, steps, 1 / _SHORTER**n) for n in (2, 1))

    # A score that counts rows is flat where little has been learnt, so the loss leads at first.
    shortest = replace(shortest, problem=replace(shortest.problem, rank_by="loss", metrics=()))
    first = _lowest(partial(_costs, shortest, run), low_rate, _COARSE, _MOST_COARSE)
    usual = _SCHEDULED_POWER if recipe.schedule.varies else _CONSTANT_POWER
    second = _lowest(partial(_costs, short, run), first / _SHORTER**usual, _FINE, _MOST_FINE)

    power = _TRUST * math.log(first / second, _SHORTER) + (1 - _TRUST) * usual
    return float(second / _SHORTER**power)


def _lowest(
    costs_of: Callable[[Sequence[float]], list[float]], start: float, ratio: float, most: int
) -> float:
    """Walks downhill from `start` until the cost rises. A parabola then gives the lowest point."""
    rates = [start / ratio, start, start * ratio]
    costs = costs_of(rates)
    while len(rates) < most:
        if costs[-1] == min(costs) < math.inf:  # or a tie, as rates that are far too low give
            rates.append(rates[-1] * ratio)
            costs += costs_of(rates[-1:])
        elif costs[0] == min(costs):
            rates.insert(0, rates[0] / ratio)
            costs = costs_of(rates[:1]) + costs
        else:
            break
    best = int(np.argmin(costs))
    return float(rates[best] * ratio ** _vertex(costs, best))


def _vertex(costs: list[float], best: int) -> float:
    """Of the parabola through the lowest cost and its neighbours, in steps from that cost."""
    if not 0 < best < len(costs) - 1:
        return 0
    before, after = costs[best - 1] - costs[best], costs[best + 1] - costs[best]
    return 0.5 - after / (before + after) if math.isfinite(before + after) else -0.5


def _shortened(trial: Trial, steps: int, share: float) -> Trial:
    """That share of so many steps, with the whole schedule squeezed into it."""
    recipe, problem = trial.recipe, trial.problem
    steps, per_unit = math.ceil(share * steps), math.ceil(share * recipe.per_unit)
    warmup = round(share * recipe.schedule.warmup * recipe.per_unit / per_unit)
    recipe = replace(recipe, schedule=replace(recipe.schedule, warmup=warmup), axis="step")
    recipe = replace(recipe, steps=steps, per_row=steps, per_unit=per_unit, tolerance=None)

    rows = min(max(_FEW_ROWS, steps * problem.rows_per_step(recipe) // 2), SAMPLE_ROWS)
    if trial.validated:
        sources = problem.sources | {"val": problem.sources["val"].sample(rows)}
        problem, rows = replace(problem, sources=sources), 1  # the training loss decides nothing
    return Trial(replace(problem, scores_samples=True, sample_rows=rows), recipe)


@np.errstate(all="ignore")
def _costs(trial: Trial, run: State, rates: Sequence[float]) -> list[float]:
    """Where each rate ends. Nothing else is measured."""
    problem, recipe = trial.problem, trial.recipe
    if len(rates) > steppers.most_runs(problem, recipe):
        return [cost for rate in rates for cost in _costs(trial, run, [rate])]
    states = [replace(run, settings=run.settings | {"lr": rate}) for rate in rates]
    stepper = steppers.new_loop(problem, recipe, states).stepper
    while (row := stepper.advance(recipe.steps)) is None:
        pass
    if trial.validated:
        costs = np.where(np.isfinite(row["val_loss"]), ranking_cost(problem, row), np.inf)[0]
    else:
        ends = stepper.weights_at([0] * len(rates), range(len(rates)))
        costs = row["train_loss"][0] + [trial.penalty(run, weights) for weights in ends]
    return [cost if math.isfinite(cost) else math.inf for cost in costs.tolist()]
