"""Each value's best rate, and the power law through them."""

from collections.abc import Mapping

import numpy as np

from runner.analysis.trend import LEAST_POINTS, Trend
from runner.display.charts import colours
from runner.display.charts.marks import Axis, Chart, Dots, Line, Mark, Shape

_MARGIN = 1.25  # a factor, beyond the marks at each end of an axis
_SHAPES: dict[str | None, tuple[Shape, str]] = {
    None: ("circle", "best rate"),
    "lowest": ("triangle-down", "or lower"),
    "highest": ("triangle-up", "or higher"),
    "both": ("diamond", "no clear best"),
}


def chart(trend: Trend, best_runs: Mapping[float, tuple[int, str]]) -> list[Chart]:
    """`best_runs` has, by size, the page's number of its best run and that run's colour."""
    known = [(point.size, point.valley) for point in trend.points if point.valley]
    if len(known) < LEAST_POINTS:
        return []
    x, y = np.transpose([(size, end) for size, v in known for end in (v.low, v.high, np.nan)])
    marks: list[Mark] = [Line(x, y, colours.GREY, "rates as good", 5, opacity=0.45), *_law(trend)]
    for edge, (shape, label) in _SHAPES.items():
        if alike := [(size, valley.rate) for size, valley in known if valley.edge == edge]:
            runs, shades = zip(*(best_runs[size] for size, _ in alike), strict=True)
            x, y = np.transpose(alike)
            marks.append(Dots(x, y, list(shades), label, shape, 11, runs=np.array(runs, float)))

    drawn = [mark for mark in marks if isinstance(mark, Line | Dots)]
    across = _axis(trend.key, np.concatenate([mark.x for mark in drawn]))
    up = _axis("learning rate", np.concatenate([mark.y for mark in drawn]))
    title = f"The best rate against {trend.key}" + ("" if trend.law else ": no trend")
    caption = "A bar spans the rates that do as well. Click a point to choose its best run."
    return [Chart(title, across, up, marks, caption=caption)]


def _law(trend: Trend) -> list[Mark]:
    if (law := trend.law) is None:
        return []
    sizes = np.geomspace(trend.points[0].size, trend.next_size or trend.points[-1].size, 20)
    rates, bounds = np.array([law.rate(s) for s in sizes]), np.array([law.rates(s) for s in sizes])
    marks: list[Mark] = [Line(sizes, rates, colours.INK, f"power {law.exponent:.2f}", 1.5)]
    marks += [Line(sizes, each, colours.GREY, "95% interval", 1, dashed=True) for each in bounds.T]
    if trend.next_size:
        marks.append(Dots(sizes[-1:], rates[-1:], colours.INK, "predicted", "square", 9))
    return marks


def _axis(title: str, values: np.ndarray) -> Axis:
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    return Axis(title, low / _MARGIN, high * _MARGIN, log=True)
