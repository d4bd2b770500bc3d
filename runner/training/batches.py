"""The rows of each step. They depend only on a run's seed and the step, so nothing is stored."""

from collections.abc import Iterator, Sequence
from itertools import repeat

import torch
from torch import Tensor

from runner.training.problem import Batch, Problem, shuffled
from runner.training.recipe import Recipe


class Batches:
    def __init__(self, problem: Problem, recipe: Recipe, seeds: Sequence[int]) -> None:
        self.split, self.shuffle = problem.train, recipe.train.shuffle
        self.averaged = problem.loss.reduction == "mean"
        self.size, self.per_epoch = recipe.batch_size(problem), recipe.steps_per_epoch(problem)
        position = {seed: i for i, seed in enumerate(dict.fromkeys(seeds))}
        self.seeds, self.seed_of_run = list(position), [position[seed] for seed in seeds]
        self._epoch, self._orders = -1, torch.empty(0)

    def between(self, start: int, stop: int) -> Iterator[Batch]:
        if self.per_epoch == 1:
            return repeat(self.split.whole, stop - start)
        return self._mini_batches(start, stop)

    def orders(self, epoch: int) -> Tensor:
        """(seeds, N): the order in which each seed takes the rows."""
        if self._epoch != epoch:
            orders = torch.stack([shuffled(self.split.rows, seed, epoch) for seed in self.seeds])
            self._epoch, self._orders = epoch, orders.to(self.split.x.device, non_blocking=True)
        return self._orders

    def _mini_batches(self, start: int, stop: int) -> Iterator[Batch]:
        """Rows are gathered for many steps at once, and then cut up."""
        while start < stop:
            epoch, first = divmod(start, self.per_epoch)
            sizes = [self.size] * min(stop - start, self.per_epoch - first)
            if first + len(sizes) == self.per_epoch:  # the last batch takes what is left
                sizes[-1] = self.split.rows - (self.per_epoch - 1) * self.size
            x, y = self._rows(epoch, slice(first * self.size, first * self.size + sum(sizes)))
            row_axis = x.dim() - self.split.x.dim()
            pieces = zip(x.split(sizes, row_axis), y.split(sizes, -1), sizes, strict=True)
            for inputs, targets, rows in pieces:
                yield Batch(inputs, targets, 1 / rows if self.averaged else 1.0)
            start += len(sizes)

    def _rows(self, epoch: int, span: slice) -> tuple[Tensor, Tensor]:
        split = self.split
        if not self.shuffle:
            return split.x[span], split.y[..., span]
        # (n,) where all runs have one seed, and else (K, n).
        rows = self.orders(epoch)[0 if len(self.seeds) == 1 else self.seed_of_run, span]
        x = split.by_row.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        y = split.y[..., rows]
        return x, y.transpose(0, 1) if y.dim() == 3 else y
