"""The shape of a training loss: its curvature and optimum. Computed once for all its runs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from runner.data.prepared import Data
from runner.data.scaling import RANK_TOLERANCE, is_cheap_to_factor, triangle
from runner.linear.optimum import TOO_LARGE, Solution, solve
from runner.sources.rows import with_ones
from runner.stacking.closed_form import ClosedFormProblem
from runner.stacking.matrix import Matrices
from runner.tables.table import Array


@dataclass(frozen=True)
class Spectrum:
    """The extreme eigenvalues of X'X, times the loss's factor, outside flat directions."""

    least: float
    most: float

    @property
    def condition(self) -> float:
        return self.most / self.least


@dataclass(frozen=True)
class Spectra:
    """Of the inputs as they are, and as they would be."""

    trained: Spectrum
    standardized: Spectrum
    whitened: Spectrum


class Landscape:
    def __init__(self, problem: ClosedFormProblem, data: Data, spares_bias: bool = False) -> None:
        self.problem, self.data, self.rows = problem, data, problem.train.rows
        self.spares_bias = spares_bias  # whether a penalty leaves the bias alone
        self.affordable = is_cheap_to_factor(len(data.x["train"]) + 1, len(problem.train.whole.x))
        self._solutions: dict[float, Solution] = {}

    def solution(self, penalty: float | None) -> Solution:
        """Of a linear model. `penalty` is the optimizer's."""
        if penalty is None:
            return Solution()
        if not self.affordable:
            return TOO_LARGE
        if penalty not in self._solutions:
            spares_bias = self.spares_bias and penalty > 0
            basis = self._centred_basis if spares_bias else self._basis
            loss = self.problem.loss
            self._solutions[penalty] = solve(self._batch, basis, loss, penalty, spares_bias)
        return self._solutions[penalty]

    @cached_property
    def _batch(self) -> Matrices:
        """Stands for all the training rows: flat, in float64 and on the CPU."""
        problem, train, data = self.problem, self.problem.train, self.data
        if train.exact:
            return train.exact
        if problem.dtype == torch.float64 and problem.on_cpu:
            return train.whole
        scaling, y = problem.meaning.scaling, train.y.cpu().double()
        if not problem.classes:
            y = torch.from_numpy(scaling.target(data.y["train"]))
        return Matrices(with_ones(data.x["train"], scaling, torch.float64), y, train.whole.scale)

    @cached_property
    def spectra(self) -> Spectra | None:
        if not self.affordable:
            return None
        scale = self.problem.train.whole.scale
        unit = self.rows * scale  # the eigenvalue of a standardized column, and of the bias
        standardized = np.linalg.svd(self._standardized, compute_uv=False)
        standardized = np.append(standardized[standardized > RANK_TOLERANCE], 1) ** 2 * unit
        trained = self._svd[0][: len(standardized)] ** 2 * scale
        return Spectra(
            Spectrum(max(trained[-1], 1e-300), trained[0]),
            Spectrum(standardized.min(), standardized.max()),
            Spectrum(unit, unit),
        )

    @cached_property
    def _triangle(self) -> Array:
        return triangle(self._batch.x.T.numpy())

    @cached_property
    def _svd(self) -> tuple[Array, Array]:
        return np.linalg.svd(self._triangle, full_matrices=False)[1:]

    @cached_property
    def _means(self) -> Array:
        return self._triangle[:, -1] @ self._triangle[:, :-1] / self.rows

    @cached_property
    def _centred(self) -> Array:
        return self._triangle[:, :-1] - np.outer(self._triangle[:, -1], self._means)

    @cached_property
    def _standardized(self) -> Array:
        """The triangle's input columns, centred and of length 1. Constant ones are left at 0."""
        inputs, centred = self._triangle[:, :-1], self._centred
        length = np.linalg.norm(centred, axis=0)
        varies = length > 1e-12 * np.linalg.norm(inputs, axis=0) + 1e-300
        return np.where(varies, centred / np.where(varies, length, 1), 0)

    @cached_property
    def _basis(self) -> torch.Tensor:
        rank = np.linalg.matrix_rank(self._standardized, RANK_TOLERANCE) + 1
        strength, axes = self._svd
        return torch.from_numpy(axes[:rank].T / strength[:rank])

    @cached_property
    def _centred_basis(self) -> torch.Tensor:
        """Its last direction moves the bias alone, and the others leave the mean output alone."""
        rank = np.linalg.matrix_rank(self._standardized, RANK_TOLERANCE)
        _, strength, axes = np.linalg.svd(self._centred, full_matrices=False)
        basis = np.zeros((len(self._means) + 1, rank + 1))
        basis[:-1, :-1] = axes[:rank].T / strength[:rank]
        basis[-1] = np.append(-self._means @ basis[:-1, :-1], self.rows**-0.5)
        return torch.from_numpy(basis)
