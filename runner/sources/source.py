"""What training needs of a split's data."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor

from runner.sources.nested import Batch, mapped, tensors_in


def seed_of(seed: int, unit: str, number: int) -> int:
    """A seed of its own for each epoch or batch, so that none depends on those before it."""
    return zlib.crc32(f"{seed} {unit} {number}".encode())


def shuffled(rows: int, seed: int, epoch: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed_of(seed, "epoch", epoch))
    return torch.randperm(rows, generator=generator)


@dataclass(frozen=True)
class Batching:
    """How to cut rows into batches. A loader has its own way, and ignores this."""

    size: int
    shuffle: bool = True
    least: int = 1  # rows; a smaller last batch joins the one before it


class Source(ABC):
    rows: int | None  # None for a stream of unknown length
    in_memory = False  # if so, batches of any size and order cost next to nothing
    has_state = False  # whether reading it changes what the next reading gives

    @property
    def own_batch_size(self) -> int | None:
        """Of a source that cuts its batches itself."""
        return None

    @abstractmethod
    def batches_per_epoch(self, batching: Batching) -> int | None: ...

    @abstractmethod
    def training(self, seed: int, batching: Batching, start: int = 0) -> Iterator[Batch]:
        """Without end, from batch number `start`. Each depends only on the seed and its number."""

    @abstractmethod
    def in_order(self, size: int) -> Iterator[Batch]:
        """Every row once, to be scored. Always the same batches."""

    @abstractmethod
    def sample(self, rows: int) -> "Source":
        """About so many of its rows, always the same."""


class IndexedSource(Source):
    """Its rows can be taken in any order."""

    rows: int

    @abstractmethod
    def take(self, positions: Tensor | slice, seed: int) -> Batch:
        """`seed` fixes whatever reading those rows draws."""

    @abstractmethod
    def subset(self, positions: Tensor) -> "IndexedSource": ...

    def batches_per_epoch(self, batching: Batching) -> int:
        full, rest = divmod(self.rows, batching.size)
        return max(1, full + (rest >= batching.least))

    def training(self, seed: int, batching: Batching, start: int = 0) -> Iterator[Batch]:
        per_epoch, order = self.batches_per_epoch(batching), None
        for number in count(start):
            epoch, place = divmod(number, per_epoch)
            if batching.shuffle and per_epoch > 1 and (order is None or place == 0):
                order = shuffled(self.rows, seed, epoch)
            end = self.rows if place == per_epoch - 1 else (place + 1) * batching.size
            span = slice(place * batching.size, end)
            yield self.take(span if order is None else order[span], seed_of(seed, "batch", number))

    def in_order(self, size: int) -> Iterator[Batch]:
        for first in range(0, self.rows, size):
            yield self.take(slice(first, first + size), seed_of(0, "row", first))

    def sampled_positions(self, rows: int) -> Tensor:
        return shuffled(self.rows, 0, -1)[:rows]


@dataclass(frozen=True, eq=False)
class TensorSource(IndexedSource):
    tensors: Batch  # all the rows, as one batch
    in_memory = True

    @property
    def rows(self) -> int:  # type: ignore[override]
        return len(next(tensors_in(self.tensors)))

    def take(self, positions: Tensor | slice, seed: int = 0) -> Batch:
        return mapped(lambda tensor: tensor[positions], self.tensors)

    def subset(self, positions: Tensor) -> "TensorSource":
        return TensorSource(self.take(positions))

    def sample(self, rows: int) -> "TensorSource":
        return self if self.rows <= rows else self.subset(self.sampled_positions(rows))
