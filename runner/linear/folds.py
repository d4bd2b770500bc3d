"""Cross-validates a linear model under one penalty after another. Its folds train as a stack.

Each fit must reach its optimum in a few dozen steps, which descent cannot. So they use L-BFGS
(Nocedal and Wright, Numerical Optimization, algorithm 7.4), and start from the previous fit.
"""

import math
from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor

from runner.data.splits import INNER_FOLDS, Rows
from runner.sources.source import shuffled
from runner.stacking.closed_form import ClosedFormProblem
from runner.tables.table import Array

_SMALL_FOLDS, _SMALL_VALUES = 10, 200_000  # more folds where they cost next to nothing
_FEWEST_STEPS, _MOST_STEPS = 4, 60  # the first few are short, so their gains say little
_MEMORY = 8  # steps from which L-BFGS estimates the curvature
_TOLERANCE = 1e-5  # a step that gains less than this share of the objective is the last
_SHORTEST_STEP = 1e-9  # halving has failed by then, as at the corner of an L1 loss
_ROTATED_INPUTS = 500  # with more, finding their principal axes costs more than it saves


class Fit(NamedTuple):
    losses: Array  # (F,): each fold's mean on the rows that it held out, above a perfect fit's
    weights: Array  # (F, C, D + 1)


class Folds:
    def __init__(self, problem: ClosedFormProblem, given: tuple[Rows, Rows] | None = None) -> None:
        """`given` are the rows that each fold holds out and keeps, where groups or time decide."""
        self.network, self.loss, self.repeatable = problem.network, problem.loss, problem.repeatable
        x, y = problem.train.x, problem.train.y
        self.decayed = x.new_tensor([1] * (x.shape[1] - 1) + [0])  # all but the bias
        self.x = x - x.mean(0) * self.decayed  # centring changes only the bias, which is free
        self.held, self.kept = _split_into_folds(problem, given)  # (F, rows)
        self.held_y, self.kept_y = (y[..., rows].movedim(-2, 0) for rows in (self.held, self.kept))
        self.least = self.loss.least(y) / len(self.x)  # a perfect fit's, which need not be 0
        self.theta = self.x.new_zeros(len(self.held), self.network.size)
        self.axes, self.spread = None, self.x.square().mean(0)
        if self.x.shape[1] <= _ROTATED_INPUTS:
            inputs = self.x[:, :-1]
            self.spread[:-1], axes = torch.linalg.eigh(inputs.T @ inputs / len(inputs))
            self.axes = torch.block_diag(axes, x.new_ones(1, 1))

    def fit(self, penalty: float) -> Fit:
        """Each fold minimises mean loss + penalty/2 |weights|² on the rows that it keeps."""
        with self.repeatable(), torch.no_grad():
            self._minimise(penalty)
            z = self._outputs(self.theta)
            totals = self.loss.total(z.gather(-1, _for_each_output(self.held, z)), self.held_y)
        weights = self.theta.view(len(self.theta), -1, self.x.shape[1])
        losses = totals.double().cpu().numpy() / self.held.shape[1] - self.least
        return Fit(losses, weights.cpu().numpy())

    def _minimise(self, penalty: float) -> None:
        value, gradient = self._objective(self.theta, penalty)
        past = deque[tuple[Tensor, Tensor]](maxlen=_MEMORY)
        for count in range(1, _MOST_STEPS + 1):
            step = self._direction(gradient, past, penalty)
            length = 1.0
            lower, new_gradient = self._objective(self.theta - step, penalty)
            while not lower <= value:
                length /= 2
                if length < _SHORTEST_STEP:
                    return
                lower, new_gradient = self._objective(self.theta - length * step, penalty)
            self.theta = self.theta - length * step
            if count >= _FEWEST_STEPS and value - lower <= _TOLERANCE * abs(value):
                return
            s, y = -length * step, new_gradient - gradient
            if _dot(s, y) > 0:
                past.append((s, y))
            value, gradient = lower, new_gradient

    def _objective(self, theta: Tensor, penalty: float) -> tuple[float, Tensor]:
        """Summed over the folds, and its gradient."""
        z, rows = self._outputs(theta), self.kept.shape[1]
        positions = _for_each_output(self.kept, z)
        kept = z.gather(-1, positions)
        value = float(self.loss.total(kept, self.kept_y).sum()) / rows - self.least * len(z)
        slope = z.zero_().scatter_add_(-1, positions, self.loss.slope(kept, self.kept_y))
        gradient = (slope @ self.x).flatten(1) * (self.loss.gain / rows)
        weights = theta * self.decayed.repeat(self.network.outputs)
        return value + penalty / 2 * _dot(weights, weights), gradient + penalty * weights

    def _outputs(self, theta: Tensor) -> Tensor:
        return self.network.forward(theta, self.x).contiguous()

    def _direction(
        self, gradient: Tensor, past: deque[tuple[Tensor, Tensor]], penalty: float
    ) -> Tensor:
        """The gradient over the curvature that the `past` steps have shown.

        Each is a change `s` in the parameters, and the change `y` in the gradient that it caused.
        """
        step, shares = gradient.clone(), []
        for s, y in reversed(past):
            shares.append(_dot(s, step) / _dot(s, y))
            step.sub_(y, alpha=shares[-1])
        step = self._preconditioned(step, penalty)
        if past:
            s, y = past[-1]
            step *= _dot(s, y) / _dot(y, self._preconditioned(y, penalty))
        for (s, y), share in zip(past, reversed(shares), strict=True):
            step.add_(s, alpha=share - _dot(y, step) / _dot(s, y))
        return step

    def _preconditioned(self, gradient: Tensor, penalty: float) -> Tensor:
        """Divided by the curvature that the inputs' spread alone would give."""
        curvature = (self.loss.max_curvature or 1) * self.spread + penalty * self.decayed
        flat = self.spread <= len(self.spread) * torch.finfo(self.x.dtype).eps * self.spread.max()
        curvature[:-1].masked_fill_(flat[:-1], math.inf)
        by_output = gradient.view(-1, len(curvature))
        if self.axes is None:
            return (by_output / curvature).view_as(gradient)
        return (by_output @ self.axes / curvature @ self.axes.T).view_as(gradient)


def _split_into_folds(
    problem: ClosedFormProblem, given: tuple[Rows, Rows] | None
) -> tuple[Tensor, Tensor]:
    """The rows that each fold holds out, and those that it keeps. Classes are spread evenly."""
    train = problem.train
    if given:
        held, kept = (torch.from_numpy(rows).to(train.x.device) for rows in given)
        return held, kept
    order = shuffled(train.rows, 0, -1)
    if problem.classes:
        classes = torch.from_numpy(train.truth).unique(return_inverse=True)[1]
        order = order[classes[order].argsort(stable=True)]
        # Without its only row, a class's bias would fall without end. So no fold holds that out.
        shared = order[classes.bincount()[classes[order]] > 1]
        order = shared if len(shared) else order
    small = train.rows * problem.network.size <= _SMALL_VALUES
    count = min(len(order), _SMALL_FOLDS if small else INNER_FOLDS)
    held = order[: len(order) - len(order) % count].view(-1, count).T
    is_kept = torch.ones(count, train.rows, dtype=torch.bool).scatter_(1, held, False)
    kept = is_kept.nonzero()[:, 1].view(count, -1)
    return held.to(train.x.device), kept.to(train.x.device)


def _for_each_output(rows: Tensor, z: Tensor) -> Tensor:
    return rows if z.dim() == 2 else rows[:, None].expand(-1, z.shape[1], -1)


def _dot(left: Tensor, right: Tensor) -> float:
    return float(torch.dot(left.flatten(), right.flatten()))
