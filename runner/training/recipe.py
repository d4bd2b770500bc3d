"""How the runs of a stack train, apart from the settings that each has for itself."""

import math
from dataclasses import dataclass

import numpy as np

from runner.config.schema import TrainConfig
from runner.parts.optimizers import Optimizer
from runner.parts.schedules import Schedule
from runner.training.problem import Problem, Split


@dataclass(frozen=True)
class Recipe:
    optimizer: Optimizer
    schedule: Schedule
    train: TrainConfig
    frames: frozenset[int] = frozenset()  # epochs whose parameters an animation needs

    def steps_per_epoch(self, problem: Problem) -> int:
        """A last batch that is too small to train on joins the one before it."""
        full, rest = divmod(problem.train.rows, self.batch_size(problem))
        return full + (rest >= problem.habits.least_rows)

    def batch_size(self, problem: Problem) -> int:
        return min(self.train.batch_size or problem.train.rows, problem.train.rows)

    def total_steps(self, problem: Problem) -> int:
        return self.train.epochs * self.steps_per_epoch(problem)

    def measured(self, problem: Problem) -> dict[str, Split]:
        """The rows that the history scores. Steps on mini-batches leave it noisy anyway."""
        if self.steps_per_epoch(problem) == 1:
            return problem.splits
        return {name: split.glimpse or split for name, split in problem.splits.items()}

    def ends_row(self, problem: Problem, counts: np.ndarray) -> np.ndarray:
        """Whether each of these steps, counted from 1, is followed by a history row."""
        per_row = self.steps_per_epoch(problem) * self.train.interval
        return (counts % per_row == 0) | (counts == self.total_steps(problem))

    def rate_factor(self, problem: Problem, step: int) -> float:
        return self.schedule.factor(step, self.total_steps(problem), self.steps_per_epoch(problem))

    def rise_epochs(self, problem: Problem) -> int:
        """Until the rate has stopped rising."""
        per_epoch = self.steps_per_epoch(problem)
        return math.ceil(self.schedule.rise_ends(self.total_steps(problem), per_epoch) / per_epoch)

    def draws(self, problem: Problem) -> bool:
        """Whether training may use the global random generators."""
        return problem.habits.draws or problem.runs_code or bool(self.optimizer.code)
