"""Takes the steps of a stack of small linear models, with the kernel of linear.py."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from runner.training import cost
from runner.training.batches import Batches
from runner.training.kernels.function import Kernel, compiled
from runner.training.kernels.linear import LinearWriter
from runner.training.problem import Problem
from runner.training.recipe import Recipe
from runner.training.state import State
from runner.training.steps import (
    Snapshot,
    coefficients,
    slots_like,
    with_largest_settings,
    with_needed_terms,
)


def linear_kernel(problem: Problem, recipe: Recipe, state: State) -> Kernel | None:
    optimizer = with_needed_terms(with_largest_settings(recipe.optimizer, state))
    each = coefficients(optimizer, state, state.theta, problem.decayed)
    widths = tuple((name, values.shape[1]) for name, values in each.items())
    size, lanes = problem.network.size, cost.kernel_lanes(problem)
    return compiled(LinearWriter(problem.loss, optimizer, widths, size, problem.precision, lanes))


class LinearSteps:
    """Runs go through the kernel in B blocks of L lanes. A block's runs see the same rows."""

    def __init__(self, problem: Problem, recipe: Recipe, state: State, kernel: Kernel) -> None:
        self.problem, self.recipe, self.state, self.kernel = problem, recipe, state, kernel
        self.batches = Batches(problem, recipe, state.seed.tolist())
        full_batch = self.batches.per_epoch == 1
        self.shuffles = self.batches.shuffle and not full_batch
        x, y, _ = problem.train.whole
        self.x = x.contiguous() if full_batch else problem.train.by_row
        self.y = y.contiguous() if full_batch else problem.train.y.contiguous()

        blocks = self._blocks(cost.kernel_lanes(problem))
        self.seed_of_block = [self.batches.seed_of_run[block[0]] for block in blocks]
        runs = torch.tensor(blocks)  # (B, L)
        self.place = np.unique(runs.numpy(), return_index=True)[1]  # of each run, among B L lanes
        slots = slots_like(state.theta, recipe.optimizer, state)
        each = coefficients(recipe.optimizer, state, state.theta, problem.decayed)
        self.numbers = _in_lanes([state.theta, *slots.values()], runs)
        self.each = _in_lanes([torch.cat(list(each.values()), dim=1)], runs)

    def take(self, stop: int) -> list[Snapshot]:
        """Up to step `stop`."""
        start, per_epoch = self.state.step, self.batches.per_epoch
        counts = np.arange(start + 1, stop + 1)
        ends_row = self.recipe.ends_row(self.problem, counts)
        spans, factors = self._tables(counts, ends_row)
        blocks, _, size, lanes = self.numbers.shape
        taken = self.x.new_empty(blocks, ends_row.sum() + 1, size, lanes)
        arrays = zip(self.numbers, self.each, taken, strict=True)
        addresses = [[array.data_ptr() for array in block] for block in arrays]
        rows = self.x.data_ptr(), self.y.data_ptr()
        tables = spans.ctypes.data, factors.ctypes.data
        for steps, orders in self._stretches(start, stop):
            for (state, each, snapshots), order in zip(addresses, orders, strict=True):
                arguments = state, each, *rows, order.data_ptr(), *tables, snapshots
                self.kernel.run(steps.start, steps.stop, *arguments)
        self.state.step = stop
        epochs = (counts[ends_row] // per_epoch).tolist()
        thetas = self._by_run(taken[:, :-1])
        return [Snapshot(epoch, theta, None) for epoch, theta in zip(epochs, thetas, strict=True)]

    def save(self) -> None:
        self.state.theta, *slots = self._by_run(self.numbers)
        self.state.slots = dict(zip(self.recipe.optimizer.slots, slots, strict=True))

    def _blocks(self, lanes: int) -> list[list[int]]:
        """The runs in each block. Lanes that are left over repeat a run."""
        by_order = defaultdict(list)
        for run, seed in enumerate(self.batches.seed_of_run):
            by_order[seed if self.shuffles else 0].append(run)
        blocks = [
            runs[i : i + lanes] for runs in by_order.values() for i in range(0, len(runs), lanes)
        ]
        return [block + block[-1:] * (lanes - len(block)) for block in blocks]

    def _tables(self, counts: np.ndarray, ends_row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The kernel's `spans` and `factors`."""
        batches, schedule = self.batches, self.recipe.schedule
        batch = (counts - 1) % batches.per_epoch
        begin = batch * batches.size
        end = np.where(batch == batches.per_epoch - 1, len(self.x), begin + batches.size)
        scale = np.full(len(counts), self.problem.train.whole.scale)
        if batches.averaged and batches.per_epoch > 1:
            scale = 1 / (end - begin)
        factor = np.ones(len(counts))
        if not schedule.is_constant:
            total = self.recipe.total_steps(self.problem)
            factor[:] = [schedule.factor(n - 1, total, batches.per_epoch) for n in counts.tolist()]
        spans = np.stack([begin, end, ends_row.cumsum() - ends_row], axis=1, dtype=np.int64)
        return spans, np.stack([scale, factor, counts], axis=1, dtype=self.problem.precision)

    def _stretches(self, start: int, stop: int) -> Iterator[tuple[range, list[Tensor]]]:
        """Steps, counted from `start`, for which the rows keep their order; and each block's."""
        if not self.shuffles:
            yield range(0, stop - start), [torch.arange(len(self.x))] * len(self.seed_of_block)
            return
        per_epoch = self.batches.per_epoch
        for epoch in range(start // per_epoch, (stop - 1) // per_epoch + 1):
            first, last = max(start, epoch * per_epoch), min(stop, (epoch + 1) * per_epoch)
            orders = self.batches.orders(epoch)
            yield range(first - start, last - start), [orders[seed] for seed in self.seed_of_block]

    def _by_run(self, blocks: Tensor) -> Tensor:
        """(B, n, P, L) -> (n, K, P)"""
        return blocks.permute(1, 0, 3, 2).flatten(1, 2)[:, self.place]


def _in_lanes(tensors: list[Tensor], runs: Tensor) -> Tensor:
    """n of (K, P) -> (B, n, P, L)"""
    return torch.stack(tensors)[:, runs].permute(1, 0, 3, 2).contiguous()
