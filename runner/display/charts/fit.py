"""The model among the data."""

from dataclasses import replace

import numpy as np

from runner.display.charts import fit_classes, fit_numbers
from runner.display.charts.marks import Chart, Dots
from runner.display.charts.stage import Stage
from runner.errors import counted
from runner.tables.table import Array

# By the number of inputs that can be plotted.
_FOR_NUMBERS = (fit_numbers.parity, fit_numbers.line, fit_numbers.sheet)
_FOR_CLASSES = (fit_classes.strip, fit_classes.probability, fit_classes.boundary)


def at_time(stage: Stage, time: int, outputs: Array, diverged: bool = False) -> Chart:
    picture = (_FOR_CLASSES if stage.classes else _FOR_NUMBERS)[len(stage.inputs)]
    after = f"after {counted(time, stage.unit)}"
    if np.isfinite(outputs).all() and not diverged:
        return replace(picture(stage, outputs), title=f"The fit {after}")

    title = f"No fit: diverged {after}" if diverged else f"No fit {after}"
    note = "There is no model to show." if diverged else "The model's outputs are not all finite."
    if not stage.inputs:  # a row's place would be its prediction
        return Chart(title, note=note)
    flat = np.full_like(outputs, 0 if stage.classes else stage.scene.points[-1].mean())
    chart = picture(stage, flat)
    rows = [mark for mark in chart.marks if isinstance(mark, Dots)]
    return replace(chart, title=title, marks=[*rows], note=note)


def animation(stage: Stage, outputs: dict[int, Array]) -> list[Chart]:
    """The fit at each time, on the last one's axes, so that only the model moves."""
    charts = [at_time(stage, time, values) for time, values in outputs.items()]
    drawn = [chart for chart in charts if chart.x]
    last = (drawn or charts)[-1]
    return [replace(chart, x=last.x, y=last.y, z=last.z) for chart in charts]
