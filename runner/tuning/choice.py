"""`optimizer.lr=auto`: tries rates over a wide range, then around the best, and picks one."""

import math

import numpy as np
import torch

from runner import steppers
from runner.linear.facts import Bound
from runner.sources.nested import tensors_in
from runner.stacking.closed_form import ClosedFormProblem
from runner.tables.table import Array
from runner.training.problem import Problem
from runner.training.recipe import Recipe
from runner.training.state import State, Stop
from runner.training.stopping import may_stall, ranking_cost
from runner.tuning.short_runs import extrapolated_rate
from runner.tuning.trial import Candidate, Trial

# The range of rates, where the curvature gives no bound.
_HIGHEST = 30.0  # a logistic loss on standardized inputs can use about this much
_LOWEST = 1e-6  # for inputs of ordinary size; times the bound, if there is one
_TOO_LOW = 1e-3  # times 1 / curvature: a rate that is surely too low
_ABOVE_LOWEST = 1000  # where a search that climbs begins: Adam's default, for ordinary inputs
_MOST_CURVATURE = 1e30  # keeps that rate above 0 where the inputs' squares overflow

# The range as factors on the bound, where there is one.
_NEAR_BOUND = 0.95  # nearer still, a short trial cannot tell slow divergence from progress
_PAST_BOUND = 1000  # a logistic loss can be this much flatter near its optimum
_EPOCHS_TO_CONVERGE = 400  # a trial with fewer seldom sees a higher rate reach the optimum
_WELL_WITHIN_BOUND = 0.4  # the quickest safe rate is never below half of the bound
_RATES_WITHIN_BOUND = 6  # over so narrow a range, these lie a fifth apart

_NEIGHBOURS = 2  # within this factor, noise or momentum can change which rate is best
_SHORT_TRIAL_FACTOR = 0.5  # on the best rate, since short runs favour high rates

# Judging by the training loss.
_REPEAT_FROM = 64  # candidates, from which there is time to train each twice
_PERTURBATION = 1e-6  # from a rate to its twin, relative: just enough to change it in float32
_SAME_END = 0.01  # relative; twins that end further apart are chaotic
_TAIL = 0.1  # the share of the history that shows where a restless loss hovers
_ROUNDING = 8  # units in the last place, that a sum over rows may be off by
_STALL_TIE = 1e-4  # of the loss, for runs that stall; a tenth of what counts as converged

# Judging by the validation score.
_OVERSHOOT = 1  # of its start: the rise in a training loss that shows steps that are too large
_FIRST_OVERSHOOT = 0.1  # the same for its first value after the start, against the lowest of all
_TIE = 0.01  # of the score, or of what training gained if that is less; far below its noise


def choose_rate(problem: Problem, recipe: Recipe, run: State, bound: Bound) -> float:
    """The best rate for `run`, which is at its start."""
    validated = "val" in problem.sources and not bound.ends_at_optimum
    whole = Trial.whole(problem, recipe, validated)
    is_built_in = isinstance(problem, ClosedFormProblem) and steppers.stacks(problem, recipe)
    if not (is_built_in or bound.rate or whole.is_free):
        return extrapolated_rate(whole, run, _ABOVE_LOWEST * _lowest_rate(problem, recipe))

    trial = Trial.affordable(problem, recipe, validated)
    shortened = trial.sampled or trial.recipe.steps < recipe.steps
    if bound.rate and shortened and _must_stay_within_bound(trial):
        rates = bound.rate * np.geomspace(_WELL_WITHIN_BOUND, _NEAR_BOUND, _RATES_WITHIN_BOUND)
        return _best_on_training_rows(trial, run, rates, bound.rate).rate

    low, high, trusted = _lowest_rate(problem, recipe), _HIGHEST, math.inf
    if bound.rate:
        if shortened:
            trusted = bound.rate * _NEAR_BOUND
        else:
            trusted = bound.rate * (1 if bound.binding else _PAST_BOUND)
        # A rate above the trusted one can still prove itself, by reaching the optimum.
        can_prove = recipe.tolerance and not (trial.sampled or trial.validated)
        low = bound.rate * _LOWEST
        high = bound.rate * _PAST_BOUND if can_prove and not bound.binding else trusted

    def best_of(rates: Array) -> Candidate:
        if trial.validated:
            return _best_on_validation_rows(trial, run, rates)
        return _best_on_training_rows(trial, run, rates, trusted)

    coarse = np.geomspace(low, high, trial.candidates)
    rate = best_of(coarse).rate
    around = max(_NEIGHBOURS ** (2 if trial.validated else 1), coarse[1] / coarse[0])
    fine = np.geomspace(rate / around, min(rate * around, high), trial.candidates - 1)
    best = best_of(np.append(fine, rate))

    seen_to_its_end = best.stop != Stop.NOT_YET and not trial.sampled
    if shortened and not seen_to_its_end and not bound.rate:
        return best.rate * _SHORT_TRIAL_FACTOR
    return best.rate


def _must_stay_within_bound(trial: Trial) -> bool:
    """Whether the run is to reach its optimum, and the trial could prove no higher rate safe."""
    too_short = trial.sampled or trial.length < _EPOCHS_TO_CONVERGE
    return bool(trial.recipe.tolerance) and not trial.validated and too_short


def _lowest_rate(problem: Problem, recipe: Recipe) -> float:
    """Lower where large inputs or a summed loss steepen the gradient."""
    batch = next(problem.train.in_order(recipe.batching.size))
    inputs, curvature = next(tensors_in(batch), None), 0.0
    if inputs is not None and inputs.dim() and inputs.is_floating_point():
        curvature = float(inputs.double().norm()) ** 2 / len(inputs)
    if problem.loss.reduction == "sum":
        curvature *= recipe.batching.size
    return _TOO_LOW / min(max(curvature, _TOO_LOW / _LOWEST), _MOST_CURVATURE)


def _best_on_validation_rows(trial: Trial, run: State, rates: Array) -> Candidate:
    """The rate around which the weights that the run would keep score best."""
    candidates = trial.train(run, rates)
    own, fit = np.array([_kept_cost_and_fit(trial, each) for each in candidates]).T
    is_near = abs(np.log(rates / rates[:, None])) <= math.log(_NEIGHBOURS)
    shared = np.array([own[near].mean() for near in is_near])  # so that none wins by luck
    cost = shared if np.isfinite(shared).any() else own
    if trial.problem.classes:
        cost[_first_steps_overshoot(trial, candidates)] = math.inf

    column, sign = trial.problem.judged
    gained = np.nan_to_num(sign * candidates[0].history[column][0] - cost.min())
    margin = _TIE * max(0, min(abs(cost.min()), gained))
    is_tied = cost <= cost.min() + margin
    return candidates[np.lexsort([rates, fit, ~is_tied])[0]]  # the last key decides first


def _first_steps_overshoot(trial: Trial, candidates: list[Candidate]) -> np.ndarray:
    """Whether each one's first training loss is above that of a lower rate.

    Such a jump leaves huge weights. They score perfectly on a few validation rows of nearly
    separable classes, and very badly on the first row that they get wrong.
    """
    rates = np.array([each.rate for each in candidates])
    first = np.array([each.history["objective"][:2][-1] for each in candidates])
    first = np.nan_to_num(first - trial.problem.least_losses["train"], nan=np.inf)
    is_higher = first > first.min() + _FIRST_OVERSHOOT * abs(first.min())
    return np.asarray((rates > rates[first.argmin()]) & is_higher)


def _kept_cost_and_fit(trial: Trial, candidate: Candidate) -> tuple[float, float]:
    """The ranking cost and the training loss of the weights that the run would end with."""
    costs, losses = ranking_cost(trial.problem, candidate.history), candidate.history["objective"]
    row = int(costs.argmin()) if trial.recipe.patience else -1
    # Weights that swing widely will score well now and then, on few rows.
    most_rise = _OVERSHOOT * abs(losses[0] - trial.problem.least_losses["train"])
    is_steady = losses.max() - losses[0] <= most_rise and losses[row] <= losses[0]
    if candidate.stop == Stop.DIVERGED or not is_steady:
        return math.inf, math.inf
    return costs[row], losses[row]


def _best_on_training_rows(trial: Trial, run: State, rates: Array, trusted: float) -> Candidate:
    """The first to reach the optimum, or else the one that ends lowest."""
    problem, candidates = trial.problem, trial.train(run, rates)
    last, tail, mean = np.array([_last_tail_and_mean(each) for each in candidates]).T
    if not problem.loss.smooth:  # it never settles, so its last row says little
        end = tail
    elif trial.stacked >= _REPEAT_FROM:
        # Chaos can end low by a luck that the real run will not share. A twin exposes it.
        twins = trial.train(run, rates * (1 + _PERTURBATION))
        twin_last = np.array([_last_tail_and_mean(twin)[0] for twin in twins])
        repeats = np.isclose(last, twin_last, rtol=_SAME_END, atol=0)
        end = np.where(repeats, last, np.max([last, twin_last, tail], axis=0))
    else:
        end = np.maximum(last, tail)

    times = np.array([each.time for each in candidates])
    arrived = np.array([each.arrived for each in candidates])
    end[(rates > trusted) & ~arrived] = math.inf
    end = end.clip(min=end.min() + _negligible(trial, end.min()))  # a tie, which the quicker wins
    arrival = np.where(arrived, times, math.inf)
    return candidates[np.lexsort([rates, mean, times, end, arrival])[0]]  # the last key first


def _last_tail_and_mean(candidate: Candidate) -> tuple[float, float, float]:
    losses = candidate.history["objective"]
    if candidate.stop == Stop.DIVERGED or not np.isfinite(losses).all():
        return math.inf, math.inf, math.inf
    tail = losses[-max(1, int(_TAIL * len(losses))) :]
    return losses[-1], tail.mean(), losses.mean()


def _negligible(trial: Trial, loss: float) -> float:
    """The difference from `loss` that is not worth a slower descent."""
    problem = trial.problem
    if may_stall(problem, trial.recipe):
        return _STALL_TIE * abs(loss - problem.least_losses["train"])
    rounding = _ROUNDING * torch.finfo(problem.objective.factory.dtype or torch.float32).eps
    return rounding * (abs(loss) + rounding * abs(problem.loss_scale))
