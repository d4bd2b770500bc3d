"""The shape of a training loss: its curvature and optimum. Computed once for all its runs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from runner.analysis.optimum import TOO_LARGE, Solution, solve
from runner.data.scaling import RANK_TOLERANCE, is_cheap_to_factor, triangle
from runner.tables.table import Array
from runner.training.losses import Loss
from runner.training.problem import Batch


@dataclass(frozen=True)
class Spectrum:
    """The extreme eigenvalues of X'X, times the loss's factor, outside flat directions."""

    least: float
    most: float

    @property
    def condition(self) -> float:
        return self.most / self.least

    def stable_rate(
        self, loss: Loss, decay: float, momentum: float, nesterov: bool
    ) -> float | None:
        """Full-batch descent's limit: exact for a squared loss, a safe bound for a logistic one."""
        if loss.max_curvature is None:
            return None
        steepest = loss.max_curvature * self.most + decay
        return 2 * (1 + momentum) / (steepest * (1 + 2 * momentum * nesterov))


@dataclass(frozen=True)
class Spectra:
    """Of the inputs as they are, and as they would be."""

    trained: Spectrum
    standardized: Spectrum
    whitened: Spectrum


class Landscape:
    def __init__(self, batch: Batch, rows: int, loss: Loss, linear: bool) -> None:
        """`batch` stands for all the training `rows`, in float64 on the CPU."""
        self.batch, self.rows, self.loss, self.linear = batch, rows, loss, linear
        self.affordable = is_cheap_to_factor(*batch[0].shape)
        self._solutions: dict[float, Solution] = {}

    def solution(self, decay: float) -> Solution:
        if not self.linear or np.isnan(decay):
            return Solution()
        if not self.affordable:
            return TOO_LARGE
        if decay not in self._solutions:
            self._solutions[decay] = solve(self.batch, self._basis, self.loss, decay)
        return self._solutions[decay]

    @cached_property
    def spectra(self) -> Spectra | None:
        if not self.affordable:
            return None
        scale = self.batch[2]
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
        return triangle(self.batch[0].numpy())

    @cached_property
    def _svd(self) -> tuple[Array, Array]:
        return np.linalg.svd(self._triangle, full_matrices=False)[1:]

    @cached_property
    def _standardized(self) -> Array:
        """The triangle's input columns, centred and of length 1. Constant ones are left at 0."""
        inputs, ones = self._triangle[:, :-1], self._triangle[:, -1]
        centred = inputs - np.outer(ones, ones @ inputs) / self.rows
        length = np.linalg.norm(centred, axis=0)
        varies = length > 1e-12 * np.linalg.norm(inputs, axis=0) + 1e-300
        return np.where(varies, centred / np.where(varies, length, 1), 0)

    @cached_property
    def _basis(self) -> torch.Tensor:
        rank = np.linalg.matrix_rank(self._standardized, RANK_TOLERANCE) + 1
        strength, axes = self._svd
        return torch.from_numpy(axes[:rank].T / strength[:rank])
