"""The fit of a classifier. Each function takes its logits on the stage."""

from functools import lru_cache

import numpy as np

from runner.display.charts import axes, colours
from runner.display.charts.curves import SPLIT_NAMES
from runner.display.charts.marks import Axis, Chart, Dots, Line, Mark, Region
from runner.display.charts.stage import Stage
from runner.parts.metrics import probabilities
from runner.tables.table import Array

_JITTER = 0.3  # how far a class's dots spread to either side of its place, so that they all show


def strip(stage: Stage, logits: Array) -> Chart:
    """Each row's predicted probability, by its class, where the inputs cannot be plotted."""
    classes, actual = _classes(stage), stage.scene.points[-1].astype(int)
    if len(classes) == 2:
        outcome, chances = f"{stage.target} = {classes[1]}", probabilities(logits)[1]
        caption = "Each dot is a row. A good model pushes the two classes to opposite sides."
    else:
        outcome, chances = "the actual class", probabilities(logits)[actual, range(len(actual))]
        caption = "Each dot is a row. A good model pushes them all to the right."
    y = axes.categories(f"actual {stage.target}", [str(name) for name in classes])
    half = Line(np.full(2, 0.5), np.array([y.low, y.high]), colours.GREY, width=1, dashed=True)
    dots = stage.dots(np.stack([chances, _jittered(stage)]), stage.row_step)
    x = Axis(f"predicted probability of {outcome}", -0.03, 1.03)
    return Chart("", x, y, [half, *dots], caption=caption)


def probability(stage: Stage, logits: Array) -> Chart:
    """Each class's probability along the one input."""
    classes, x = _classes(stage), stage.input_axis(0)
    places = stage.grid_places(1 if len(classes) == 2 else len(classes))
    grid, chances = stage.grid[0, places], probabilities(logits)[:, places]
    half = Line(np.array([x.low, x.high]), np.full(2, 0.5), colours.GREY, width=1, dashed=True)
    marks: list[Mark] = [half]
    if len(classes) == 2:
        outcome = f"{stage.target} = {classes[1]}"
        marks += [*stage.rows, Line(grid, chances[1], colours.MODEL, "model", 2.5, role="model")]
    else:
        outcome = f"each {stage.target}"
        inputs, actual = stage.scene.points
        for number, chance in enumerate(chances):
            colour, own = colours.of_class(number), inputs[actual == number]
            marks.append(Line(grid, chance, colour, _legend_entry(stage, number)))
            marks.append(Dots(own, np.full(len(own), -0.03), colour, size=5, opacity=0.6))
    y = Axis(f"probability of {outcome}", -0.06, 1.06)
    return Chart("", x, y, marks, caption="Each dot is a row. A line is a predicted probability.")


def boundary(stage: Stage, logits: Array) -> Chart:
    """The part of the plane that the model gives to each class."""
    binary = len(_classes(stage)) == 2
    if logits.ndim == 1:
        logits = np.stack([np.zeros_like(logits), logits])
    places = stage.grid_places(len(logits))
    logits = logits.reshape(-1, *stage.grid[0].shape)[:, places][:, :, places]
    x, y = stage.grid[0, 0, places], stage.grid[1, places, 0]
    regions = []
    for number, own in enumerate(logits):
        lead = own - np.delete(logits, number, axis=0).max(axis=0)
        if lead.max() > 0:
            outlined = not (binary and number == 0)  # two classes share their one border
            regions.append(Region(x, y, lead, colours.of_class(number), outlined))
    caption = "Each dot is a training row, coloured by its class. The tint is the prediction."
    marks = [*regions, *_rows_by_class(stage)]
    return Chart("", stage.input_axis(0), stage.input_axis(1), marks, caption=caption)


@lru_cache(maxsize=1)
def _rows_by_class(stage: Stage) -> list[Mark]:
    inputs, actual = stage.scene.points[:2], stage.scene.points[2]
    held_out = np.arange(len(actual)) >= stage.scene.counts["train"]
    marks: list[Mark] = []
    for number in range(len(_classes(stage))):
        colour, label = colours.of_class(number), _legend_entry(stage, number)
        x, y = inputs[:, (actual == number) & ~held_out]
        marks.append(Dots(x, y, colour, label, size=stage.dot_size + 1, opacity=0.9))
        x, y = inputs[:, (actual == number) & held_out]
        marks.append(Dots(x, y, colour, shape="x", size=stage.dot_size - 1, opacity=0.45))
    if held_out.any():
        names = (SPLIT_NAMES[split] for split in stage.scene.counts if split != "train")
        label = f"{' and '.join(names)} rows"
        marks.append(Dots(np.empty(0), np.empty(0), colours.GREY, label, "x"))
    return marks


@lru_cache(maxsize=1)
def _jittered(stage: Stage) -> Array:
    actual = stage.scene.points[-1]
    return actual + np.random.default_rng(0).uniform(-_JITTER, _JITTER, len(actual))


def _classes(stage: Stage) -> list[object]:
    return list(stage.classes or ())


def _legend_entry(stage: Stage, number: int) -> str:
    """None where there are more classes than colours, as a colour then names no one class."""
    classes = _classes(stage)
    if len(classes) > len(colours.CLASSES):
        return ""
    name = classes[number]
    return name if isinstance(name, str) else f"{stage.target} = {name}"
