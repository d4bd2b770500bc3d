"""How one run stands when its training stops: its status, and the weights that it ends with."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from runner.analysis.result import Status
from runner.store.history import History
from runner.training.problem import Problem
from runner.training.recipe import Recipe
from runner.training.state import State, Stop, Weights
from runner.training.stopping import blown_up, ranking_cost


@dataclass
class Ending:
    problem: Problem
    recipe: Recipe
    state: State
    history: History  # up to the run's stop

    @cached_property
    def steps(self) -> np.ndarray:
        """Of each history row."""
        return self.recipe.steps_of(self.history)

    @property
    def unfinished(self) -> bool:
        return bool(not self.state.stop and self.steps[-1] < self.recipe.steps)

    @cached_property
    def stop(self) -> Stop:
        """Why it ended early. A run that blew up in its very last row has diverged too."""
        if self.unfinished:
            return Stop.NOT_YET
        losses = self.history["train_loss"]
        bar = blown_up(losses[0], self.problem.loss_scale)
        growing = len(losses) > 1 and losses[-1] > max(bar, losses[-2])
        return Stop.DIVERGED if growing or not np.isfinite(losses[-1]) else self.state.stop

    @property
    def status(self) -> Status:
        if self.stop == Stop.DIVERGED:
            return "diverged"
        return "interrupted" if self.unfinished else "finished"

    @cached_property
    def row(self) -> int:
        """The history row that the run ends with."""
        last, kept = len(self.steps) - 1, int(self.steps.searchsorted(self.state.kept_step))
        # The last step may lie between regular rows, where nothing watched it.
        if self.steps[last] <= self.state.watched_step:
            return kept
        better = ranking_cost(self.problem, self.history)[last] < self.state.best_cost
        return last if better or not self.recipe.patience else kept

    @property
    def weights(self) -> Weights:
        """At that row."""
        is_kept = self.steps[self.row] == self.state.kept_step
        return self.state.kept if is_kept else self.state.weights
