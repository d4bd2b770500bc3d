"""What a loss must state. The losses themselves are in losses.py.

A loss sees a whole stack at once. With one output, `z` is (K, N) and `y` is (N,) or (K, N). With C
outputs, `z` is (K, C, N) and `y` is one-hot, (C, N) or (K, C, N). K counts runs and N rows.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, ClassVar, Literal

from runner.parts.part import Part, Registry

if TYPE_CHECKING:
    from torch import Tensor

# From a model's outputs to predictions or logits: as they are, as exp(z), or from probabilities.
Link = Literal["identity", "exp", "logit"]


class Targets(Enum):
    NUMBERS = "numbers"
    COUNTS = "numbers of 0 or more"
    TWO_CLASSES = "two classes"
    CLASSES = "classes"
    EITHER = "numbers or classes"

    @property
    def are_classes(self) -> bool:
        return self in (Targets.TWO_CLASSES, Targets.CLASSES)


@dataclass(frozen=True, kw_only=True)
class LossChoice(Part, ABC):
    """An option of the `loss` group. Some know which loss they are only once they see the data."""

    reduction: Literal["mean", "sum"] = "mean"

    @property
    @abstractmethod
    def wanted(self) -> Targets: ...

    @property
    def ask_for_kind(self) -> str:
        """How the user says whether the target holds amounts or classes."""
        return "loss=mse for amounts or loss=cross_entropy for classes"

    @abstractmethod
    def for_target(self, classes: int | None) -> Loss:
        """The loss for a target with so many classes, or with None for numbers."""


@dataclass(frozen=True, kw_only=True)
class Loss(LossChoice):
    targets: ClassVar[Targets]
    # Scaling the target by s scales the loss by s ** power. None: the target must not be scaled.
    power: ClassVar[int | None]
    link: ClassVar[Link]
    smooth: ClassVar[bool]  # whether its slope shrinks to 0 near its minimum

    @abstractmethod
    def total(self, z: Tensor, y: Tensor) -> Tensor:
        """The sum over rows, (K,)."""

    @abstractmethod
    def best_constant(self, y: Tensor) -> Tensor:
        """The one output, () or (C, 1), that has the least loss on all of `y`."""

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        """d total / dz, over `gain`. May overwrite `z`. Autograd serves a loss with no formula."""
        import torch

        with torch.enable_grad():
            z = z.detach().requires_grad_()
            return torch.autograd.grad(self.total(z, y).sum(), z)[0]

    def least(self, y: Tensor) -> float:
        """The total for perfect answers, from which the loss's size is to be measured."""
        return 0.0

    def fitted(self, y: Tensor, shift: float, scale: float) -> Loss:
        """As it trains on `y`, the training targets after they were shifted and scaled."""
        return self

    def outputs(self, classes: int | None) -> int:
        """How many outputs a model needs. Two classes share one logit."""
        return classes if classes and self.targets is Targets.CLASSES else 1

    def for_target(self, classes: int | None) -> Loss:
        return self

    @property
    def wanted(self) -> Targets:
        return self.targets

    @property
    def takes_logits(self) -> bool:
        return self.targets.are_classes and self.link == "identity"

    @property
    def gain(self) -> float:
        """A constant that `slope` leaves out, since a matrix product applies it for free."""
        return 1.0

    @property
    def needs_autograd(self) -> bool:
        return type(self).slope is Loss.slope

    # What follows is known for some losses only. Without it, no optimum or stable rate is claimed.

    def hessian(self, x: Tensor, z: Tensor, y: Tensor) -> Tensor | None:
        """Of the total in a linear model's weights, at one run's outputs. `x` is (D, N)."""
        return None

    @property
    def max_curvature(self) -> float | None:
        """An upper bound on d slope / dz."""
        return None

    @property
    def quadratic(self) -> bool:
        """Whether the curvature is `max_curvature` everywhere."""
        return False

    @property
    def straight_slopes(self) -> tuple[float, float] | None:
        """The slopes below and above the target, where the loss is two straight lines."""
        return None

    @property
    def flattens(self) -> bool:
        """Whether a row's loss can keep falling for ever, so that there may be no optimum."""
        return False


LOSSES = Registry[LossChoice]("loss")
