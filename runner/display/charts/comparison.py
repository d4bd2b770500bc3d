"""A few named runs in one chart: a lesson's settings, or the best of several folders."""

from dataclasses import replace

import numpy as np

from runner.display.charts import axes, colours
from runner.display.charts.marks import Chart, Dots, Line, Mark, Shape
from runner.tables.table import Array

Curves = dict[str, tuple[str, Array, Array]]  # a colour, times and values, by label

_SPLIT_SHAPES: tuple[Shape, ...] = ("circle", "x", "diamond")
_BLOWN_UP = 100  # times the highest starting value: a curve is not followed beyond


def curves(title: str, unit: str, score: str, runs: Curves) -> Chart:
    every = np.concatenate([values for _, _, values in runs.values()])
    ceiling = _BLOWN_UP * max(abs(values[0]) for _, _, values in runs.values())
    y = axes.fitted(score, np.fmin(every, ceiling))
    marks: list[Mark] = []
    for label, (colour, times, values) in runs.items():
        marks.append(Line(times, axes.drawable(y, values), colour, label, 2.5))
        if not values[-1] <= y.high:
            height = np.array([axes.top(y)])
            marks.append(Dots(times[-1:], height, colour, "diverged", "triangle-up", 11))
    last = max(times[-1] for _, times, _ in runs.values())
    return Chart(title, axes.time(unit, last), y, marks, caption="Lower is better.")


def fits(charts: dict[str, tuple[str, Chart]]) -> list[Chart]:
    """Lines through the same rows go in one chart. Other fits stand side by side."""
    lines = [
        replace(mark, colour=colour, label=label, role="")
        for label, (colour, chart) in charts.items()
        for mark in chart.marks
        if isinstance(mark, Line) and mark.role == "model"
    ]
    rows = [
        [mark for mark in chart.marks if isinstance(mark, Dots)] for _, chart in charts.values()
    ]
    same_rows = all(np.array_equal(dots[0].y, rows[0][0].y) for dots in rows if dots)
    if len(lines) < len(charts) or not same_rows:
        return [titled(chart, label) for label, (_, chart) in charts.items()]
    _, first = next(iter(charts.values()))
    # Here a colour stands for a setting, so the splits differ in shape.
    plain = [
        replace(dots, colour=colours.GREY, shape=shape)
        for dots, shape in zip(rows[0], _SPLIT_SHAPES, strict=False)
    ]
    caption = "Each mark is a row, and each line is what one model predicts."
    return [replace(first, title="The fits", marks=[*plain, *lines], caption=caption)]


def titled(chart: Chart, label: str) -> Chart:
    return replace(chart, title=f"{label[:1].upper()}{label[1:]}")
