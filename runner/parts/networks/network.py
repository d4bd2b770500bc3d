"""A built-in model as a function of a stack's parameters.

`theta` is (K, P): a row of P numbers for each of K runs. `x` is (N, D + 1), or (K, N, D + 1) when
the runs see different rows. Its last input is always 1, so a layer's last weight is its bias.
"""

from abc import ABC, abstractmethod

from torch import Tensor

from runner.parts.loss import Loss


class Network(ABC):
    size: int  # P
    outputs: int
    width: int  # values computed for each row
    calls: int  # to torch in a step
    draws = False  # whether a gradient uses the global random generators

    @abstractmethod
    def forward(self, theta: Tensor, x: Tensor) -> Tensor:
        """In evaluation mode: (K, N) for one output, else (K, C, N)."""

    @abstractmethod
    def gradient(self, theta: Tensor, x: Tensor, y: Tensor, loss: Loss, scale: float) -> Tensor:
        """Of `scale` times the total loss in training mode, (K, P)."""

    @abstractmethod
    def views(self, theta: Tensor) -> dict[str, Tensor]:
        """The numbers (..., P), named and shaped as the model's torch module has them."""
