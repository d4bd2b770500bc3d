"""What training needs of a model.

`theta` is (K, P): a row of P numbers for each of K runs. `x` is (N, ...), or (K, N, ...) when the
runs see different rows.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from runner import usercode
from runner.parts.loss import Loss


@dataclass(frozen=True)
class Habits:
    """What a model and its loss do in training, which decides the company that a run can keep."""

    draws: bool = False  # whether they use the global random generators
    one_seed: bool = False  # whether only runs of one seed can share a stack
    alone_because: str | None = None  # why no runs can
    least_rows: int = 1  # in a batch


class Network(ABC):
    size: int  # P
    trainable: int  # the first so many of the P
    outputs: int
    width: int  # values computed for each row, a measure of memory
    products: int  # multiplications for each row, a measure of time
    calls: int  # to torch in a forward pass, each of which has a fixed cost
    sample: Tensor  # a few rows of inputs
    dtype: torch.dtype  # of theta
    linear = False
    reads_ids = False  # whether it makes whole numbers of its inputs
    code: str | None = None  # the name of the user's module

    @abstractmethod
    def start(self) -> Tensor:
        """(P,), drawn from the global generators just as torch's own layers would draw it."""

    @abstractmethod
    def forward(self, theta: Tensor, x: Tensor) -> Tensor:
        """In evaluation mode: (K, N) for one output, else (K, C, N)."""

    @abstractmethod
    def gradient(self, theta: Tensor, x: Tensor, y: Tensor, loss: Loss, scale: float) -> Tensor:
        """Of `scale` times the total loss in training mode, (K, trainable)."""

    @abstractmethod
    def new_module(self) -> nn.Module:
        """The same model as a torch module, drawn from the global generators."""

    @abstractmethod
    def views(self, theta: Tensor) -> dict[str, Tensor]:
        """One run's numbers (P,), named and shaped as that module has them."""

    @abstractmethod
    def read(self, module: nn.Module) -> Tensor:
        """A module's numbers, (P,)."""

    def write(self, theta: Tensor, module: nn.Module) -> None:
        """The inverse of `read`."""
        module.load_state_dict(self.views(theta))

    def call(self, module: nn.Module, x: Tensor) -> Tensor:
        """One run's outputs from its module, (N,) or (C, N)."""
        z: Tensor = module(x[:, :-1])
        return z.T.squeeze(0)

    def state_dict(self, theta: Tensor) -> dict[str, Tensor]:
        """What the module's `load_state_dict` takes, on the CPU."""
        return {name: view.cpu().clone() for name, view in self.views(theta).items()}

    def extras(self, theta: Tensor) -> dict[str, Tensor]:
        """The numbers that a `state_dict` leaves out."""
        return {}

    def rehearse(self, loss: Loss, x: Tensor, y: Tensor) -> Habits:
        """Take a gradient on a few rows, and see what happens."""
        with usercode.seeded(0), torch.no_grad():
            theta = self.start().to(self.sample)[None]
            before = usercode.draws()
            self.gradient(theta, x, y, loss, 1.0)
            draws = usercode.has_drawn_since(before)
        return Habits(draws, one_seed=draws)

    def for_seed(self, seed: int) -> "Network":
        """As runs of this seed need it."""
        return self

    def output_range(self) -> tuple[float, float]:
        """The outputs that it can give, whatever its parameters."""
        return -math.inf, math.inf
