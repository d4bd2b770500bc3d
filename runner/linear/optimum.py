"""The exact minimum of a linear model's training loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.parts.loss import Loss
from runner.stacking.matrix import Matrices
from runner.tables.table import Array

_NEWTON_WORK = 2e9  # rows times parameters squared: about a second for ten steps
_LP_CELLS = 200_000  # about a second
_QP_STEPS = 3000  # about a second
_QP_GAP = 1e-4  # relative, between the bounds on the optimum from above and below
_QP_ROUNDS = 3  # for a bias that does not decay; each leaves about 1% of its error
_HESSIAN_ROWS = 2**14  # whose weighted copy stays in the cache
_NEWTON_STEPS = 200  # a well-posed problem takes under twenty
_ROUNDING = 1e-13  # a gain, relative to the starting loss, that is only rounding
_FLAT = 1e-14  # a direction this much flatter than the steepest is left alone
_UNBOUNDED_MOVE = 0.1  # how far a last, gainless step must still move an output to show no end


@dataclass(frozen=True)
class Solution:
    """In trained units. Without `theta`, `reason` says why there is none."""

    theta: Array | None = None  # (C, D + 1)
    objective: float = np.nan  # loss plus penalty; for separable classes, its limit
    loss: float = np.nan
    unique: bool = False
    separable: bool = False
    curvature: float = np.nan  # the least at the optimum, outside flat directions
    reason: str = ""


TOO_LARGE = Solution(reason="The data is too large to solve cheaply, so the optimum was skipped.")


def solve(batch: Matrices, basis: Tensor, loss: Loss, decay: float, spares_bias: bool) -> Solution:
    """`batch` is in float64. `basis` (D + 1, rank) makes its inputs orthonormal.

    The columns of `basis` are orthogonal in the parameters that decay.
    """
    x, y, _ = batch
    penalty = decay * (basis[:-1] if spares_bias else basis).square().sum(0)  # along each column
    if loss.straight_slopes:
        if x.numel() > _LP_CELLS:
            return TOO_LARGE
        if decay:
            return _by_quadratic_program(batch, basis, loss, loss.straight_slopes, penalty)
        return _by_linear_program(batch, basis, loss, loss.straight_slopes)
    if loss.hessian(x[:1].T, y[..., :1], y[..., :1]) is None:
        return Solution()
    outputs = len(y) if y.dim() == 2 else 1
    if not loss.quadratic and len(x) * (outputs * x.shape[1]) ** 2 > _NEWTON_WORK:
        return TOO_LARGE
    return _Newton(batch, basis, loss, penalty, outputs).solve()


def _by_linear_program(
    batch: Matrices, basis: Tensor, loss: Loss, slopes: tuple[float, float]
) -> Solution:
    """The dual: max y.u with X u = 0 and -u between the slopes. Its multipliers are the weights."""
    from scipy.optimize import linprog

    x, y, scale = batch
    size = float(y.abs().max()) or 1.0
    inputs, bounds = (x @ basis).T.numpy(), (-slopes[1], -slopes[0])
    dual = linprog(-y.numpy() / size, A_eq=inputs, b_eq=np.zeros(len(inputs)), bounds=bounds)
    if not dual.success:
        return Solution(reason="The linear program for the optimum did not finish.")
    theta = basis @ torch.from_numpy(-dual.eqlin.marginals * size)
    fits_exactly = (x @ theta - y).abs().max() <= _ROUNDING * size
    least = 0.0 if fits_exactly else float(loss.total((x @ theta)[None], y)) * scale
    return Solution(theta[None].numpy(), least, least)


def _by_quadratic_program(
    batch: Matrices, basis: Tensor, loss: Loss, slopes: tuple[float, float], penalty: Tensor
) -> Solution:
    """The dual: each row's slope g lies between the two, and u = centre - scale X'g / pull.

    It needs a pull on every direction. A free bias gets a weak one, towards its last value.
    """
    from scipy.optimize import Bounds, minimize

    x, y, scale = (batch.x @ basis).numpy(), batch.y.numpy(), batch.scale
    free = (penalty == 0).numpy()
    pull = np.where(free, 0.01 * scale / (y.std() or 1), penalty.numpy())
    u, g = np.median(y) * x.sum(0), np.zeros(len(y))

    def dual(g: Array, aim: Array) -> tuple[float, Array]:
        z = x @ (g @ x * (-scale / pull))
        return g @ (aim - z / 2), aim - z

    options = {"maxiter": _QP_STEPS, "ftol": 0, "gtol": 0}
    for _ in range(_QP_ROUNDS if free.any() else 1):
        centre = u * free
        found = minimize(dual, g, y - x @ centre, jac=True, bounds=Bounds(*slopes), options=options)
        g, u = found.x, centre - found.x @ x * (scale / pull)
    least = float(loss.total(torch.from_numpy(x @ u)[None], batch.y)) * scale
    objective = least + penalty.numpy() @ u**2 / 2
    if abs(objective + found.fun * scale) > _QP_GAP * objective:
        return Solution(reason="The quadratic program for the optimum did not finish.")
    return Solution((basis.numpy() @ u)[None], objective, least)


class _Newton:
    """Damped Newton steps in orthonormal coordinates `u`. A squared loss needs only the first."""

    def __init__(
        self, batch: Matrices, basis: Tensor, loss: Loss, penalty: Tensor, outputs: int
    ) -> None:
        self.basis, self.loss, self.outputs = basis, loss, outputs
        self.x, self.y, self.scale = basis.T @ batch.x.T, batch.y, batch.scale
        self.penalty, self.decays = penalty.repeat(outputs), bool(penalty.any())
        self.may_be_unbounded = loss.flattens and not self.decays

    def solve(self) -> Solution:
        u = self._start()
        value = self._objective(u)
        of_exact_fit = _ROUNDING * float(self.y.square().sum()) * self.scale
        negligible = _ROUNDING * (abs(value) + of_exact_fit)
        for _ in range(_NEWTON_STEPS):
            if self.may_be_unbounded and self._separates(u):
                return Solution(objective=0.0, separable=True)
            gradient, hessian = self._derivatives(u)
            step = _solved(hessian, gradient)
            if float(gradient @ step) <= negligible or self.loss.quadratic:
                break
            while not self._objective(u - step) <= value:
                step = step / 2
            lower = self._objective(u - step)
            if lower == value:
                break
            u, value = u - step, lower
        else:
            return Solution(reason="Newton's method did not settle, so the optimum is unknown.")
        if self.may_be_unbounded and self._spread(step) > _UNBOUNDED_MOVE:
            if self.loss.targets.are_classes:
                return Solution(objective=value, separable=True)
            return Solution(objective=value, reason="Some weights would grow without end.")
        if self._objective(u - step) <= value + negligible:
            u = u - step
        return self._solution(u, hessian)

    def _start(self) -> Tensor:
        """Least squares where the outputs aim at the targets, and else the best constant."""
        aim = self.y if self.loss.power else self.loss.best_constant(self.y).expand_as(self.y)
        return (aim.reshape(self.outputs, -1) @ self.x.T).flatten()

    def _z(self, u: Tensor) -> Tensor:
        return (u.view(1, self.outputs, -1) @ self.x).squeeze(1)

    def _objective(self, u: Tensor) -> float:
        loss = self.loss.total(self._z(u), self.y) * self.scale
        return float(loss + self.penalty @ u.square() / 2)

    def _derivatives(self, u: Tensor) -> tuple[Tensor, Tensor]:
        z = self._z(u)
        hessian = self._hessian(z[0])
        slope = self.loss.slope(z, self.y).view(self.outputs, -1) * (self.scale * self.loss.gain)
        gradient = (slope @ self.x.T).flatten() + self.penalty * u
        return gradient, hessian * self.scale + self.penalty.diag()

    def _hessian(self, z: Tensor) -> Tensor:
        """A block of rows at a time, where a row's curvature does not depend on the others'."""
        rows = _HESSIAN_ROWS if self.outputs == 1 else self.x.shape[1]
        blocks = zip(*(each.split(rows, -1) for each in (self.x, z, self.y)), strict=True)
        hessians: Any = [self.loss.hessian(*block) for block in blocks]
        return torch.stack(hessians).sum(0)

    def _separates(self, u: Tensor) -> bool:
        if not self.loss.targets.are_classes:
            return False
        z, y = self._z(u)[0], self.y
        if self.outputs == 1:
            return bool((z * (2 * y - 1) > 0).all())
        return bool(((z * y).sum(0) > z.masked_fill(y > 0, -torch.inf).amax(0)).all())

    def _spread(self, step: Tensor) -> float:
        """How far the outputs move, leaving out a shift common to all classes."""
        z = self._z(step)
        return float((z if self.outputs == 1 else z - z.mean(1, keepdim=True)).abs().max())

    def _solution(self, u: Tensor, hessian: Tensor) -> Solution:
        theta = u.view(self.outputs, -1) @ self.basis.T
        flat_directions = 0
        if self.outputs > 1:  # a softmax ignores a shift common to all classes
            theta = theta - theta.mean(0)
            flat_directions = int((self.penalty == 0).sum()) // self.outputs
        to_u = torch.block_diag(*[torch.linalg.qr(self.basis).R.inverse()] * self.outputs)
        least = torch.linalg.eigvalsh(to_u.T @ hessian @ to_u)[flat_directions]
        full_rank = self.basis.shape[0] == self.basis.shape[1]
        unique = self.decays or (self.outputs == 1 and full_rank)
        loss = float(self.loss.total(self._z(u), self.y) * self.scale)
        return Solution(theta.numpy(), self._objective(u), loss, unique, curvature=float(least))


def _solved(hessian: Tensor, gradient: Tensor) -> Tensor:
    """Scaled to a unit diagonal first, so that no direction is flat merely by its units."""
    norm = hessian.diag().clamp(min=1e-300).rsqrt()
    inverse = torch.linalg.pinv(hessian * norm * norm[:, None], _FLAT, hermitian=True)
    return norm * (inverse @ (norm * gradient))
