"""Each kind of mark, in matplotlib's terms."""

from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.lines import Line2D

from runner.display.charts import colours
from runner.display.charts.marks import Cells, Chart, Contours, Dots, Line, Mark, Mesh, Region

_POINTS_PER_PIXEL = 0.8  # marks are sized in the page's pixels
_MARKERS = {
    "circle": "o",
    "square": "s",
    "diamond": "D",
    "star": "*",
    "x": "X",
    "triangle-up": "^",
    "triangle-down": "v",
}
_FAR = 1e6  # in heights of the plot: Agg cannot draw a line to a point much further off


def draw(plot: Any, mark: Mark, chart: Chart, layer: int) -> None:
    match mark:
        case Line():
            assert chart.x and chart.y
            x = mark.x.clip(*_surroundings(chart.x.low, chart.x.high))
            y = mark.y if chart.y.log else mark.y.clip(*_surroundings(chart.y.low, chart.y.high))
            plot.add_line(Line2D(x, y, zorder=layer, **_line_style(mark)))
        case Dots():
            place = (mark.x, mark.y) if mark.z is None else (mark.x, mark.y, mark.z)
            plot.scatter(
                *place,
                s=(_POINTS_PER_PIXEL * mark.size * (1.25 if mark.shape == "star" else 1)) ** 2,
                c=mark.colour,
                marker=_MARKERS[mark.shape],
                alpha=mark.opacity,
                edgecolors=colours.INK,
                linewidths=0.8 if mark.shape == "star" else 0,
                zorder=layer,
            )
        case Contours():
            levels = np.arange(mark.bands + 1)
            ramp = LinearSegmentedColormap.from_list("", mark.colours)
            bands = plot.contourf(mark.x, mark.y, mark.z, levels, cmap=ramp, zorder=layer)
            bands.set(edgecolor="#9fb0c7", linewidth=0.4, antialiased=True)
        case Region():
            grid = mark.x, mark.y, mark.z
            plot.contourf(*grid, [0, np.inf], colors=[mark.colour], alpha=0.14, zorder=layer)
            if mark.outlined and mark.z.min() < 0:
                plot.contour(*grid, [0], colors=colours.INK, linewidths=1.4, zorder=layer)
        case Cells():
            assert chart.bar
            ramp = LinearSegmentedColormap.from_list("", chart.bar.colours)
            rows, columns = (np.arange(count + 1) - 0.5 for count in mark.z.shape)
            plot.pcolormesh(columns, rows, mark.z, cmap=ramp, vmin=0, vmax=1, zorder=layer)
        case Mesh() if np.isfinite(mark.z).any():
            plot.plot_surface(
                *np.meshgrid(mark.x, mark.y),
                mark.z,
                color=to_rgba(mark.colour, 0.2),
                edgecolor=to_rgba(mark.colour, 0.3),
                linewidth=0.4,
                shade=False,
                zorder=layer,
            )


def fills_the_plot(chart: Chart) -> bool:
    return any(isinstance(mark, Contours | Region | Cells) for mark in chart.marks)


def labels(chart: Chart) -> dict[str, Line | Dots | Mesh]:
    """The first mark with each label."""
    found: dict[str, Line | Dots | Mesh] = {}
    for mark in chart.marks:
        if isinstance(mark, Line | Dots | Mesh) and mark.label:
            found.setdefault(mark.label, mark)
    return found


def legend(chart: Chart) -> dict[str, Line2D]:
    return {label: _swatch(mark) for label, mark in labels(chart).items()}


def _swatch(mark: Line | Dots | Mesh) -> Line2D:
    if isinstance(mark, Line):
        return Line2D([], [], **_line_style(mark))
    if isinstance(mark, Mesh):
        return Line2D([], [], color=mark.colour, linewidth=7, alpha=0.35)
    shades = {mark.colour} if isinstance(mark.colour, str) else set(mark.colour)
    is_star = mark.shape == "star"
    return Line2D(
        [],
        [],
        linestyle="",
        color=shades.pop() if len(shades) == 1 else colours.GREY,
        marker=_MARKERS[mark.shape],
        markersize=12 if is_star else 7,
        markeredgecolor=colours.INK,
        markeredgewidth=0.8 if is_star else 0,
    )


def _line_style(line: Line) -> dict[str, Any]:
    return {
        "color": line.colour,
        "linewidth": _POINTS_PER_PIXEL * line.width,
        "linestyle": "--" if line.dashed else "-",
        "alpha": line.opacity,
        "marker": "o" if line.dotted else "",
        "markersize": 2 + line.width,
        "markeredgewidth": 0,
    }


def _surroundings(low: float, high: float) -> tuple[float, float]:
    return low - _FAR * (high - low), high + _FAR * (high - low)
