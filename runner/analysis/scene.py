"""What a picture of the fit needs, so that it can be drawn later without the data or the model."""

from dataclasses import dataclass

import numpy as np

from runner.data.prepared import Data
from runner.tables.table import Array
from runner.training.recipe import Recipe

_MOST_POINTS = {"train": 1000, "val": 300, "test": 300}
_GRID_STEPS = {1: 200, 2: 40}  # by number of inputs
_FRAMES = 40


@dataclass(frozen=True)
class Scene:
    points: Array  # of sampled rows: the inputs if they can be plotted (at most 2), and the target
    counts: dict[str, int]  # of points, by split
    spans: list[list[float]]  # of each plotted input

    @classmethod
    def of(cls, data: Data, plot_inputs: bool = True) -> tuple["Scene", Array]:
        """The scene, and the inputs (D, Q) at which it needs a model's outputs."""
        picked = {}
        for split, y in data.y.items():
            ignored = data.loss.ignored if data.schema.outputs > 1 else np.nan
            rows = np.flatnonzero(y != ignored)
            count = min(len(rows), _MOST_POINTS[split])
            picked[split] = rows[np.linspace(0, len(rows) - 1, count).astype(int)]
        x = np.hstack([data.x[split][:, rows] for split, rows in picked.items()])
        y = np.hstack([data.y[split][rows] for split, rows in picked.items()])
        counts = {split: len(rows) for split, rows in picked.items()}
        numeric = all(feature.categories is None for feature in data.schema.features)
        if len(x) > 2 or not numeric or not (plot_inputs and data.source.plot_inputs):
            return cls(y[None], counts, []), x
        spans = [list(data.source.plot_span or _padded(values)) for values in x]
        scene = cls(np.vstack([x, y]), counts, spans)
        return scene, scene.grid.reshape(len(x), -1)

    @property
    def grid(self) -> Array:
        """(inputs, steps) or (2, steps, steps)."""
        steps = _GRID_STEPS[len(self.spans)]
        return np.array(np.meshgrid(*(np.linspace(low, high, steps) for low, high in self.spans)))

    def by_split(self, values: Array) -> dict[str, Array]:
        """Cut values (..., points) into their splits."""
        ends = np.cumsum(list(self.counts.values()))
        return dict(zip(self.counts, np.split(values, ends[:-1], axis=-1), strict=True))


def frame_steps(recipe: Recipe) -> frozenset[int]:
    """History rows to animate: dense at first, where a model moves fastest."""
    rows = np.linspace(0, 1, _FRAMES) ** 3 * (recipe.steps // recipe.per_row)
    return frozenset((np.ceil(rows).astype(int) * recipe.per_row).tolist())


def _padded(values: Array) -> tuple[float, float]:
    margin = 0.05 * np.ptp(values) or 1
    return float(values.min() - margin), float(values.max() + margin)
