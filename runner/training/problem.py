"""What the runs of a stack share: rows, a network and a loss."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from runner.training.losses import Loss
from runner.training.networks import Network

Batch = tuple[Tensor, Tensor, float]  # inputs, targets, and the factor on their total loss

CACHE_VALUES = 131_072  # outputs that fit a core's cache while they are worked on


@dataclass(frozen=True)
class Split:
    x: Tensor  # (D + 1, N)
    y: Tensor  # (N,), or one-hot (C, N)
    whole: Batch  # has the loss and gradient of all the rows, perhaps with fewer

    @property
    def rows(self) -> int:
        return self.x.shape[1]

    @cached_property
    def by_row(self) -> Tensor:
        """(N, D + 1), the layout in which picking rows is quick."""
        return self.x.T.contiguous()


@dataclass(frozen=True)
class Problem:
    splits: dict[str, Split]
    network: Network
    loss: Loss
    averaged: bool  # whether a batch's loss is its mean, or else its sum
    classifies: bool
    unit: float  # turns a loss as trained into the data's own units
    baseline: float  # the training loss of a constant prediction, in the data's own units

    @property
    def train(self) -> Split:
        return self.splits["train"]

    @property
    def users_code(self) -> bool:
        return self.network.users_code or self.loss.users_code

    def value(self, theta: Tensor, batch: Batch) -> Tensor:
        x, y, scale = batch
        return self.loss.total(self.network.forward(theta, x), y) * scale

    def runs_per_block(self, rows: int) -> int:
        """How many runs to compute at once on this many rows.

        Few enough to stay in cache or, where one run overflows it anyway, enough to share the
        cost of reading the rows.
        """
        values = rows * self.network.width
        if self.train.x.device.type != "cpu":
            return max(1, 2**28 // values)
        return max(1, CACHE_VALUES // values, min(32, 2**22 // values))

    def measure(self, theta: Tensor, split: Split) -> tuple[Tensor, Tensor | None]:
        """Loss in the data's own units, and accuracy, for each row of `theta`."""
        x, y, scale = split.whole
        losses, hits = [], []
        for block in theta.split(self.runs_per_block(x.shape[1])):
            z = self.network.forward(block, x)
            losses.append(self.loss.total(z, y))
            if self.classifies:
                hits.append(_hits(z, y))
        loss = torch.cat(losses).double() * (scale * self.unit)
        return loss, torch.cat(hits).double() / split.rows if hits else None


def _hits(z: Tensor, y: Tensor) -> Tensor:
    if z.dim() == 3:
        return y.gather(0, z.max(-2).indices).sum(-1)
    return torch.mv(z.gt_(0), 2 * y - 1) + (1 - y).sum()  # right positives and right negatives
