"""What the runs of a stack share: rows, a network, a loss, and the metrics that judge them."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from runner import usercode
from runner.data.scaling import Scaling
from runner.parts.loss import Loss
from runner.parts.metrics import Answers, Metric
from runner.parts.networks.network import Habits, Network
from runner.tables.table import Array

CACHE_VALUES = 2**17  # outputs that fit a core's cache while they are worked on
BLOCK_VALUES = 2**22  # that one forward pass may hold on the CPU, whatever the split's size
_GPU_BYTES_PER_VALUE = 256  # of its memory, for each value of a block or a stack's parameters
_SHARING_RUNS = 32  # enough to share the cost of reading rows that overflow the cache anyway


def shuffled(rows: int, seed: int, epoch: int) -> Tensor:
    generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} epoch {epoch}".encode()))
    return torch.randperm(rows, generator=generator)


def in_pieces(forward: Callable[[Tensor], Tensor], x: Tensor, rows: int) -> Tensor:
    """`forward` of so many rows at a time, joined along the last axis.

    Each piece is copied at once. Kept, they would pin the freed memory between them.
    """
    first = forward(x[:rows])
    if len(x) <= rows:
        return first
    z = first.new_empty(*first.shape[:-1], len(x))
    z[..., :rows] = first
    for start in range(rows, len(x), rows):
        z[..., start : start + rows] = forward(x[start : start + rows])
    return z


class Batch(NamedTuple):
    x: Tensor
    y: Tensor
    scale: float  # the factor on its total loss: 1 for a sum, and 1 / rows for a mean


@dataclass(frozen=True)
class Split:
    x: Tensor  # (N, ...)
    y: Tensor  # (N,), or one-hot (C, N)
    truth: Array  # (N,): the targets in the data's own units, or positions among the classes
    whole: Batch  # has the loss and gradient of all the rows, perhaps with fewer
    exact: Batch | None = None  # where it has fewer: the same in float64, on the CPU
    glimpse: "Split | None" = None  # a sample that may stand for it in a network's history

    @property
    def rows(self) -> int:
        return len(self.x)

    @cached_property
    def by_row(self) -> Tensor:
        """`x` with each row's values side by side, so that picking rows is quick."""
        return self.x.contiguous()

    def sample(self, rows: int) -> "Split":
        """Always the same rows. Its loss is scaled to stand for that of them all."""
        if self.rows <= rows:
            return self
        picked = shuffled(self.rows, 0, -1)[:rows]
        on_device = picked.to(self.x.device)
        x, y = self.x[on_device], self.y[..., on_device]
        whole = Batch(x, y, self.whole.scale * self.rows / rows)
        return Split(x, y, self.truth[picked.numpy()], whole)


class _LogitsOnGpu(Answers):
    """They are fetched only for a metric that needs them. Accuracy, in every history, does not."""

    def __init__(self, logits: Tensor, split: Split, classes: int) -> None:
        vars(self).update(y=split.truth, classes=classes)
        self.logits, self.targets = logits, split.y

    @cached_property
    def z(self) -> Array:
        return self.logits.cpu().numpy()

    @property
    def hits(self) -> np.ndarray:
        z, y = self.logits, self.targets
        right = (z > 0) == y if z.dim() == 2 else z.argmax(1) == y.argmax(0)
        return right.sum(-1).cpu().numpy()


@dataclass(frozen=True)
class Problem:
    splits: dict[str, Split]
    network: Network
    loss: Loss
    scaling: Scaling
    classes: int | None
    baseline: float  # the training loss of the best constant, in the data's own units
    habits: Habits
    metrics: tuple[Metric, ...]  # all that apply to the target
    rank_by: str
    spares_bias: bool = False  # whether weight decay leaves the biases alone

    @property
    def train(self) -> Split:
        return self.splits["train"]

    @property
    def unit(self) -> float:
        """Turns a loss as trained into the data's own units."""
        return self.scaling.y_scale ** (self.loss.power or 0)

    @property
    def runs_code(self) -> bool:
        return bool(self.network.code or self.loss.code)

    @property
    def precision(self) -> str:
        return str(self.train.y.dtype).removeprefix("torch.")

    @property
    def on_cpu(self) -> bool:
        return self.train.x.is_cpu

    @property
    def judged(self) -> tuple[str, int]:
        """The history column that ranks and stops runs, and the sign that makes lower better."""
        column = f"{'val' if 'val' in self.splits else 'train'}_{self.rank_by}"
        scales = [m.scale(self.classes) for m in self.metrics if m.name == self.rank_by]
        return column, -1 if any(scale and scale.higher_is_better for scale in scales) else 1

    @cached_property
    def logged_metrics(self) -> list[Metric]:
        return [m for m in self.metrics if m.every_row or m.name == self.rank_by]

    @cached_property
    def decayed(self) -> Tensor:
        """The factor on each parameter's weight decay, (P,), or (1,) if it is 1 for all."""
        if not self.spares_bias:
            return self.train.y.new_ones(1)
        factors = self.train.y.new_ones(self.network.size)
        for name, view in self.network.views(factors).items():
            view.fill_(not name.endswith("bias"))
        return factors

    def for_seed(self, seed: int) -> "Problem":
        """For a stack whose first run has this seed."""
        if not self.habits.one_seed:
            return self
        return replace(self, network=self.network.for_seed(seed))

    @property
    def block_values(self) -> int:
        """How many values one forward pass may hold."""
        if not self.train.x.is_cuda:
            return BLOCK_VALUES
        memory: int = torch.cuda.get_device_properties(self.train.x.device).total_memory
        return memory // _GPU_BYTES_PER_VALUE

    def runs_per_block(self, rows: int) -> int:
        """How many runs to compute at once on this many rows."""
        values = rows * self.network.width
        if not self.on_cpu:
            return max(1, self.block_values // values)
        return max(1, CACHE_VALUES // values, min(_SHARING_RUNS, BLOCK_VALUES // values))

    def outputs(self, theta: Tensor, x: Tensor) -> Iterator[Tensor]:
        """The network's outputs on all of `x`, for a block of runs at a time."""
        most = self.block_values
        sharing = min(len(theta), _SHARING_RUNS, most // (len(x) * self.network.outputs))
        runs = max(min(len(theta), self.runs_per_block(len(x))), sharing, 1)
        rows = max(1, most // (runs * self.network.width))
        for block in theta.split(runs):
            with self.repeatable(), torch.no_grad():
                z = in_pieces(partial(self.network.forward, block), x, rows)
            yield z

    def measure(self, theta: Tensor, split: Split, metrics: Sequence[Metric]) -> dict[str, Array]:
        """The loss and `metrics` of each row of `theta`."""
        x, y, scale = (split.x, split.y, split.whole.scale) if metrics else split.whole
        found = defaultdict(list)
        for z in self.outputs(theta, x):
            found["loss"].append(self.losses(z, y, scale))
            if metrics:
                answers = self.answers(z, split)
                with np.errstate(all="ignore"):  # diverged runs are full of infinities
                    for metric in metrics:
                        found[metric.name].append(metric.score(answers))
        return {name: np.concatenate(values, dtype=np.float64) for name, values in found.items()}

    def losses(self, z: Tensor, y: Tensor, scale: float) -> Array:
        """(K,), in the data's own units."""
        with self.repeatable(), torch.no_grad():
            return self.loss.total(z, y).double().cpu().numpy() * (scale * self.unit)

    def answers(self, z: Tensor, split: Split) -> Answers:
        if z.is_cuda and self.classes and self.scaling.link == "identity":
            return _LogitsOnGpu(z, split, self.classes)
        own = self.scaling.own_outputs(z.cpu().numpy(), per_class=z.dim() == 3)
        return Answers(own, split.truth, self.classes)

    @torch.no_grad()
    def constant_loss(self, batch: Batch) -> float:
        """Of the output that is best for all the training rows, in the data's own units."""
        with self.repeatable():
            guess = self.loss.best_constant(self.train.y).expand_as(batch.y)
            return float(self.loss.total(guess[None].clone(), batch.y)) * batch.scale * self.unit

    @cached_property
    def least_losses(self) -> dict[str, float]:
        """Of perfect answers on each split, in the data's own units."""
        return {
            name: self.loss.least(split.y) * split.whole.scale * self.unit
            for name, split in self.splits.items()
        }

    def repeatable(self) -> AbstractContextManager[None]:
        """Users' code may draw even when it is measured. Those draws are not the run's own."""
        return usercode.seeded(0) if self.habits.draws and self.runs_code else nullcontext()
