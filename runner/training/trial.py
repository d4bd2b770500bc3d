"""A trial: one run trained at many rates, shortened as far as its cost requires."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from runner.tables.table import Array
from runner.training import cost
from runner.training.loop import Loop, is_done
from runner.training.problem import Problem
from runner.training.recipe import Recipe
from runner.training.records import Records
from runner.training.state import State, Stop

_CANDIDATES = 32  # four to each power of ten, over the widest range
_MOST_CANDIDATES = 512  # where they come almost free
_FEW_CANDIDATES = 8  # where they cannot share a stack

_ROUNDS = 2  # of a search: coarse, then fine
_FREE_SECONDS = 0.9  # start-up takes longer than this, so a search may always spend it
_SHARE_OF_RUN = 0.6  # that a search may spend besides, if the run's length is known
_SPARE_SHARE = 0.4  # of a round's budget, for more candidates; their twins take as much again

_SAMPLE_ROWS = 2000  # give the loss's curvature within a few percent
_ROWS_PER_INPUT = 10  # at least, or a sample is easier to fit than the whole
_LEAST_STEPS = 20  # in which a rate that is too high shows itself
_SHORTER = 0.8  # the factor by which epochs are cut until they fit the budget
_HISTORY_ROWS = 100  # enough to see a trend, where no row can stop the run

_ARRIVED = (Stop.TOLERANCE, Stop.SEPARATED)


class Candidate(NamedTuple):
    """How the run went at one rate."""

    rate: float
    stop: Stop
    history: dict[str, Array]  # up to its stop. `objective` is the loss with its penalty

    @property
    def arrived(self) -> bool:
        return self.stop in _ARRIVED

    @property
    def epochs(self) -> float:
        return float(self.history["epoch"][-1])


@dataclass(frozen=True)
class Trial:
    problem: Problem
    recipe: Recipe
    sampled: bool = False  # whether it has only some of the training rows
    stacked: int = _CANDIDATES

    @classmethod
    def affordable(cls, problem: Problem, recipe: Recipe, validated: bool) -> "Trial":
        """The whole run if a search of it fits the budget, else fewer rows, then fewer epochs."""
        train = recipe.train
        whole = cls._without_extras(problem, recipe, validated)
        trial = whole._lasting(train.epochs)
        may_stop_early = train.patience or train.tolerance
        run_seconds = 0 if may_stop_early else trial._seconds(1)
        budget = (_FREE_SECONDS + _SHARE_OF_RUN * run_seconds) / _ROUNDS

        inputs = problem.train.x[0].numel()
        rows = max(_SAMPLE_ROWS, _ROWS_PER_INPUT * inputs, 2 * (train.batch_size or 0))
        too_slow = trial._seconds(trial.candidates) > budget
        if too_slow and rows < cost.rows_per_epoch(problem, recipe):
            whole = whole._on_sample(rows)
            trial = whole._lasting(train.epochs)

        least = math.ceil(_LEAST_STEPS / recipe.steps_per_epoch(trial.problem))
        while trial.epochs > least and trial._seconds(trial.candidates) > budget:
            trial = whole._lasting(int(_SHORTER * trial.epochs))

        most = _CANDIDATES if validated else _MOST_CANDIDATES  # more would only fit noise
        while trial.stacked < most and trial._seconds(2 * trial.stacked) < _SPARE_SHARE * budget:
            trial = replace(trial, stacked=2 * trial.stacked)
        return trial

    @property
    def epochs(self) -> int:
        return self.recipe.train.epochs

    @property
    def validated(self) -> bool:
        return "val" in self.problem.splits

    @property
    def candidates(self) -> int:
        """How many rates a round can try."""
        return self.stacked if self._stack_size > 1 else _FEW_CANDIDATES

    def train(self, run: State, rates: Array) -> list[Candidate]:
        """`run` is a stack of one at its start."""
        candidates = []
        for group in np.array_split(rates, math.ceil(len(rates) / self._stack_size)):
            state = run.select([0] * len(group))
            state.settings["lr"] = torch.from_numpy(group.copy())
            if self.recipe.optimizer.penalty:
                state.floor = state.floor.nan_to_num(0.0)  # makes `gap` the penalised loss
            candidates += self._train_stack(state)
        return candidates

    def _train_stack(self, start: State) -> list[Candidate]:
        loop = Loop(self.problem, self.recipe, start)
        pieces: list[Records] = []
        while not pieces or not self._is_decided(loop.state):
            pieces += loop.advance(seconds=0)
        names = [name for name in pieces[0] if name != "theta"]
        columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in names}
        columns["objective"] = columns["gap" if self.recipe.optimizer.penalty else "train_loss"]

        state, candidates = loop.state, []
        for k, rate in enumerate(state.settings["lr"].tolist()):
            stop, end = Stop(int(state.stop[k])), None
            if stop:
                end = columns["epoch"][:, k].searchsorted(int(state.stop_epoch[k]), "right")
            history = {name: values[:end, k] for name, values in columns.items()}
            candidates.append(Candidate(rate, stop, history))
        return candidates

    def _is_decided(self, state: State) -> bool:
        """On the training rows, nothing beats the first to reach the optimum."""
        one_arrived = any(stop in _ARRIVED for stop in state.stop.tolist())
        return is_done(self.problem, self.recipe, state) or (one_arrived and not self.validated)

    @classmethod
    def _without_extras(cls, problem: Problem, recipe: Recipe, validated: bool) -> "Trial":
        """It measures only what the choice of a rate looks at."""
        recipe = replace(recipe, frames=frozenset())
        if validated:
            splits = {name: problem.splits[name] for name in ("train", "val")}
            metrics = tuple(m for m in problem.metrics if m.name == problem.rank_by)
            return cls(replace(problem, splits=splits, metrics=metrics), recipe)
        problem = replace(problem, splits={"train": problem.train}, metrics=(), rank_by="loss")
        return cls(problem, replace(recipe, train=replace(recipe.train, patience=None)))

    def _lasting(self, epochs: int) -> "Trial":
        train, schedule = self.recipe.train, self.recipe.schedule
        interval = max(1, epochs // _HISTORY_ROWS)
        if train.tolerance or train.patience:  # to stop where the run itself would
            interval = train.interval
        if epochs < train.epochs:  # a warm-up that filled the trial would hide the rate
            schedule = replace(schedule, warmup=min(schedule.warmup, epochs // 2))
        train = replace(train, epochs=epochs, log_every=interval)
        return replace(self, recipe=replace(self.recipe, train=train, schedule=schedule))

    def _on_sample(self, rows: int) -> "Trial":
        splits = {name: split.sample(rows) for name, split in self.problem.splits.items()}
        return replace(self, problem=replace(self.problem, splits=splits), sampled=True)

    @property
    def _stack_size(self) -> int:
        return cost.stack_size(self.problem, self.recipe)

    def _seconds(self, runs: int) -> float:
        together = min(runs, self._stack_size)
        step = cost.step_seconds(self.problem, self.recipe, together)
        return step * runs / together * self.recipe.total_steps(self.problem)
