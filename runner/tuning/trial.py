"""A trial: one run trained at many rates, shortened as far as its cost requires."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from runner import steppers
from runner.sources.nested import tensors_in
from runner.stacking.closed_form import ClosedFormProblem
from runner.tables.table import Array
from runner.training.problem import Columns, Problem
from runner.training.recipe import Recipe
from runner.training.state import State, Stop, Weights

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
_SHORTER = 0.8  # the factor by which steps are cut until they fit the budget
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
    def time(self) -> float:
        """At which it ended, in epochs or steps."""
        return float(next(iter(self.history.values()))[-1])


@dataclass(frozen=True)
class Trial:
    problem: Problem
    recipe: Recipe
    sampled: bool = False  # whether it has only some of the training rows
    stacked: int = _CANDIDATES

    @classmethod
    def affordable(cls, problem: Problem, recipe: Recipe, validated: bool) -> "Trial":
        """The whole run if a search of it fits the budget, else fewer rows, then fewer steps."""
        whole = cls.whole(problem, recipe, validated)
        trial = whole._lasting(whole.length)
        run_seconds = 0 if recipe.patience or recipe.tolerance else trial._seconds(1)
        budget = (_FREE_SECONDS + _SHARE_OF_RUN * run_seconds) / _ROUNDS

        if problem.train.in_memory and trial._seconds(trial.candidates) > budget:
            inputs = next(tensors_in(next(problem.train.in_order(1)))).numel()
            batch = 0 if recipe.full_batch else recipe.batching.size
            rows = max(_SAMPLE_ROWS, _ROWS_PER_INPUT * inputs, 2 * batch)
            in_use = problem.rows_per_step(recipe) if recipe.full_batch else problem.train.rows
            if rows < (in_use or 0):
                whole = whole._on_sample(rows)
                trial = whole._lasting(whole.length)

        least = math.ceil(_LEAST_STEPS / trial.recipe.per_tick)
        while trial.length > least and trial._seconds(trial.candidates) > budget:
            trial = whole._lasting(int(_SHORTER * trial.length))

        most = _CANDIDATES if validated else _MOST_CANDIDATES  # more would only fit noise
        while trial.stacked < most and trial._seconds(2 * trial.stacked) < _SPARE_SHARE * budget:
            trial = replace(trial, stacked=2 * trial.stacked)
        return trial

    @property
    def length(self) -> int:
        """In the unit of the history."""
        return self.recipe.steps // self.recipe.per_tick

    @property
    def validated(self) -> bool:
        return "val" in self.problem.sources

    @property
    def candidates(self) -> int:
        """How many rates a round can try."""
        return self.stacked if self._stack_size > 1 else _FEW_CANDIDATES

    @property
    def is_free(self) -> bool:
        """Whether a search with whole runs takes no time to speak of."""
        return _ROUNDS * self._lasting(self.length)._seconds(self.candidates) <= _FREE_SECONDS

    def penalty(self, run: State, weights: Weights) -> float:
        """What weight decay adds to the loss that the run minimises."""
        if not self.recipe.optimizer.penalty:
            return 0.0
        squares = (
            self.recipe.settings_for(name, run.settings)["weight_decay"] * weights[name].norm() ** 2
            for name in self._parameters
        )
        return self.problem.unit * float(sum(squares)) / 2

    @cached_property
    def _parameters(self) -> list[str]:
        ((model, _),) = self.problem.objective.start([0])
        return [name for name, p in model.module.named_parameters() if p.requires_grad]

    def train(self, run: State, rates: Array) -> list[Candidate]:
        """`run` is at its start."""
        most, candidates = steppers.most_runs(self.problem, self.recipe), []
        for group in np.array_split(rates, math.ceil(len(rates) / most)):
            states = [replace(run, settings=run.settings | {"lr": rate}) for rate in group.tolist()]
            candidates += self._train_stack(states)
        return candidates

    def _train_stack(self, states: list[State]) -> list[Candidate]:
        loop = steppers.new_loop(self.problem, self.recipe, states)
        pieces: list[Columns] = []
        while not pieces or (loop.is_running and loop.stepper.step < self.recipe.steps):
            pieces += loop.advance(self.recipe.steps, seconds=0)
            # On the training rows, nothing beats the first to reach the optimum.
            if not self.validated and any(state.stop in _ARRIVED for state in states):
                break
        columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
        losses = columns["train_loss"]
        if not (self.validated or isinstance(self.problem, ClosedFormProblem)):
            losses = losses + [self.penalty(s, s.kept) for s in states]  # of the last weights only
        columns.setdefault("objective", losses)
        candidates = []
        for k, state in enumerate(states):
            history = {name: values[:, k] for name, values in columns.items()}
            history = self.recipe.up_to(state.watched_step, history) if state.stop else history
            candidates.append(Candidate(state.settings["lr"], state.stop, history))
        return candidates

    @classmethod
    def whole(cls, problem: Problem, recipe: Recipe, validated: bool) -> "Trial":
        """It measures only what the choice of a rate looks at."""
        recipe, problem = replace(recipe, frames=frozenset()), replace(problem, callbacks=())
        sources = {name: problem.sources[name] for name in ("train", "val")[: 1 + validated]}
        rank_by = problem.rank_by if validated else "loss"
        wanted = {rank_by, "accuracy" if recipe.tolerance else rank_by}  # which tells separation
        metrics = tuple(metric for metric in problem.metrics if metric.name in wanted)
        problem = replace(problem, sources=sources, metrics=metrics, rank_by=rank_by)
        if isinstance(problem, ClosedFormProblem) and recipe.optimizer.penalty:
            problem = replace(problem, logs_penalised_loss=True)
        return cls(problem, recipe if validated else replace(recipe, patience=None))

    def _lasting(self, length: int) -> "Trial":
        recipe, schedule = self.recipe, self.recipe.schedule
        steps, per_row = length * recipe.per_tick, max(1, length // _HISTORY_ROWS) * recipe.per_tick
        if recipe.tolerance or recipe.patience:  # to stop where the run itself would
            per_row = recipe.per_row
        if recipe.axis == "step":  # as many rows as the run has
            per_row = max(1, recipe.per_row * steps // max(1, recipe.steps))
        if steps < recipe.steps:  # a warm-up that filled the trial would hide the rate
            schedule = replace(schedule, warmup=min(schedule.warmup, steps // recipe.per_unit // 2))
        return replace(
            self, recipe=replace(recipe, steps=steps, per_row=per_row, schedule=schedule)
        )

    def _on_sample(self, rows: int) -> "Trial":
        sources = {name: source.sample(rows) for name, source in self.problem.sources.items()}
        problem, recipe = replace(self.problem, sources=sources), self.recipe.on(sources["train"])
        return replace(self, problem=problem, recipe=recipe, sampled=True)

    @property
    def _stack_size(self) -> int:
        stacks = steppers.stacks(self.problem, self.recipe)
        return steppers.most_runs(self.problem, self.recipe) if stacks else 1

    def _seconds(self, runs: int) -> float:
        together = min(runs, self._stack_size)
        step_seconds = self.problem.step_seconds(self.recipe, together) * runs / together
        return step_seconds * self.recipe.steps
