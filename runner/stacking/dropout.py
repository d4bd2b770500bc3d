"""Dropout's masks. The runs of a stack have one seed, so each mask is drawn once for them all."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import dropout

from runner import usercode
from runner.usercode import Draws

Order = tuple[int, ...]  # of a tensor's axes in memory, which is the order that a mask is drawn in


@dataclass
class Masks:
    """Those of one step. Its first block of runs draws them, and any later block finds them."""

    orders: Sequence[Order] = ()  # at each call of `dropout`, as the plain module has them
    is_reused: bool = False
    drawn: list[tuple[Tensor, Draws]] = field(default_factory=list)  # with the generators after it
    dropouts: int = 0
    taken: int = 0

    def again(self) -> "Masks":
        """For the next block."""
        return Masks(self.orders, self.is_reused, self.drawn)

    def for_dropout(self, x: Tensor, p: float) -> Tensor:
        self.dropouts += 1
        return self.next(x, p, self.orders[self.dropouts - 1])

    def next(self, x: Tensor, p: float, order: Order) -> Tensor:
        """Of 0 and 1 / (1 - p)."""
        self.taken += 1
        if self.taken <= len(self.drawn):
            mask, draws = self.drawn[self.taken - 1]
            usercode.set_draws(draws)
            return mask
        ones = torch.ones([x.shape[axis] for axis in order], dtype=x.dtype, device=x.device)
        mask = dropout(ones, p).movedim(tuple(range(x.dim())), order)
        if self.is_reused:
            self.drawn.append((mask, usercode.draws()))
        return mask
