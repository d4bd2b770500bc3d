"""What the loop needs of anything that takes steps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from runner.tables.table import Array
from runner.training.problem import Columns, Problem
from runner.training.recipe import Recipe
from runner.training.scoring import Scores
from runner.training.state import State, Weights

_CHUNK_SECONDS = 0.05  # short enough to stop soon, and long enough to measure in bulk
_ROWS_PAST_A_STOP = 20  # that may be trained in vain before the history is looked at


class Stepper(ABC):
    """Takes some runs, which are all at one step, to a later step."""

    def __init__(self, problem: Problem, recipe: Recipe, states: list[State]) -> None:
        self.problem, self.recipe, self.states = problem, recipe, states
        self.step = states[0].step

    @abstractmethod
    def advance(self, stop: int) -> Columns | None:
        """Take some steps, but none past step `stop`. Gives the history rows among them."""

    @abstractmethod
    def measure(self) -> Columns:
        """A history row of the runs as they are."""

    @abstractmethod
    def gradient_norms(self) -> Array:
        """Before clipping, of the last step if that was the first or ended a history row."""

    @abstractmethod
    def weights_at(self, rows: Sequence[int], runs: Sequence[int]) -> list[Weights]:
        """Of each run, at its row among the last ones that were measured."""

    @abstractmethod
    def save(self) -> None:
        """Bring the states up to date."""

    @abstractmethod
    def without_stopped(self) -> "Stepper":
        """For the runs that go on, of which there are some."""

    def chunk_end(self, step_seconds: float, most: int) -> int:
        """Chunks end at fixed steps, never by the clock, so that results repeat to the bit."""
        recipe, size = self.recipe, max(1, min(most, int(_CHUNK_SECONDS / step_seconds)))
        if recipe.patience or recipe.tolerance:
            size = min(size, _ROWS_PAST_A_STOP * recipe.per_row)
        return (self.step // size + 1) * size

    def columns(self, steps: np.ndarray, scores: Mapping[str, Scores]) -> Columns:
        """Those that every history has. `scores` has, by split, a value for each row and run."""
        shape, recipe = (len(steps), len(self.states)), self.recipe
        times = recipe.time_columns(steps)
        columns = {name: np.repeat(time[:, None], shape[1], 1) for name, time in times.items()}
        for name in ["loss", *(name for name in scores["train"] if name != "loss")]:
            for split, found in scores.items():
                columns[f"{split}_{name}"] = found.get(name, found["loss"] * np.nan).reshape(shape)
        factors = np.ones(len(steps))
        if not recipe.schedule.is_constant:
            factors = np.array([recipe.rate_factor(step) for step in steps.tolist()])
        columns["lr"] = factors[:, None] * [state.settings["lr"] for state in self.states]
        return columns
