"""Maps between the data's own units and the units that a model trains in."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from runner.data.encoding import Schema
from runner.parts.loss import Link
from runner.tables.table import Array

RANK_TOLERANCE = 1e-10  # directions this much weaker than the strongest count as collinear
_BLOCK_VALUES = 2**17  # that stay in cache
_WELL_CONDITIONED = 1e-4  # the least eigenvalue at which squaring the inputs loses nothing of use
_CHEAP_WORK = 2e10  # multiplications, which take a few seconds
_MARKER_SCALE = 2.5  # most gaps say nothing, so weight decay should shrink their weights more


@dataclass(frozen=True)
class Scaling:
    LEAST_CHANCE: ClassVar[float] = 1e-15  # keeps the logit of a probability finite

    shift: Array  # (D,)
    scale: Array  # (D,)
    y_shift: float = 0.0
    y_scale: float = 1.0
    whitener: Array | None = None  # (D, D), applied after shift and scale
    link: Link = "identity"
    keeps_type: bool = False  # the inputs reach the model unscaled, and whole numbers stay whole

    @classmethod
    def identity(cls, inputs: int) -> "Scaling":
        return cls(np.zeros(inputs), np.ones(inputs))

    @classmethod
    def as_given(cls) -> "Scaling":
        return cls(np.zeros(0), np.ones(0), keeps_type=True)

    @classmethod
    def fit(cls, x: Array, whiten: bool) -> "Scaling":
        """Input by input, from the training rows (D, N)."""
        shift, scale = np.array([_mean_and_spread(values) for values in x]).T
        if not (whiten and is_cheap_to_factor(*x.shape)):
            return cls(shift, scale)
        x = np.asarray(x, float)
        varies = np.ptp(x, axis=1) > 0
        centred = triangle(np.ones((1, x.shape[1])), x)[1:, 1:]  # the ones take out the mean
        standardized = centred / np.where(varies, scale, np.inf)
        _, strength, axes = np.linalg.svd(standardized, full_matrices=False)
        kept = strength > RANK_TOLERANCE * strength.max(initial=0)
        whitener = axes[kept].T * (np.sqrt(x.shape[1]) / strength[kept]) @ axes[kept]
        return cls(shift, scale, whitener=whitener)

    @classmethod
    def fit_as_one(cls, x: Array) -> "Scaling":
        """One shift and scale for all the values of an image or a sequence."""
        blocks = [x[:, rows] for rows in _blocks(x)]
        mean = sum(block.sum(dtype=float) for block in blocks) / x.size
        spread = np.sqrt(sum(np.square(block - mean).sum() for block in blocks) / x.size)
        return cls(np.full(len(x), mean), np.full(len(x), spread or 1))

    def keeping_indicators(self, schema: Schema) -> "Scaling":
        """With 0/1 inputs only centred. Scaled up, a rare category would escape weight decay."""
        scale = np.where(schema.indicators, 1, self.scale)
        return replace(self, scale=np.where(schema.markers, _MARKER_SCALE, scale))

    def with_target(self, y: Array, centre: bool) -> "Scaling":
        mean, spread = _mean_and_spread(y)
        if centre:
            return replace(self, y_shift=mean, y_scale=spread)
        return replace(self, y_scale=float(np.sqrt(np.mean(y**2))) or 1.0)

    def scale_into(self, x: Array, out: np.ndarray) -> None:
        """Both are (D, N)."""
        for rows in _blocks(x):
            block = (x[:, rows] - self.shift[:, None]) / self.scale[:, None]
            out[:, rows] = block if self.whitener is None else self.whitener @ block

    def own_target(self, y: Array) -> Array:
        """The inverse of `target`."""
        return y * self.y_scale + self.y_shift

    def target(self, y: Array) -> Array:
        return (y - self.y_shift) / self.y_scale

    @np.errstate(all="ignore")
    def own_outputs(self, z: Array, per_class: bool = False) -> Array:
        """Logits, or predictions in the data's own units. `per_class`: z has a class axis."""
        if self.link == "exp":
            return np.exp(z)
        if self.link == "logit":
            chances = z.astype(float).clip(self.LEAST_CHANCE, 1 - self.LEAST_CHANCE)
            return np.log(chances if per_class else chances / (1 - chances))
        return z if (self.y_shift, self.y_scale) == (0, 1) else z * self.y_scale + self.y_shift

    def own_weights(self, theta: Array) -> Array:
        """A linear model's weights and bias (..., D + 1), from trained units to the data's."""
        weight = theta[..., :-1] if self.whitener is None else theta[..., :-1] @ self.whitener
        weight = weight * (self.y_scale / self.scale)
        bias = theta[..., -1] * self.y_scale + self.y_shift - weight @ self.shift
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
    if length.all() and np.linalg.eigvalsh(gram / length / length[:, None])[0] > _WELL_CONDITIONED:
        return np.linalg.cholesky(gram).T  # far quicker, and exact enough unless nearly collinear
    rows = max(_BLOCK_VALUES // len(gram), 8 * len(gram))
    blocks = [
        np.linalg.qr(np.vstack([part[:, start : start + rows] for part in parts]).T, mode="r")
        for start in range(0, parts[0].shape[1], rows)
    ]
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r"))


def is_cheap_to_factor(columns: int, rows: int) -> bool:
    """Whether a QR or an SVD takes no more than a few seconds."""
    return (rows + 10 * columns) * columns**2 <= _CHEAP_WORK


def _blocks(x: Array) -> list[slice]:
    rows = max(1, _BLOCK_VALUES // len(x))
    return [slice(start, start + rows) for start in range(0, x.shape[1], rows)]


def _mean_and_spread(values: Array) -> tuple[float, float]:
    values = np.asarray(values, float)
    if values.min() == values.max():
        return float(values[0]), 1.0
    return float(values.mean()), float(values.std())
