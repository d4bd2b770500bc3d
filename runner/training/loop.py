"""The training loop: take steps, watch the history, keep the best weights."""

import copy
import math
import time

import numpy as np

from runner.training.problem import Columns
from runner.training.state import State
from runner.training.stepper import Stepper
from runner.training.stopping import watch


class Loop:
    def __init__(self, stepper: Stepper, states: list[State]) -> None:
        """`states` are those of a whole stack. The stepper has the ones that have not stopped."""
        self.stepper, self.states = stepper, states
        self.problem, self.recipe = stepper.problem, stepper.recipe

    @property
    def is_running(self) -> bool:
        return any(not state.stop for state in self.states)

    def advance(self, until: int, seconds: float = math.inf) -> list[Columns]:
        """Train up to step `until`, or for about `seconds`. Gives the new rows of the history."""
        deadline, pieces = time.monotonic() + seconds, []
        if not self.stepper.states[0].kept:
            pieces += self._begin(until)
        while self.is_running and self.stepper.step < until:
            if rows := self.stepper.advance(until):
                pieces.append(self._watch(rows))
            if time.monotonic() >= deadline:
                break
        return pieces

    def saved(self) -> list[State]:
        """Copies of the states, from which training can go on."""
        if self.is_running:
            self.stepper.save()
        return [copy.copy(state) for state in self.states]

    def _begin(self, until: int) -> list[Columns]:
        """Row 0, whose gradient norm is that of the first step."""
        start = self._watch(self.stepper.measure())
        if not (self.is_running and until and "gradient_norm" in start):
            return [start]
        rows = self.stepper.advance(1)
        start["gradient_norm"][0, self._places()] = self.stepper.gradient_norms()
        return [start, self._watch(rows)] if rows else [start]

    def _watch(self, rows: Columns) -> Columns:
        """Stop the runs that should stop, and keep the weights that each would end with."""
        stepper, places = self.stepper, self._places()
        steps = self.recipe.steps_of(rows)[:, 0].tolist()
        kept = watch(self.problem, self.recipe, stepper.states, rows)
        for (k, row), weights in zip(
            kept.items(), stepper.weights_at(list(kept.values()), list(kept)), strict=True
        ):
            stepper.states[k].kept, stepper.states[k].kept_step = weights, steps[row]
        for row in np.flatnonzero(np.isin(steps, list(self.recipe.frames))).tolist():
            runs = range(len(places))
            for state, weights in zip(
                stepper.states, stepper.weights_at([row] * len(runs), runs), strict=True
            ):
                state.frames = state.frames | {steps[row]: weights}
        if self.is_running and any(state.stop for state in stepper.states):
            self.stepper = stepper.without_stopped()  # from here on they cost nothing
        return {name: self._widened(name, values, places) for name, values in rows.items()}

    def _places(self) -> list[int]:
        """Of the stepper's runs, in the stack."""
        stepped = set(map(id, self.stepper.states))
        return [k for k, state in enumerate(self.states) if id(state) in stepped]

    def _widened(self, name: str, values: np.ndarray, places: list[int]) -> np.ndarray:
        """With a column for every run of the stack. Those that had stopped hold NaN."""
        if len(places) == len(self.states):
            return values
        if name in ("step", "epoch"):
            return np.repeat(values[:, :1], len(self.states), axis=1)
        wide = np.full((len(values), len(self.states)), np.nan)
        wide[:, places] = values
        return wide
