"""The exact minimum of a linear model's training loss."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from runner.tables.table import Array
from runner.training.losses import L1, BinaryCrossEntropy, CrossEntropy, Huber, Loss, Squared
from runner.training.problem import Batch

_NEWTON_WORK = 2e9  # rows times parameters squared: about a second for ten steps
_LP_CELLS = 200_000
_NEWTON_STEPS = 200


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


def solve(batch: Batch, basis: Tensor, loss: Loss, decay: float) -> Solution:
    """`batch` is in float64. `basis` (D + 1, rank) makes its inputs orthonormal."""
    x, y, _ = batch
    outputs = len(y) if y.dim() == 2 else 1
    if isinstance(loss, L1) and not decay:
        return _least_absolute(batch, basis) if x.numel() <= _LP_CELLS else TOO_LARGE
    if not isinstance(loss, Squared | Huber | BinaryCrossEntropy | CrossEntropy):
        return Solution()
    if not loss.squared and x.shape[1] * (outputs * len(x)) ** 2 > _NEWTON_WORK:
        return TOO_LARGE
    return _newton(batch, basis, loss, decay, outputs)


def _least_absolute(batch: Batch, basis: Tensor) -> Solution:
    """By the dual LP, max y.u with X u = 0 and |u| <= 1, whose multipliers are the weights."""
    from scipy.optimize import linprog

    x, y, scale = batch
    size = float(y.abs().max()) or 1.0
    inputs = (basis.T @ x).numpy()
    dual = linprog(-y.numpy() / size, A_eq=inputs, b_eq=np.zeros(len(inputs)), bounds=(-1, 1))
    if not dual.success:
        return Solution(reason="The linear program for the optimum did not finish.")
    theta = basis @ torch.from_numpy(-dual.eqlin.marginals * size)
    error = (theta @ x - y).abs()
    least = float(error.sum()) * scale if error.max() > 1e-13 * size else 0.0
    return Solution(theta[None].numpy(), least, least)


def _newton(batch: Batch, basis: Tensor, loss: Loss, decay: float, outputs: int) -> Solution:
    """Damped Newton steps in orthonormal coordinates `u`. A squared loss needs only the first."""
    y, scale = batch[1:]
    x = basis.T @ batch[0]
    penalty = (decay * basis.square().sum(0)).repeat(outputs)  # diagonal, as `basis` is orthogonal
    classes = isinstance(loss, BinaryCrossEntropy | CrossEntropy)

    def logits(u: Tensor) -> Tensor:
        return (u.view(1, outputs, -1) @ x).squeeze(1)

    def objective(u: Tensor) -> float:
        return float(loss.total(logits(u), y) * scale + penalty @ u.square() / 2)

    u = torch.zeros(outputs * len(x), dtype=torch.float64) if classes else x @ y
    value = objective(u)
    negligible = 1e-12 * objective(torch.zeros_like(u)) if classes else 1e-14 * value
    negligible += 0 if classes else 1e-28 * float(y.square().sum()) * scale
    for _ in range(_NEWTON_STEPS):
        z = logits(u)
        if classes and not decay and value < 0.5 * scale:  # under log 2 in all: no row is wrong
            return Solution(objective=0.0, separable=True)
        slope = loss.slope(z.clone(), y).view(outputs, -1) * (scale * loss.gain)
        gradient = (slope @ x.T).flatten() + penalty * u
        hessian = _hessian(loss, x, z[0], y) * scale + penalty.diag()
        norm = hessian.diag().clamp(min=1e-300).rsqrt()
        step = norm * (
            torch.linalg.pinv(hessian * norm * norm[:, None], 1e-14, True) @ (norm * gradient)
        )
        if float(gradient @ step) <= negligible or loss.squared:
            break
        while (lower := objective(u - step)) > value:
            step = step / 2
        if lower == value:
            break
        u, value = u - step, lower
    else:
        return Solution(reason="Newton's method did not settle, so the optimum is unknown.")
    if classes and not decay and _spread(logits(step)) > 0.1:
        return Solution(objective=value, separable=True)  # some logits run off at no gain in loss
    if objective(u - step) <= value + negligible:
        u = u - step

    theta = u.view(outputs, -1) @ basis.T
    theta = theta - theta.mean(0) if outputs > 1 else theta  # softmax ignores a common shift
    strength = basis.square().sum(0).rsqrt().repeat(outputs)
    curvatures = torch.linalg.eigvalsh(hessian * strength * strength[:, None])
    least = float(curvatures[len(x) if outputs > 1 and not decay else 0])
    unique = decay > 0 or (outputs == 1 and basis.shape[0] == basis.shape[1])
    plain = float(loss.total(logits(u), y) * scale)
    return Solution(theta.numpy(), objective(u), plain, unique, curvature=least)


def _spread(z: Tensor) -> float:
    """How far logits move, leaving out a shift common to all classes."""
    return float((z if z.dim() == 2 else z - z.mean(1, keepdim=True)).abs().max())


def _hessian(loss: Loss, x: Tensor, z: Tensor, y: Tensor) -> Tensor:
    if isinstance(loss, CrossEntropy):
        p = z.softmax(0)
        weighted = p[:, None] * x  # (C, rank, N)
        flat = weighted.flatten(0, 1)
        return torch.block_diag(*(weighted @ x.T)) - flat @ flat.T
    if isinstance(loss, BinaryCrossEntropy):
        weights = z.sigmoid() * (-z).sigmoid()
    elif isinstance(loss, Huber):  # flat beyond delta; a trace of curvature keeps steps finite
        error = (z - y).abs()
        weights = torch.where(error <= loss.delta, 1, 1e-4 * loss.delta / error)
    else:
        weights = torch.full_like(z, loss.gain)
    return (x * weights) @ x.T
