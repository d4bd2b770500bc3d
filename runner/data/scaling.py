"""Maps between the data's own units and the units that a model trains in."""

from dataclasses import dataclass

import numpy as np

from runner.tables.table import Array

RANK_TOLERANCE = 1e-10  # directions this much weaker than the strongest count as collinear
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Scaling:
    shift: Array  # (D,)
    scale: Array  # (D,)
    y_shift: float = 0.0
    y_scale: float = 1.0
    whitener: Array | None = None  # (D, D), applied after shift and scale

    @classmethod
    def identity(cls, inputs: int) -> "Scaling":
        return cls(np.zeros(inputs), np.ones(inputs))

    @classmethod
    def fit(cls, x: Array, y: Array | None, whiten: bool) -> "Scaling":
        """From training inputs (D, N), and from the target where it is a number."""
        shift, scale = np.array([_mean_and_spread(row) for row in x]).T
        y_shift, y_scale = (0.0, 1.0) if y is None else _mean_and_spread(y)
        whitener = None
        if whiten and is_cheap_to_factor(*x.shape):
            varies = np.ptp(x, axis=1) > 0
            centred = triangle(np.ones((1, x.shape[1])), x)[1:, 1:]  # the ones take out the mean
            _, strength, axes = np.linalg.svd(
                centred / np.where(varies, scale, np.inf), full_matrices=False
            )
            kept = strength > RANK_TOLERANCE * strength.max(initial=0)
            whitener = axes[kept].T * (np.sqrt(x.shape[1]) / strength[kept]) @ axes[kept]
        return cls(shift, scale, y_shift, y_scale, whitener)

    def inputs(self, x: Array) -> Array:
        """Scaled inputs with a last row of ones, for the bias: (D, N) -> (D + 1, N)."""
        scaled = np.empty((len(x) + 1, x.shape[1]))
        scaled[-1] = 1
        for start in range(0, x.shape[1], _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            block = (x[:, rows] - self.shift[:, None]) / self.scale[:, None]
            scaled[:-1, rows] = block if self.whitener is None else self.whitener @ block
        return scaled

    def target(self, y: Array) -> Array:
        return (y - self.y_shift) / self.y_scale

    def own_outputs(self, z: Array) -> Array:
        return z * self.y_scale + self.y_shift

    def own_weights(self, theta: Array) -> Array:
        """A linear model's weights and bias (..., D + 1), from trained units to the data's."""
        weight = theta[..., :-1] if self.whitener is None else theta[..., :-1] @ self.whitener
        weight = weight * (self.y_scale / self.scale)
        bias = self.own_outputs(theta[..., -1]) - weight @ self.shift
        return np.concatenate([weight, bias[..., None]], axis=-1)

    def trained_weights(self, own: Array) -> Array:
        """The inverse of `own_weights`."""
        weight = own[..., :-1] * (self.scale / self.y_scale)
        if self.whitener is not None:
            weight = weight @ np.linalg.pinv(self.whitener, hermitian=True)
        bias = self.target(own[..., -1] + own[..., :-1] @ self.shift)
        return np.concatenate([weight, bias[..., None]], axis=-1)


def triangle(*parts: Array) -> Array:
    """R of the QR factors of the stacked parts (D, N): at most D rows with the same Gram matrix."""
    gram = np.block([[left @ right.T for right in parts] for left in parts])
    length = np.sqrt(gram.diagonal())
    if length.all() and np.linalg.eigvalsh(gram / length / length[:, None])[0] > 1e-4:
        return np.linalg.cholesky(gram).T  # far quicker, and exact enough unless nearly collinear
    rows = max(_BLOCK_ROWS, 8 * len(gram))  # blocks stay in cache
    blocks = [
        np.linalg.qr(np.vstack([part[:, start : start + rows] for part in parts]).T, mode="r")
        for start in range(0, parts[0].shape[1], rows)
    ]
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r"))


def is_cheap_to_factor(columns: int, rows: int) -> bool:
    """Whether a QR or an SVD takes no more than a few seconds."""
    return (rows + 10 * columns) * columns**2 <= 2e10


def _mean_and_spread(values: Array) -> tuple[float, float]:
    if values.min() == values.max():
        return float(values[0]), 1.0
    return float(values.mean()), float(values.std())
