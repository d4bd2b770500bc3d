"""A table's rows as the matrices that the built-in networks take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, repeat
from typing import NamedTuple

import torch
from torch import Tensor

from runner.sources.source import Batching, TensorSource, shuffled
from runner.tables.table import Array

_GATHERED_VALUES = 2**20  # of rows that are picked at once, for many steps


class Matrices(NamedTuple):
    """A batch."""

    x: Tensor  # (N, D + 1), or (K, N, D + 1)
    y: Tensor  # (N,) or one-hot (C, N); or either with K first
    scale: float  # the factor on its total loss: 1 for a sum, and 1 / rows for a mean


@dataclass(frozen=True, eq=False)
class MatrixSource(TensorSource):
    """Its `tensors` are those of a plain loop: a view of `x` without the ones, and the target."""

    x: Tensor
    y: Tensor
    truth: Array  # (N,): the targets in the data's own units, or positions among the classes
    averaged: bool  # whether a batch's loss is the mean over its rows
    whole: Matrices  # has the loss and gradient of all the rows, perhaps with fewer
    exact: Matrices | None = None  # where it has fewer: the same in float64, on the CPU

    @cached_property
    def by_row(self) -> Tensor:
        """`x` with each row's values side by side, so that picking rows is quick."""
        return self.x.contiguous()

    def sample(self, rows: int) -> "MatrixSource":
        """Its loss is scaled to stand for that of all the rows."""
        if self.rows <= rows:
            return self
        picked = self.sampled_positions(rows)
        x, y, truth = self.x[picked], self.y[..., picked], self.truth[picked.numpy()]
        whole = Matrices(x, y, self.whole.scale * self.rows / rows)
        return MatrixSource((x[:, :-1], self.tensors[1][picked]), x, y, truth, self.averaged, whole)

    def orders(self, seeds: Sequence[int], epoch: int) -> Tensor:
        """(seeds, N): the order in which each seed takes the rows."""
        orders = torch.stack([shuffled(self.rows, seed, epoch) for seed in seeds])
        return orders.to(self.x.device, non_blocking=True)

    def stacked(self, seeds: Sequence[int], batching: Batching, start: int) -> Iterator[Matrices]:
        """The batches of `training`, for runs of these seeds."""
        if self.batches_per_epoch(batching) == 1:
            return repeat(self.whole)
        return self._mini_batches(seeds, batching, start)

    def _mini_batches(
        self, seeds: Sequence[int], batching: Batching, start: int
    ) -> Iterator[Matrices]:
        """Rows are gathered for many steps at once, and then cut up."""
        distinct, size = list(dict.fromkeys(seeds)), batching.size
        of_run = [distinct.index(seed) for seed in seeds] if len(distinct) > 1 else 0
        per_epoch = self.batches_per_epoch(batching)
        sizes = [size] * (per_epoch - 1) + [self.rows - (per_epoch - 1) * size]
        at_once = max(
            1, _GATHERED_VALUES // (size * self.x.shape[1] * (len(seeds) if of_run else 1))
        )
        first_epoch, skipped = divmod(start, per_epoch)
        for epoch in count(first_epoch):
            orders = self.orders(distinct, epoch) if batching.shuffle else None
            for first in range(skipped if epoch == first_epoch else 0, per_epoch, at_once):
                own = sizes[first : first + at_once]
                span = slice(first * size, first * size + sum(own))
                x, y = self._rows(span if orders is None else orders[of_run, span])
                for inputs, targets, n in zip(x.split(own, -2), y.split(own, -1), own, strict=True):
                    yield Matrices(inputs, targets, 1 / n if self.averaged else 1.0)

    def _rows(self, rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        """`rows` is (n,) where all runs have one seed, and else (K, n)."""
        if isinstance(rows, slice):
            return self.x[rows], self.y[..., rows]
        x = self.by_row.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        y = self.y[..., rows]
        return x, y.transpose(0, 1) if y.dim() == 3 else y
