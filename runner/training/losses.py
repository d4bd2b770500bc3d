"""Losses of a stack's outputs, each beside its derivative.

With one output, `z` is (K, N) and `y` is (N,) or (K, N). With C outputs, `z` is (K, C, N) and `y`
is one-hot, (C, N) or (K, C, N). K counts runs and N rows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from runner.config.schema import LossConfig

ALL_ZERO = torch.zeros(())  # targets that are known to be 0, which saves subtracting them


class Loss:
    gain = 1.0  # a constant that `slope` leaves out, for the matrix product to apply
    power = 0  # scaling the target by s scales the loss by s ** power
    squared = False
    users_code = False
    max_curvature: float | None = None  # of the loss in z, where it bounds the stable rate

    @property
    def needs_autograd(self) -> bool:
        return type(self).slope is Loss.slope

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        """The sum over rows, (K,)."""
        raise NotImplementedError

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        """d total / dz / gain. May overwrite `z`. Autograd serves losses without a formula."""
        with torch.enable_grad():
            z = z.detach().requires_grad_()
            return torch.autograd.grad(self.total(z, y).sum(), z)[0]


class L1(Loss):
    power = 1

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        return (z - y).abs().sum(-1)

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        return z.sub_(y).sign_()


class Squared(Loss):
    power = 2
    squared = True

    def __init__(self, factor: float) -> None:
        self.gain = self.max_curvature = 2 * factor

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        return (z - y).square().sum(-1) * (self.gain / 2)

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        return z.sub_(y)


@dataclass
class Huber(Loss):
    delta: float
    power = 2

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        error = (z - y).abs()
        near = error.clamp(max=self.delta)
        return (near * (error - near / 2)).sum(-1)

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        return z.sub_(y).clamp_(-self.delta, self.delta)


class BinaryCrossEntropy(Loss):
    max_curvature = 1 / 4

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        return -functional.logsigmoid(z * (2 * y - 1)).sum(-1)

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        return z.sigmoid_() if y is ALL_ZERO else z.sigmoid_().sub_(y)


class CrossEntropy(Loss):
    max_curvature = 1 / 2

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        return -(z.log_softmax(-2) * y).sum((-2, -1))

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        return z.softmax(-2).sub_(y)


@dataclass
class OnProbabilities(Loss):
    """A regression loss after a logistic model's sigmoid or softmax."""

    inner: Loss

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        if z.dim() == 2:
            return self.inner.total(z.sigmoid(), y)
        return self.inner.total(z.softmax(-2), y).mean(-1)


# Each entry takes the config and the factor by which the target was shrunk for training.
LOSSES: dict[str, Callable[[LossConfig, float], Loss]] = {
    "l1": lambda config, y_scale: L1(),
    "mse": lambda config, y_scale: Squared(1),
    "half_mse": lambda config, y_scale: Squared(1 / 2),
    "huber": lambda config, y_scale: Huber(config.delta / y_scale),
    "bce": lambda config, y_scale: BinaryCrossEntropy(),
    "cross_entropy": lambda config, y_scale: CrossEntropy(),
}


def built_in_loss(config: LossConfig, y_scale: float, logistic: bool) -> Loss:
    """Under a logistic model, a regression loss is taken after the sigmoid or softmax."""
    loss = LOSSES[config.name](config, y_scale)
    return OnProbabilities(loss) if logistic and loss.power else loss
