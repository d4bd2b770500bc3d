"""The built-in losses for classes, and the one that goes by the target."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from runner.errors import UserError
from runner.keys import Fraction
from runner.parts.loss import LOSSES, Loss, LossChoice, Targets
from runner.parts.losses import LEAST_GUESS, Squared

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class _ClassLoss(Loss):
    label_smoothing: Fraction = 0.0
    class_weight: Literal["balanced"] | None = None
    weights: tuple[float, ...] = field(default=(), repr=False)  # of the classes, once fitted

    power = None
    link = "identity"
    smooth = True

    def fitted(self, y: Tensor, shift: float, scale: float) -> Loss:
        if self.class_weight is None:
            return self
        shares = y.mean(-1).tolist() if y.dim() == 2 else [1 - float(y.mean()), float(y.mean())]
        present = sum(share > 0 for share in shares)  # the others weigh 0, as in scikit-learn
        return replace(self, weights=tuple(1 / (present * s) if s else 0.0 for s in shares))

    @property
    def is_plain(self) -> bool:
        """Whether every row counts alike and aims at exactly 0 or 1, which saves work."""
        return not (self.weights or self.label_smoothing)

    @property
    def flattens(self) -> bool:  # type: ignore[override]
        return not self.label_smoothing


@LOSSES.add("bce")
@dataclass(frozen=True, kw_only=True)
class BinaryCrossEntropy(_ClassLoss):
    targets = Targets.TWO_CLASSES

    def __call__(self, output: Tensor, target: Tensor) -> Tensor:
        """Unlike `total`, this takes a target between 0 and 1 too."""
        from torch.nn.functional import binary_cross_entropy_with_logits as bce

        output = output.float() if output.element_size() < 4 else output  # as autocast would
        target = target.to(output.dtype).reshape(output.shape)
        weight = self._weight(target) if self.weights else None
        return bce(output, self._aim(target), weight, reduction=self.reduction)

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        from torch.nn.functional import logsigmoid

        if self.is_plain:
            return -logsigmoid(z * (2 * y - 1)).sum(-1)
        aim = self._aim(y)
        return -((aim * logsigmoid(z) + (1 - aim) * logsigmoid(-z)) * self._weight(y)).sum(-1)

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        if self.is_plain:
            return z.sigmoid_().sub_(y)
        return z.sigmoid_().sub_(self._aim(y)).mul_(self._weight(y))

    def best_constant(self, y: Tensor) -> Tensor:
        weight = self._weight(y)
        return ((self._aim(y) * weight).sum() / weight.sum()).logit(LEAST_GUESS)

    def hessian(self, x: Tensor, z: Tensor, y: Tensor) -> Tensor:
        return (x * (z.sigmoid() * (-z).sigmoid() * self._weight(y))) @ x.T

    @property
    def max_curvature(self) -> float:  # type: ignore[override]
        return max(self.weights, default=1) / 4

    def _aim(self, y: Tensor) -> Tensor:
        return y * (1 - self.label_smoothing) + self.label_smoothing / 2

    def _weight(self, y: Tensor) -> Tensor:
        negative, positive = self.weights or (1, 1)
        return negative + (positive - negative) * y


@LOSSES.add("cross_entropy")
@dataclass(frozen=True, kw_only=True)
class CrossEntropy(_ClassLoss):
    class_axis: int = field(default=1, repr=False)  # of a batch's outputs

    targets = Targets.CLASSES

    def __call__(self, output: Tensor, target: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        if self.class_axis != 1:
            output, target = output.flatten(0, -2), target.flatten()
        weight = output.new_tensor(self.weights) if self.weights else None
        target = target if target.shape == output.shape else target.long()
        options = {"reduction": self.reduction, "label_smoothing": self.label_smoothing}
        return cross_entropy(output, target, weight, **options)  # type: ignore[arg-type]

    def with_class_axis(self, axis: int) -> Loss:
        return replace(self, class_axis=axis)

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        return -(z.log_softmax(-2) * self._aim(y)).sum((-2, -1))

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        if self.is_plain:
            return z.softmax(-2).sub_(y)
        aim = self._aim(y)
        return z.softmax(-2).mul_(aim.sum(-2, keepdim=True)).sub_(aim)

    def best_constant(self, y: Tensor) -> Tensor:
        return self._aim(y).mean(-1, keepdim=True).clamp(min=LEAST_GUESS).log()

    def hessian(self, x: Tensor, z: Tensor, y: Tensor) -> Tensor:
        import torch

        x = x * self._aim(y).sum(0).sqrt()
        by_class = z.softmax(0)[:, None] * x  # (C, D, N)
        flat = by_class.flatten(0, 1)
        return torch.block_diag(*(by_class @ x.T)) - flat @ flat.T

    @property
    def max_curvature(self) -> float:  # type: ignore[override]
        return max(self.weights, default=1) / 2

    def _aim(self, y: Tensor) -> Tensor:
        """How much each class's log-probability counts in each row."""
        if self.is_plain:
            return y
        aim = y * (1 - self.label_smoothing) + self.label_smoothing / y.shape[-2]
        if not self.weights:
            return aim
        weights = y.new_tensor(self.weights)[:, None]
        if self.reduction == "sum":
            return aim * weights
        # torch's mean divides by the rows' weights, not by their number.
        mean_weight = (y * weights).sum(-2, keepdim=True).mean(-1, keepdim=True)
        return aim * weights / mean_weight.where(mean_weight > 0, 1)


@LOSSES.add("auto")
@dataclass(frozen=True, kw_only=True)
class AutoLoss(LossChoice):
    label_smoothing: Fraction = 0.0
    class_weight: Literal["balanced"] | None = None

    @property
    def wanted(self) -> Targets:
        return Targets.EITHER

    def for_target(self, classes: int | None) -> Loss:
        if classes is None:
            if self.label_smoothing or self.class_weight:
                key = "label_smoothing" if self.label_smoothing else "class_weight"
                raise UserError(
                    f"loss.{key} needs classes, but the target holds numbers. "
                    "Remove it, or add loss=cross_entropy."
                )
            return Squared(name="mse", reduction=self.reduction)
        name = "bce" if classes == 2 else "cross_entropy"
        return LOSSES.build(vars(self) | {"name": name}).for_target(classes)


@dataclass(frozen=True, kw_only=True)
class OnProbabilities(Loss):
    """A built-in loss that takes no logits, after a logistic model's sigmoid or softmax."""

    inner: Loss

    targets = Targets.CLASSES
    power = None
    link = "identity"

    def __call__(self, output: Tensor, target: Tensor) -> Tensor:
        if output.shape == target.shape:
            return self.inner(output.sigmoid(), target)
        y = self.stacked_target(target, output.shape[1], output.dtype)
        return self.total(output.T[None], y)[0] / (1 if self.reduction == "sum" else len(target))

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        if z.dim() == 2:
            return self.inner.total(z.sigmoid(), y)
        totals = self.inner.total(z.softmax(-2), y)
        return totals.mean(-1) if totals.dim() == 2 else totals  # a loss of numbers gives (K, C)

    def best_constant(self, y: Tensor) -> Tensor:
        shares = y.mean(-1, keepdim=True)
        return shares.clamp(min=LEAST_GUESS).log() if y.dim() == 2 else shares[0].logit(LEAST_GUESS)

    def fitted(self, y: Tensor, shift: float, scale: float) -> Loss:
        return replace(self, inner=self.inner.fitted(y, shift, scale))

    def outputs(self, classes: int | None) -> int:
        return classes if classes and classes > 2 else self.inner.outputs(classes)

    def __str__(self) -> str:
        return str(self.inner)

    @property
    def smooth(self) -> bool:  # type: ignore[override]
        return self.inner.smooth
