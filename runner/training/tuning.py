"""`optimizer.lr=auto`: trains stacks of candidate rates, first coarse and then fine."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from runner.training import cost
from runner.training.batches import shuffled
from runner.training.loop import Loop, is_done
from runner.training.problem import Batch, Problem, Split
from runner.training.recipe import Recipe
from runner.training.records import Records
from runner.training.state import State, Stop

_CANDIDATES = 32
_MOST_CANDIDATES = 512  # where they come almost free
_TWINNED = 64  # candidates, from which there is time to train each twice
_FEW_CANDIDATES = 8  # where they cannot share a stack
_FREE_SECONDS = 0.9  # start-up takes longer than this, so the search may always spend it
_REACH = 1000  # times the safe bound; a logistic loss can be that much flatter near its optimum
_SAMPLE_ROWS = 2000
_LEAST_STEPS = 20
_TRIAL_ROWS = 100  # of history


@dataclass(frozen=True)
class Bound:
    """What the curvature says about the rate."""

    rate: float | None = None
    binding: bool = False  # whether a higher rate is never wanted


def choose_rate(problem: Problem, recipe: Recipe, run: State, bound: Bound) -> float:
    """The best rate for `run`, a stack of one at its start."""
    trial = _Trial.affordable(problem, recipe)
    sampled = trial.problem.train is not problem.train
    cut_short = sampled or trial.epochs < recipe.train.epochs
    low, high, trusted = _lowest_rate(problem, recipe), 30.0, math.inf
    if bound.rate:
        # A shortened trial shows that a rate near or past the bound settles only by converging.
        trusted = bound.rate * (0.95 if cut_short else 1 if bound.binding else _REACH)
        may_converge = recipe.train.tolerance and not (sampled or bound.binding)
        low, high = bound.rate * 1e-6, bound.rate * _REACH if may_converge else trusted
    rates = np.geomspace(low, high, trial.candidates)
    # With momentum or noise the loss is jagged in the rate, so the second look stays fairly wide.
    best, around = trial.best(run, rates, trusted), max(2, rates[1] / rates[0])
    finer = np.geomspace(best / around, min(best * around, high), trial.candidates - 1)
    best = trial.best(run, np.append(finer, best), trusted)
    return best / 2 if cut_short and not bound.rate else best


def _lowest_rate(problem: Problem, recipe: Recipe) -> float:
    """Lower where large inputs or a summed loss steepen the gradient."""
    rows = 1 if problem.loss.reduction == "mean" else recipe.batch_size(problem)
    steepness = (
        float(problem.train.whole.x.to(problem.train.y).norm()) ** 2 / problem.train.rows * rows
    )
    return min(1e-6, 1e-3 / min(steepness, 1e30))


@dataclass(frozen=True)
class _Trial:
    """The run as candidates train it: on its training rows alone, and without patience."""

    problem: Problem
    recipe: Recipe
    stacked: int = _CANDIDATES

    @classmethod
    def of(cls, problem: Problem, split: Split, recipe: Recipe, epochs: int) -> "_Trial":
        interval = max(1, epochs // _TRIAL_ROWS)
        if recipe.train.tolerance:  # to see as soon as the run would that a candidate has arrived
            interval = recipe.train.interval
        train = replace(recipe.train, epochs=epochs, patience=None, log_every=interval)
        recipe = replace(recipe, train=train, frames=frozenset())
        needed = tuple(m for m in problem.logged_metrics if m.name == "accuracy")  # to separate
        return cls(
            replace(problem, splits={"train": split}, metrics=needed, rank_by="loss"), recipe
        )

    @classmethod
    def affordable(cls, problem: Problem, recipe: Recipe) -> "_Trial":
        """The whole run if two rounds of it fit the budget, else fewer rows, then fewer epochs."""
        train = recipe.train
        trial = cls.of(problem, problem.train, recipe, train.epochs)
        may_stop_early = train.patience or train.tolerance
        budget = (_FREE_SECONDS + (0 if may_stop_early else 0.6 * trial.seconds(1))) / 2
        rows = max(_SAMPLE_ROWS, 10 * problem.train.x[0].numel(), 2 * (train.batch_size or 0))
        if trial.seconds(trial.candidates) > budget and rows < cost.rows_per_epoch(problem, recipe):
            trial = cls.of(problem, _sample(problem.train, rows), recipe, train.epochs)
        least = math.ceil(_LEAST_STEPS / recipe.steps_per_epoch(trial.problem))
        while trial.epochs > least and trial.seconds(trial.candidates) > budget:
            trial = cls.of(problem, trial.problem.train, recipe, int(0.8 * trial.epochs))
        while trial.stacked < _MOST_CANDIDATES and trial.seconds(2 * trial.stacked) < budget / 2.5:
            trial = replace(trial, stacked=2 * trial.stacked)
        return trial

    @property
    def epochs(self) -> int:
        return self.recipe.train.epochs

    @property
    def stack_size(self) -> int:
        return cost.stack_size(self.problem, self.recipe)

    @property
    def candidates(self) -> int:
        return self.stacked if self.stack_size > 1 else _FEW_CANDIDATES

    def seconds(self, runs: int) -> float:
        together = min(runs, self.stack_size)
        step = cost.step_seconds(self.problem, self.recipe, together)
        return step * runs / together * self.recipe.total_steps(self.problem)

    def best(self, run: State, rates: np.ndarray, trusted: float) -> float:
        """A rate above `trusted` can win only by meeting the tolerance."""
        when, last, tail, mean = self._scores(run, rates)
        if self.stacked >= _TWINNED and not self.problem.loss.straight_slopes:
            # Chaos can end low by a luck that the real run will not share. A twin exposes it.
            twin = self._scores(run, rates * (1 + 1e-6))[1]
            last = np.where(np.isclose(last, twin, 0.01, 0), last, np.max([last, twin, tail], 0))
        else:  # L1 never settles, so its last row says little
            last = tail if self.problem.loss.straight_slopes else np.maximum(last, tail)
        last = np.where((rates > trusted) & np.isinf(when), np.inf, last)
        # Losses that differ only by rounding are a tie, which the quicker descent wins.
        eps = 8 * torch.finfo(self.problem.train.y.dtype).eps
        last = last.clip(
            min=last.min() + eps * (abs(last.min()) + eps * abs(self.problem.baseline))
        )
        return float(rates[np.lexsort([rates, mean, last, when])[0]])

    def _scores(self, run: State, rates: np.ndarray) -> np.ndarray:
        """By rate: the epoch that met the tolerance, and the last, recent and mean loss."""
        scores = []
        for group in np.array_split(rates, math.ceil(len(rates) / self.stack_size)):
            state = run.select([0] * len(group))
            state.settings["lr"] = torch.from_numpy(group.copy())
            if self.recipe.optimizer.penalty:
                state.floor = state.floor.nan_to_num(0.0)  # makes `gap` the penalised loss
            scores.append(self._train(state))
        return np.hstack(scores)

    def _train(self, start: State) -> np.ndarray:
        loop = Loop(self.problem, self.recipe, start)
        state, history = loop.state, list[Records]()
        arrived = np.zeros(len(state), bool)
        while not history or not (is_done(self.problem, self.recipe, state) or arrived.any()):
            history += loop.advance(seconds=0)
            arrived = state.stop.numpy() >= Stop.TOLERANCE
        column = "gap" if self.recipe.optimizer.penalty else "train_loss"
        losses = np.concatenate([records[column] for records in history])
        losses = np.where(np.isnan(losses), math.inf, losses)
        losses[:, state.stop.numpy() == Stop.DIVERGED] = math.inf
        when = np.where(arrived, state.stop_epoch.numpy(), math.inf)
        tail = losses[-max(1, len(losses) // 10) :].mean(0)
        return np.stack([when, losses[-1], tail, losses.mean(0)])


def _sample(train: Split, rows: int) -> Split:
    picked = shuffled(train.rows, 0, -1)[:rows]
    x, y = train.x[picked.to(train.x.device)], train.y[..., picked.to(train.x.device)]
    whole = Batch(x, y, train.whole.scale * train.rows / rows)
    return Split(x, y, train.truth[picked.numpy()], whole)
