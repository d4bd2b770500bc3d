"""The data that a picture of a fit shows, and what all such pictures share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from runner.analysis.result import Result
from runner.analysis.scene import Scene
from runner.display.charts import colours
from runner.display.charts.curves import SPLIT_NAMES
from runner.display.charts.marks import Axis, Dots
from runner.tables.table import Array

_ROUNDING = 1e-4  # what float32 may have lost, as a share of the largest output


@dataclass(frozen=True, eq=False)
class Stage:
    """Runs on the same rows share one, so that a sweep prepares its data once."""

    scene: Scene
    inputs: Sequence[str]  # the names of those that are plotted
    target: str
    classes: Sequence[object] | None
    most_numbers: int  # that one run may add to a chart; rows and grids are thinned to fit
    unit: str = "epoch"  # of the runs' histories

    def input_axis(self, number: int) -> Axis:
        low, high = self.scene.spans[number]
        return Axis(self.inputs[number], low, high)

    @cached_property
    def grid(self) -> Array:
        return self.scene.grid

    @cached_property
    def dot_size(self) -> float:
        """The more rows, the smaller their dots."""
        return float(np.interp(self.scene.points.shape[1], [10, 100, 1000], [11, 7, 4.5]))

    @cached_property
    def rows(self) -> list[Dots]:
        """The rows at their inputs and target."""
        return self.dots(self.scene.points)

    def dots(self, points: Array, step: int = 1) -> list[Dots]:
        """Every `step`th of the points (2 or 3, rows), coloured by split."""
        found = []
        for split, values in self.scene.by_split(points).items():
            x, y, *z = values[:, ::step]
            colour, label = colours.SPLITS[split], f"{SPLIT_NAMES[split]} rows"
            dots = Dots(x, y, colour, label, size=self.dot_size, opacity=0.8)
            dots.z = z[0] if z else None
            found.append(dots)
        return found

    def linear_outputs(self, result: Result) -> Array:
        """Weights times inputs plus bias, on the grid."""
        assert result.weights is not None
        weights = np.array(list(result.weights.values()), float)
        inputs = self.grid.reshape(len(self.inputs), -1)
        return (inputs.T @ weights + np.array(result.bias, float)).T

    def is_linear(self, result: Result, outputs: Array) -> bool:
        """Whether `linear_outputs` gives the run's outputs, with no link function in between."""
        if result.weights is None or not self.inputs:
            return False
        error = abs(self.linear_outputs(result) - outputs).max()
        return bool(error <= _ROUNDING * abs(outputs).max())

    @cached_property
    def row_step(self) -> int:
        return math.ceil(self.scene.points.shape[1] / self.most_numbers)

    def grid_places(self, layers: int = 1) -> np.ndarray:
        """Which places to keep along each input, if `layers` values are drawn at each."""
        affordable = int((self.most_numbers / layers) ** (1 / len(self.inputs)))
        return _spread(self.grid.shape[-1], max(2, affordable))


@cache
def _spread(steps: int, most: int) -> np.ndarray:
    return np.linspace(0, steps - 1, min(steps, most)).round().astype(int)
