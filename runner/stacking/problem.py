"""What a stacked stepper needs of a problem."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from runner.sources.source import Source
from runner.training.problem import Columns, Problem
from runner.training.recipe import Recipe
from runner.training.scoring import Scores
from runner.training.state import State, Weights


@dataclass(frozen=True, kw_only=True)
class StackedProblem(Problem, ABC):
    dtype: torch.dtype  # of theta
    draws: bool = False  # whether a step uses the global random generators
    one_seed: bool = False  # whether only runs of one seed can share a stack

    @property
    def fewest_runs(self) -> int:
        """For which it is quicker than the plain loop."""
        return 1

    @property
    @abstractmethod
    def row_size(self) -> int:
        """P. The trainable parameters come first, and then the buffers that training changes."""

    @abstractmethod
    def views(self, theta: Tensor) -> dict[str, Tensor]:
        """The numbers (..., P), by their names in the module."""

    @abstractmethod
    def batches(self, recipe: Recipe, states: Sequence[State]) -> Iterator[Any]:
        """For `gradient`, from the runs' next step on."""

    @abstractmethod
    def gradient(self, theta: Tensor, batch: Any) -> Tensor:
        """Of each run's loss in training mode, (K, trainable). It updates `theta`'s buffers."""

    @abstractmethod
    def scores(self, recipe: Recipe, theta: Tensor, source: Source) -> Scores:
        """The history's, for each row of `theta`."""

    @abstractmethod
    def runs_per_stack(self, recipe: Recipe) -> int:
        """The most that train well together."""

    def block_count(self, recipe: Recipe, runs: int) -> int:
        """A stack steps a block of its runs at a time, so that their values stay in the cache."""
        return 1

    def gradients(self, blocks: Sequence[Tensor], batch: Any) -> Iterator[Tensor]:
        """The `gradient` of each block of runs in turn."""
        return (self.gradient(theta, batch) for theta in blocks)

    def for_stack(self, seed: int) -> Self:
        """One that no other stack uses. Its first run has this seed."""
        return self

    def verify(self, theta: Tensor) -> None:
        """Raises `CannotStack` if the steps so far may not have been the plain loop's."""

    def completed_rows(
        self, rows: Columns, recipe: Recipe, states: list[State], theta: Tensor
    ) -> Columns:
        """As `completed`, for T rows at `theta` (T, K, P)."""
        return rows

    def packed(self, weights: Sequence[Weights], size: int | None = None) -> Tensor:
        """(K, P), or only its first `size` columns."""
        theta = torch.zeros(len(weights), self.row_size, dtype=self.dtype)
        for name, view in self.views(theta).items():
            if name in weights[0]:
                view.copy_(torch.stack([each[name].detach() for each in weights]))
        return theta[:, :size].to(self.objective.factory.device).contiguous()

    def unpacked(self, theta: Tensor) -> list[Weights]:
        """The inverse of `packed`, as copies. Of fewer columns, it gives the names within them."""
        runs, size = theta.shape
        padded = torch.nn.functional.pad(theta.cpu(), (0, self.row_size - size))
        weights: list[Weights] = [{} for _ in range(runs)]
        for name, view in self.views(padded).items():
            if view.storage_offset() < size:
                for own, values in zip(weights, view.unbind(), strict=True):
                    own[name] = values.clone()
        return weights
