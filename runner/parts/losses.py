"""The built-in losses for amounts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from runner.keys import Positive, Share
from runner.parts.loss import LOSSES, Loss, Targets

if TYPE_CHECKING:
    from torch import Tensor

LEAST_GUESS = 1e-6  # of a class's share or a mean count, which keeps their logarithms finite


@LOSSES.add("mse")
@dataclass(frozen=True, kw_only=True)
class Squared(Loss):
    targets = Targets.NUMBERS
    power = 2
    link = "identity"
    smooth = quadratic = True
    gain = max_curvature = 2.0

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        return (z - y).square().sum(-1) * (self.gain / 2)

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        return z.sub_(y)

    def best_constant(self, y: Tensor) -> Tensor:
        return y.mean()

    def hessian(self, x: Tensor, z: Tensor, y: Tensor) -> Tensor:
        return self.gain * x @ x.T


@LOSSES.add("half_mse")
@dataclass(frozen=True, kw_only=True)
class HalfSquared(Squared):
    gain = max_curvature = 1.0


@LOSSES.add("l1")
@dataclass(frozen=True, kw_only=True)
class Absolute(Loss):
    targets = Targets.NUMBERS
    power = 1
    link = "identity"
    smooth = False
    straight_slopes = -1, 1

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        return (z - y).abs().sum(-1)

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        return z.sub_(y).sign_()

    def best_constant(self, y: Tensor) -> Tensor:
        return y.median()


@LOSSES.add("quantile")
@dataclass(frozen=True, kw_only=True)
class Quantile(Loss):
    """The pinball loss. Guessing too low costs `quantile` a unit, and too high the rest of 1."""

    quantile: Share = 0.5

    targets = Targets.NUMBERS
    power = 1
    link = "identity"
    smooth = False

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        error = y - z
        return (self.quantile * error).maximum((self.quantile - 1) * error).sum(-1)

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        return z.sub_(y).sign_().mul_(0.5).add_(0.5 - self.quantile)

    def best_constant(self, y: Tensor) -> Tensor:
        return y.kthvalue(int(self.quantile * len(y)) + 1).values

    @property
    def straight_slopes(self) -> tuple[float, float]:  # type: ignore[override]
        return -self.quantile, 1 - self.quantile


@LOSSES.add("huber")
@dataclass(frozen=True, kw_only=True)
class Huber(Loss):
    delta: Positive = 1.0

    targets = Targets.NUMBERS
    power = 2
    link = "identity"
    smooth = True

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        error = (z - y).abs()
        near = error.clamp(max=self.delta)
        return (near * (error - near / 2)).sum(-1)

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        return z.sub_(y).clamp_(-self.delta, self.delta)

    def fitted(self, y: Tensor, shift: float, scale: float) -> Loss:
        return replace(self, delta=self.delta / scale)

    def best_constant(self, y: Tensor) -> Tensor:
        """The mean of the rows, weighted down beyond delta, repeated until it settles."""
        guess = y.median()
        for _ in range(20):
            weights = self.delta / (y - guess).abs().clamp(min=self.delta)
            guess = (weights * y).sum() / weights.sum()
        return guess

    def hessian(self, x: Tensor, z: Tensor, y: Tensor) -> Tensor:
        error = (z - y).abs()
        trace = 1e-4 * self.delta / error  # it is flat beyond delta; a trace keeps steps finite
        return (x * trace.where(error > self.delta, 1)) @ x.T


@LOSSES.add("poisson")
@dataclass(frozen=True, kw_only=True)
class Poisson(Loss):
    """For counts. The output is the logarithm of the mean, as in `nn.PoissonNLLLoss`."""

    targets = Targets.COUNTS
    power = None
    link = "exp"
    smooth = True
    flattens = True  # where a count is 0

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        return (z.exp() - y * z).sum(-1)

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        return z.exp_().sub_(y)

    def best_constant(self, y: Tensor) -> Tensor:
        return y.mean().clamp(min=LEAST_GUESS).log()

    def least(self, y: Tensor) -> float:
        return float((y - y.xlogy(y)).double().sum())

    def hessian(self, x: Tensor, z: Tensor, y: Tensor) -> Tensor:
        return (x * z.exp()) @ x.T
