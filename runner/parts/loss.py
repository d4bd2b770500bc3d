"""What a loss must state. The losses themselves are in losses.py and class_losses.py.

Called, a loss takes one run's outputs and the target, as torch's do. Its `total` and `slope` see a
whole stack at once. There, with one output, `z` is (K, N) and `y` is (N,) or (K, N). With C
outputs, `z` is (K, C, N) and `y` is one-hot, (C, N) or (K, C, N). K counts runs and N rows.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from runner.errors import UserError
from runner.parts.part import Part, Registry

if TYPE_CHECKING:
    import torch
    from torch import Tensor, nn

# From a model's outputs to predictions or logits: as they are, as exp(z), or from probabilities.
Link = Literal["identity", "exp", "logit"]


class Targets(Enum):
    NUMBERS = "numbers"
    COUNTS = "numbers of 0 or more"
    TWO_CLASSES = "two classes"
    CLASSES = "classes"
    SIGNS = "two classes, as -1 and 1"
    EITHER = "numbers or classes"
    UNKNOWN = "whatever the user's code takes"

    @property
    def are_classes(self) -> bool:
        return self in (Targets.TWO_CLASSES, Targets.SIGNS, Targets.CLASSES)


@dataclass(frozen=True, kw_only=True)
class LossChoice(Part, ABC):
    """An option of the `loss` group. Some know which loss they are only once they see the data."""

    reduction: Literal["mean", "sum"] = "mean"

    takes_model: ClassVar[bool] = False  # and the whole batch, instead of outputs and a target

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
    ignored: ClassVar[int] = -100  # the class id of targets that do not count
    # Whether it gets the target as that was given. Others get class ids or floats.
    takes_any_target: ClassVar[bool] = False
    gain: ClassVar[float] = 1.0  # left out of `slope`, since a matrix product applies it for free

    # Known for some losses only. Without these or `hessian`, no optimum or stable rate is claimed.
    max_curvature: ClassVar[float | None] = None  # an upper bound on d slope / dz
    quadratic: ClassVar[bool] = False  # whether the curvature is that everywhere
    # The slopes below and above the target, where the loss is two straight lines.
    straight_slopes: ClassVar[tuple[float, float] | None] = None
    flattens: ClassVar[bool] = False  # whether a row's loss can keep falling for ever

    def __call__(self, output: Tensor, target: Tensor) -> Tensor:
        """The mean or sum over all of the target's values."""
        output = output.float() if output.element_size() < 4 else output  # as autocast would
        total = self.total(output.reshape(1, -1), target.reshape(-1).to(output.dtype))[0]
        return total if self.reduction == "sum" else total / target.numel()

    def scores(self, module: nn.Module, batch: Any) -> dict[str, Tensor]:
        """The loss on a batch, and any other scores that come with it."""
        x, target = batch
        return {"loss": self(self.outputs_of(module, x, target), target)}

    def outputs_of(self, module: nn.Module, x: Any, target: Any) -> Any:
        return like_target(module(x), target)

    def for_batch(self, outputs: Sequence[Tensor], target: Tensor) -> Loss:
        """`outputs` are a real batch's, in each shape that a loss of the user's may expect."""
        return self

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

    def hessian(self, x: Tensor, z: Tensor, y: Tensor) -> Tensor | None:
        """Of the total in a linear model's weights, at one run's outputs. `x` is (D, N)."""
        return None

    def least(self, y: Tensor) -> float:
        """The total for perfect answers, from which the loss's size is to be measured."""
        return 0.0

    def fitted(self, y: Tensor, shift: float, scale: float) -> Loss:
        """As it trains on `y`, the training targets after they were shifted and scaled."""
        return self

    def stacked_target(self, y: Tensor, outputs: int, dtype: torch.dtype) -> Tensor:
        """From a target (N,) as torch takes it, to `y` as `total` does."""
        import torch

        return y if outputs == 1 else (y == torch.arange(outputs).to(y)[:, None]).to(dtype)

    def on(self, device: torch.device, dtype: torch.dtype | None) -> Loss:
        """With any tensors of its own moved there."""
        return self

    def for_stacks(self, z: Tensor, y: Tensor) -> Loss:
        """As `total` and `slope` work on these outputs of one run."""
        return self

    def with_outputs(self, count: int) -> Loss:
        """For a module that has an output for each of so many classes."""
        return self

    def with_class_axis(self, axis: int) -> Loss:
        if axis != 1:
            raise UserError(
                f"{self} takes outputs (rows, classes, ...), but the model's have their classes "
                "last. Transpose them, or use loss=cross_entropy."
            )
        return self

    def for_built_in(self, gives_logits: bool) -> Loss:
        """For a built-in model. `gives_logits`: it is one for classes."""
        return self

    def higher_is_better(self, key: str) -> bool:
        """Of one of its `scores`."""
        return False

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
    def needs_autograd(self) -> bool:
        return type(self).slope is Loss.slope


LOSSES = Registry[LossChoice]("loss")


def like_target(output: Any, target: Any) -> Any:
    """Outputs (N, 1) for a target (N,) would broadcast, so axes of length 1 follow the target's."""
    if not (hasattr(output, "squeeze") and hasattr(target, "squeeze")):
        return output
    if output.squeeze().shape == target.squeeze().shape:
        return output.reshape(target.shape)
    return output[None] if output.dim() == 1 and target.shape == (1,) else output
