"""The rows of each step. They depend only on a run's seed and the step, so nothing is stored."""

import math
import zlib
from collections.abc import Iterator, Sequence
from itertools import repeat

import torch
from torch import Tensor

from runner.config.schema import TrainConfig
from runner.training.losses import ALL_ZERO, BinaryCrossEntropy
from runner.training.networks import Linear
from runner.training.problem import CACHE_VALUES, Batch, Problem


def steps_per_epoch(rows: int, train: TrainConfig) -> int:
    return math.ceil(rows / (train.batch_size or rows))


def derived_seed(seed: int, purpose: str, count: int) -> int:
    return zlib.crc32(f"{seed} {purpose} {count}".encode())


def shuffled(rows: int, seed: int, epoch: int) -> Tensor:
    generator = torch.Generator().manual_seed(derived_seed(seed, "epoch", epoch))
    return torch.randperm(rows, generator=generator)


class Batches:
    def __init__(self, problem: Problem, train: TrainConfig, seeds: Sequence[int]) -> None:
        self.problem, self.split, self.shuffle = problem, problem.train, train.shuffle
        self.size = min(train.batch_size or self.split.rows, self.split.rows)
        self.per_epoch = steps_per_epoch(self.split.rows, train)
        position = {seed: i for i, seed in enumerate(dict.fromkeys(seeds))}
        self.seeds, self.seed_of_run = list(position), [position[seed] for seed in seeds]
        self._order = -1, torch.empty(0)

    def between(self, start: int, stop: int) -> Iterator[Batch]:
        if self.per_epoch == 1:
            return repeat(self._full_batch(), stop - start)
        return self._mini_batches(start, stop)

    def _full_batch(self) -> Batch:
        x, y, scale = self.split.whole
        linear, loss = isinstance(self.problem.network, Linear), self.problem.loss
        if linear and isinstance(loss, BinaryCrossEntropy) and x.numel() <= CACHE_VALUES:
            return x * (1 - 2 * y), ALL_ZERO, scale  # a row of class 1 is its negative of class 0
        return x, y, scale

    def _mini_batches(self, start: int, stop: int) -> Iterator[Batch]:
        averaged = self.problem.averaged
        while start < stop:
            epoch, first = divmod(start, self.per_epoch)
            count = min(stop - start, self.per_epoch - first)
            x, y = self._rows(epoch, slice(first * self.size, (first + count) * self.size))
            for part, target in zip(x.split(self.size, -1), y.split(self.size, -1), strict=True):
                yield part, target, 1 / target.shape[-1] if averaged else 1.0
            start += count

    def _rows(self, epoch: int, span: slice) -> tuple[Tensor, Tensor]:
        split = self.split
        if not self.shuffle:
            return split.x[:, span], split.y[..., span]
        if self._order[0] != epoch:
            orders = torch.stack([shuffled(split.rows, seed, epoch) for seed in self.seeds])
            self._order = epoch, orders
        rows = self._order[1][
            0 if len(self.seeds) == 1 else self.seed_of_run, span
        ]  # (n,) or (K, n)
        rows = rows.to(split.x.device, non_blocking=True)
        x = split.by_row.index_select(0, rows.flatten()).view(*rows.shape, -1)
        y = split.y[..., rows]
        return x.mT, y.transpose(0, 1) if y.dim() == 3 else y
