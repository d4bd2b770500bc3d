"""The fit of a model whose target is a number. Each function takes its outputs on the stage."""

import numpy as np

from runner.display.charts import axes, colours
from runner.display.charts.marks import Axis, Chart, Line, Mesh
from runner.display.charts.stage import Stage
from runner.tables.table import Array

_SHEET_STEPS = 14  # along each side of a surface: enough to show a bend, and still see through it


def parity(stage: Stage, outputs: Array) -> Chart:
    """Predicted against actual, where the inputs cannot be plotted."""
    actual = stage.scene.points[-1]
    x = axes.linear(f"actual {stage.target}", actual)
    y = _target_axis(f"predicted {stage.target}", actual, outputs)
    every = stage.dots(np.stack([actual, outputs]), stage.row_step)
    dots = [part for split in every for part in axes.within(y, split)]
    ends = np.array([x.low, x.high])
    diagonal = Line(ends, ends, colours.INK, "a perfect fit", 1, dashed=True)
    caption = "Each dot is a row. The nearer it lies to the diagonal, the better it is predicted."
    return Chart("", x, y, [*dots, diagonal], caption=caption)


def line(stage: Stage, outputs: Array) -> Chart:
    places = stage.grid_places()
    model = Line(stage.grid[0, places], outputs[places], colours.MODEL, "model", 2.5, role="model")
    y = _target_axis(stage.target, stage.scene.points[-1], outputs)
    in_view = outputs.max() > y.low and outputs.min() < y.high
    return Chart(
        "",
        stage.input_axis(0),
        y,
        [*stage.rows, model],
        note="" if in_view else "The model's line lies far outside this range.",
        caption="Each dot is a row, and the line is what the model predicts.",
    )


def sheet(stage: Stage, outputs: Array) -> Chart:
    z = _target_axis(stage.target, stage.scene.points[-1], outputs)
    places = np.array(axes.evenly(list(stage.grid_places()), _SHEET_STEPS))
    heights = outputs.reshape(stage.grid[0].shape)[np.ix_(places, places)]
    heights = np.where((z.low <= heights) & (heights <= z.high), heights, np.nan)
    x, y = stage.grid[0, 0, places], stage.grid[1, places, 0]
    return Chart(
        "",
        stage.input_axis(0),
        stage.input_axis(1),
        [*stage.rows, Mesh(x, y, heights, colours.MODEL, "model")],
        z=z,
        note="The model's surface lies far outside this range." if np.isnan(heights).all() else "",
        caption="Each dot is a row, and the surface is what the model predicts. Drag to turn it.",
    )


def _target_axis(title: str, actual: Array, outputs: Array) -> Axis:
    """Holds the targets, and the outputs that lie within the targets' own range of them."""
    low, high = actual.min(), actual.max()
    reach = (high - low) or abs(high) or 1
    near = outputs[(low - reach <= outputs) & (outputs <= high + reach)]
    return axes.linear(title, np.concatenate([actual, near]))
