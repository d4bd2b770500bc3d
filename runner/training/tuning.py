"""`optimizer.lr=auto`: trains stacks of candidate rates, first coarse and then fine."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from runner.training import cost
from runner.training.batches import shuffled, steps_per_epoch
from runner.training.loop import Recipe, advance, is_done, total_steps
from runner.training.losses import L1
from runner.training.problem import Problem, Split
from runner.training.state import State, Stop

_CANDIDATES = 32
_FEW_CANDIDATES = 8  # where they cannot share a stack
_FREE_SECONDS = 0.9  # start-up takes longer than this, so the search may always spend it
_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Bound:
    """What the curvature says about the rate."""

    rate: float | None = None
    binding: bool = False  # whether a higher rate is never wanted


def choose_rate(problem: Problem, recipe: Recipe, run: State, bound: Bound) -> float:
    """The best rate for `run`, a stack of one at its start."""
    stacks = problem.network.stacks and recipe.method.torch_class is None
    count = _CANDIDATES if stacks else _FEW_CANDIDATES
    trial, trial_recipe = _affordable(problem, recipe, count, stacks)
    cut_short = trial is not problem or trial_recipe.train.epochs < recipe.train.epochs
    low, high = _first_range(problem, recipe, run)
    if bound.rate:
        # A shortened trial cannot show that a rate near or past the bound would have settled.
        reach = 0.95 if cut_short else 1 if bound.binding else 100
        low, high = bound.rate * 1e-6, bound.rate * reach
    rates = np.geomspace(low, high, count)
    spacing = rates[1] / rates[0]
    best = _best(trial, trial_recipe, run, rates, stacks)
    finer = np.geomspace(best / spacing, min(best * spacing, high), count - 1)
    best = _best(trial, trial_recipe, run, np.append(finer, best), stacks)
    return best / 2 if cut_short and not bound.rate else best


def _first_range(problem: Problem, recipe: Recipe, run: State) -> tuple[float, float]:
    """Wide, and reaching down further where large inputs or a summed loss steepen the gradient."""
    x, _, scale = problem.train.whole
    rows = 1 if problem.averaged else recipe.train.batch_size or problem.train.rows
    steepness = float(x.double().square().sum()) / problem.train.rows * rows
    return min(1e-6, 1e-3 / steepness), 30.0


def _affordable(
    problem: Problem, recipe: Recipe, count: int, stacks: bool
) -> tuple[Problem, Recipe]:
    """The run itself if two rounds of it fit the budget, else fewer rows and then fewer epochs."""

    def seconds(trial: Problem, runs: int) -> float:
        together = min(runs, cost.stack_size(trial, train)) if stacks else 1
        step = cost.step_seconds(trial, train, together) + 2e-4 * bool(recipe.method.torch_class)
        return step * runs / together * total_steps(trial, recipe)

    train = recipe.train
    may_stop_early = train.patience or train.tolerance
    budget = (_FREE_SECONDS + (0 if may_stop_early else 0.6 * seconds(problem, 1))) / 2
    trial = replace(problem, splits={"train": problem.train})
    if seconds(trial, count) <= budget:
        return problem, recipe
    rows = max(_SAMPLE_ROWS, 10 * len(problem.train.x), 2 * (train.batch_size or 0))
    full_batch = steps_per_epoch(problem.train.rows, train) == 1
    if rows < (problem.train.whole[0].shape[1] if full_batch else problem.train.rows):
        trial = replace(problem, splits={"train": _sample(problem, rows, full_batch)})
    epochs = int(train.epochs * budget / seconds(trial, count))
    least = math.ceil(20 / steps_per_epoch(trial.train.rows, train))
    shorter = replace(train, epochs=min(train.epochs, max(epochs, least)), log_every=None)
    return trial, replace(recipe, train=shorter)


def _sample(problem: Problem, rows: int, full_batch: bool) -> Split:
    train = problem.train
    picked = shuffled(train.rows, 0, -1)[:rows].to(train.x.device)
    x, y = train.x[:, picked], train.y[..., picked]
    return Split(x, y, (x, y, train.whole[2] * train.rows / rows))


def _best(problem: Problem, recipe: Recipe, run: State, rates: np.ndarray, stacks: bool) -> float:
    problem = replace(problem, splits={"train": problem.train})
    rows = max(1, recipe.train.epochs // 200)
    recipe = replace(recipe, train=replace(recipe.train, patience=None, log_every=rows))
    template = run.split()[0]
    groups = np.array_split(
        rates, math.ceil(len(rates) / (cost.stack_size(problem, recipe.train) if stacks else 1))
    )
    scores = [
        score
        for group in groups
        for score in _scores(
            problem, recipe, State.join([template | {"lr": float(r)} for r in group])
        )
    ]
    return float(rates[min(range(len(rates)), key=lambda i: (scores[i], rates[i]))])


def _scores(problem: Problem, recipe: Recipe, state: State) -> list[tuple[float, float, float]]:
    """For each run, lower is better: when it met the tolerance, its last loss, its mean loss."""
    if state.floor.isnan().all():
        state.floor = torch.zeros_like(state.floor)  # makes `gap` the penalised loss
    history = []
    arrived = torch.zeros(len(state), dtype=torch.bool)
    while not history or not (is_done(problem, recipe, state) or arrived.any()):
        state, rows = advance(problem, recipe, state, seconds=0)
        history += rows
        arrived = state.stop >= Stop.TOLERANCE
    losses = torch.cat([rows["train_loss"] for rows in history])
    if state.weight_decay.any():
        losses = torch.cat([rows["gap"] for rows in history]) + state.floor
    tail = losses[-max(1, len(losses) // 10) :]
    last = tail.mean(0) if isinstance(problem.loss, L1) or len(losses) > 100 else losses[-1]
    last = last.maximum(losses[-1]) if not isinstance(problem.loss, L1) else last
    # Losses that differ only by rounding are a tie, which the quicker descent wins.
    noise = 8 * torch.finfo(state.theta.dtype).eps
    last = last.nan_to_num(torch.inf, torch.inf).where(state.stop != Stop.DIVERGED, torch.inf)
    last = last.clamp(
        min=float(last.min()) + noise * (abs(float(last.min())) + noise * problem.baseline)
    )
    when = state.stop_epoch.double().where(arrived, torch.inf)
    mean = losses.mean(0).nan_to_num(torch.inf, torch.inf)
    return list(zip(when.tolist(), last.tolist(), mean.tolist(), strict=True))
