"""How one run stands when its training stops: its status, and the weights that it ends with."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from runner.analysis.result import Status
from runner.store.history import History
from runner.training.problem import Problem
from runner.training.recipe import Recipe
from runner.training.state import State, Stop
from runner.training.stopping import blown_up, ranking_cost


@dataclass
class Ending:
    problem: Problem
    recipe: Recipe
    state: State  # a stack of one
    history: History  # up to the run's stop

    @cached_property
    def unfinished(self) -> bool:
        return not self.state.stop and self.history["epoch"][-1] < self.recipe.train.epochs

    @cached_property
    def stop(self) -> Stop:
        """Why it ended early. A run that blew up in its very last row has diverged too."""
        if self.unfinished:
            return Stop.NOT_YET
        losses = self.history["train_loss"]
        bar = blown_up(losses[0], self.problem.baseline)
        growing = len(losses) > 1 and losses[-1] > max(bar, losses[-2])
        if growing or not np.isfinite(losses[-1]):
            return Stop.DIVERGED
        return Stop(int(self.state.stop))

    @property
    def status(self) -> Status:
        if self.stop == Stop.DIVERGED:
            return "diverged"
        return "interrupted" if self.unfinished else "finished"

    @property
    def kept_row(self) -> int:
        """The history row of the state's `kept` parameters."""
        epoch = self.state.best_epoch if self.recipe.train.patience else self.state.stop_epoch
        return int(self.history["epoch"].searchsorted(int(epoch)))

    @cached_property
    def row(self) -> int:
        """The history row that the run ends with."""
        last = len(self.history["epoch"]) - 1
        if not self.recipe.train.patience:
            return last
        # The last epoch may lie between regular rows, where nothing watched it.
        unwatched = self.history["epoch"][last] > int(self.state.stop_epoch)
        better = ranking_cost(self.problem, self.history)[last] < float(self.state.best_cost)
        return last if unwatched and better else self.kept_row

    @cached_property
    def theta(self) -> Tensor:
        """(P,), at that row."""
        theta = self.state.kept if self.row == self.kept_row else self.state.theta
        return theta[0].to(self.problem.train.x.device)
