"""Takes the steps of a stack of small linear models, with the kernel of writer.py."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from runner.linear.kernel.function import compiled
from runner.linear.kernel.writer import LinearWriter
from runner.linear.problem import LinearProblem
from runner.stacking.stepper import Snapshots, StackedStepper
from runner.training.recipe import Recipe
from runner.training.state import State

_VECTOR_BYTES = 64


class CompiledStepper(StackedStepper):
    """Runs go through the kernel in B blocks of L lanes. A block's runs see the same rows."""

    problem: LinearProblem

    def __init__(self, problem: LinearProblem, recipe: Recipe, states: list[State]) -> None:
        super().__init__(problem, recipe, states)
        train, lanes = problem.train, _VECTOR_BYTES // self.theta.element_size()
        self.precision = str(problem.dtype).removeprefix("torch.")
        widths = tuple((name, values.shape[1]) for name, values in self.each.items())
        self.kernel = compiled(
            LinearWriter(
                problem.loss, self.optimizer, widths, problem.row_size, self.precision, lanes
            )
        )
        self.x = train.whole.x.contiguous() if recipe.full_batch else train.by_row
        self.y = (train.whole.y if recipe.full_batch else train.y).contiguous()
        self.per_epoch = train.batches_per_epoch(recipe.batching)
        self.shuffles = recipe.batching.shuffle and not recipe.full_batch

        blocks = self._blocks(lanes)
        self.seed_of_block = [states[block[0]].seed for block in blocks]
        runs = torch.tensor(blocks)  # (B, L)
        self.place = np.unique(runs.numpy(), return_index=True)[1]  # of each run, among B L lanes
        self.numbers = _in_lanes([self.theta, *self.slots.values()], runs)
        self.coefficients = _in_lanes([torch.cat(list(self.each.values()), dim=1)], runs)
        self._orders: tuple[int, list[Tensor]] = -1, []  # an epoch, and each block's rows in it

    def take(self, stop: int) -> Snapshots:
        if self.kernel is None:
            return super().take(stop)
        counts = np.arange(self.step + 1, stop + 1)
        ends_row = self.recipe.ends_row(counts)
        spans, factors = self._tables(counts, ends_row)
        blocks, _, size, lanes = self.numbers.shape
        taken = self.x.new_empty(blocks, ends_row.sum() + 1, size, lanes)
        arrays = zip(self.numbers, self.coefficients, taken, strict=True)
        addresses = [[array.data_ptr() for array in block] for block in arrays]
        rows = self.x.data_ptr(), self.y.data_ptr()
        tables = spans.ctypes.data, factors.ctypes.data
        for steps, orders in self._stretches(self.step, stop):
            for (state, each, snapshots), order in zip(addresses, orders, strict=True):
                arguments = state, each, *rows, order.data_ptr(), *tables, snapshots
                self.kernel.run(steps.start, steps.stop, *arguments)
        self.theta, *slots = self._by_run(self.numbers)
        self.slots = dict(zip(self.slots, slots, strict=True))
        return Snapshots(counts[ends_row], self._by_run(taken[:, :-1]), [])

    def _blocks(self, lanes: int) -> list[list[int]]:
        """The runs in each block. Lanes that are left over repeat a run."""
        by_order = defaultdict(list)
        for run, state in enumerate(self.states):
            by_order[state.seed if self.shuffles else 0].append(run)
        blocks = [
            runs[i : i + lanes] for runs in by_order.values() for i in range(0, len(runs), lanes)
        ]
        return [block + block[-1:] * (lanes - len(block)) for block in blocks]

    def _tables(self, counts: np.ndarray, ends_row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The kernel's `spans` and `factors`."""
        recipe, train = self.recipe, self.problem.train
        batch = (counts - 1) % self.per_epoch
        begin = batch * recipe.batching.size
        end = np.where(batch == self.per_epoch - 1, len(self.x), begin + recipe.batching.size)
        scale = np.full(len(counts), train.whole.scale)
        if train.averaged and not recipe.full_batch:
            scale = 1 / (end - begin)
        factor = np.ones(len(counts))
        if not recipe.schedule.is_constant:
            factor[:] = [recipe.rate_factor(count - 1) for count in counts.tolist()]
        spans = np.stack([begin, end, ends_row.cumsum() - ends_row], axis=1, dtype=np.int64)
        return spans, np.stack([scale, factor, counts], axis=1, dtype=self.precision)

    def _stretches(self, start: int, stop: int) -> Iterator[tuple[range, list[Tensor]]]:
        """Steps, counted from `start`, for which the rows keep their order; and each block's."""
        if not self.shuffles:
            yield range(0, stop - start), [torch.arange(len(self.x))] * len(self.seed_of_block)
            return
        per_epoch, seeds = self.per_epoch, list(dict.fromkeys(self.seed_of_block))
        for epoch in range(start // per_epoch, (stop - 1) // per_epoch + 1):
            if self._orders[0] != epoch:
                by_seed = dict(zip(seeds, self.problem.train.orders(seeds, epoch), strict=True))
                self._orders = epoch, [by_seed[seed] for seed in self.seed_of_block]
            first, last = max(start, epoch * per_epoch), min(stop, (epoch + 1) * per_epoch)
            yield range(first - start, last - start), self._orders[1]

    def _by_run(self, blocks: Tensor) -> Tensor:
        """(B, n, P, L) -> (n, K, P)"""
        return blocks.permute(1, 0, 3, 2).flatten(1, 2)[:, self.place]


def _in_lanes(tensors: list[Tensor], runs: Tensor) -> Tensor:
    """n of (K, P) -> (B, n, P, L)"""
    return torch.stack(tensors)[:, runs].permute(1, 0, 3, 2).contiguous()
