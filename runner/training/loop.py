"""The training loop. It moves a stack of runs forward; a single run is a stack of one."""

import math
import time
from typing import TYPE_CHECKING

import numpy as np

from runner.training import cost, kernels
from runner.training.plain_steps import PlainSteps
from runner.training.problem import Problem
from runner.training.recipe import Recipe
from runner.training.records import Records, record
from runner.training.state import State
from runner.training.steps import Snapshot, StackedSteps, Steps
from runner.training.stopping import watch

if TYPE_CHECKING:
    from runner.training.kernels.linear_steps import LinearSteps


class Loop:
    def __init__(self, problem: Problem, recipe: Recipe, state: State) -> None:
        """Works on a copy of `state`."""
        self.problem, self.recipe = problem, recipe
        self.state = state.to(problem.train.x.device)
        self._drop_stopped_runs()

    def advance(self, seconds: float = math.inf, until: int | None = None) -> list[Records]:
        """Train for about `seconds`, or up to step `until`, or to the end. Returns the new rows."""
        deadline = time.monotonic() + seconds
        end = self.recipe.total_steps(self.problem) if until is None else until
        records = []
        if self.steps and self.state.step == 0 and self.state.first_loss.isinf().all():
            records.append(self._watch([self._start()]))
        while self.steps and self.steps.state.step < end:
            # Chunks end at fixed steps, never by the clock, so that results repeat to the bit.
            chunk = cost.steps_per_chunk(self.problem, self.recipe, len(self.running))
            stop = min(end, (self.steps.state.step // chunk + 1) * chunk)
            if snapshots := self.steps.take(stop):
                records.append(self._watch(snapshots))
            if time.monotonic() >= deadline:
                break
        self._save()
        return records

    def _watch(self, snapshots: list[Snapshot]) -> Records:
        """Measure snapshots in bulk, and stop the runs that should stop."""
        assert self.steps
        part = self.steps.state
        records = record(self.problem, self.recipe, part, snapshots)
        watch(self.problem, self.recipe, part, snapshots, records)
        part.frames |= {s.epoch: s.theta for s in snapshots if s.epoch in self.recipe.frames}
        records = {name: self._widened(name, values) for name, values in records.items()}
        if part.stop.any():
            self._save()
            self._drop_stopped_runs()
        return records

    def _start(self) -> Snapshot:
        """Row 0. A network's gradient norm there is that of its first step, taken on a copy."""
        assert self.steps
        state, norm = self.steps.state, None
        if not self.problem.network.linear:
            norm = steps_for(self.problem, self.recipe, state.to(state.theta.device)).first_norm()
        return Snapshot(0, state.theta.clone(), norm)

    def _drop_stopped_runs(self) -> None:
        """From here on they cost nothing."""
        self.running = self.state.running
        self.steps: Steps | LinearSteps | None = None
        if self.running:
            running = self.state.select(self.running)
            self.steps = _quickest_steps(self.problem, self.recipe, running, len(self.state))

    def _save(self) -> None:
        if self.steps:
            self.steps.save()
            self.state.put(self.running, self.steps.state)

    def _widened(self, name: str, values: np.ndarray) -> np.ndarray:
        """With a column for every run of the stack. Those that have stopped hold NaN."""
        if len(self.running) == len(self.state):
            return values
        if name == "epoch":
            return np.repeat(values[:, :1], len(self.state), axis=1)
        wide = np.full((len(values), len(self.state), *values.shape[2:]), np.nan)
        wide[:, self.running] = values
        return wide


def steps_for(problem: Problem, recipe: Recipe, state: State) -> Steps:
    if recipe.optimizer.code or problem.habits.alone_because:
        return PlainSteps(problem, recipe, state)
    return StackedSteps(problem, recipe, state)


def _quickest_steps(
    problem: Problem, recipe: Recipe, state: State, runs: int
) -> "Steps | LinearSteps":
    """`runs` counts the stopped ones too. Kernels load LLVM, so they are imported on demand."""
    if cost.linear_kernel_pays(problem, recipe, runs) and kernels.available():
        from runner.training.kernels.linear_steps import LinearSteps, linear_kernel

        if kernel := linear_kernel(problem, recipe, state):
            return LinearSteps(problem, recipe, state, kernel)
    return steps_for(problem, recipe, state)


def is_done(problem: Problem, recipe: Recipe, state: State) -> bool:
    return state.step >= recipe.total_steps(problem) or bool(state.stop.all())
