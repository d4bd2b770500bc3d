"""Draws charts as PNG and GIF files. It uses no pyplot, so it needs no display."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FixedFormatter, FixedLocator, MaxNLocator, NullLocator
from PIL import Image

from runner.display import png_marks
from runner.display.charts.marks import Axis, Chart, ColourBar

_DPI, _ANIMATION_DPI = 130, 90
_FRAME_MS, _LAST_FRAME_MS = 120, 2000
_MOST_COLUMNS = 3

# A panel's layout, in inches. Fixed places spare matplotlib from measuring every label.
_WIDTH, _LONE_WIDTH, _PLOT_HEIGHT = 6.4, 7.6, 3.7
_LABEL_ROOM, _RIGHT, _ABOVE, _BELOW = 0.62, 0.3, 0.6, 0.7
_LEGEND_ROW, _LETTER, _SWATCH = 0.26, 0.085, 0.55

_LONGEST_LABEL, _LONGEST_TICK, _MOST_NAMES = 52, 18, 20
_CJK_FONTS = {
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Microsoft YaHei",
    "PingFang SC",
    "WenQuanYi Zen Hei",
}
_STYLE: dict[Any, Any] = {
    "font.size": 11,
    "text.color": "#1f2937",
    "axes.edgecolor": "#c3cad4",
    "axes.labelcolor": "#374151",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titley": 1,
    "grid.color": "#e8ebf0",
    "xtick.color": "#5b6675",
    "ytick.color": "#5b6675",
    "xtick.labelsize": 10,
    "ytick.labelsize": 10,
    "xtick.bottom": False,
    "ytick.left": False,
    "legend.fontsize": 10,
    "legend.frameon": False,
    "text.parse_math": False,  # a $ in a column's name is a dollar sign
    "text.usetex": False,
}


def draw(charts: Sequence[Chart]) -> bytes:
    """The charts side by side, in as many rows as they need."""
    buffer = io.BytesIO()
    _render(charts, _DPI).save(buffer, "png", compress_level=1)
    return buffer.getvalue()


def animate(charts: Sequence[Chart]) -> bytes:
    """A frame for each chart."""
    images = [_render([chart], _ANIMATION_DPI) for chart in charts]
    first, *rest = (image.quantize(128, Image.Quantize.FASTOCTREE) for image in images)
    buffer, durations = io.BytesIO(), [_FRAME_MS] * len(rest) + [_LAST_FRAME_MS]
    first.save(buffer, "gif", save_all=True, append_images=rest, duration=durations, loop=0)
    return buffer.getvalue()


def _render(charts: Sequence[Chart], dpi: int) -> Image.Image:
    rows = math.ceil(len(charts) / _MOST_COLUMNS)
    columns = math.ceil(len(charts) / rows)
    width = _LONE_WIDTH if len(charts) == 1 else _WIDTH
    legend_rows = max(_legend_shape(chart, width)[0] for chart in charts)
    height = _ABOVE + _PLOT_HEIGHT + _BELOW + max(1, legend_rows) * _LEGEND_ROW + 0.1
    fonts = ["DejaVu Sans", *sorted(_CJK_FONTS.intersection(font_manager.get_font_names()))]
    with (
        matplotlib.rc_context(_STYLE | {"font.family": fonts}),
        warnings.catch_warnings(),
        np.errstate(all="ignore"),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((columns * width, rows * height), dpi=dpi)
        canvas = FigureCanvasAgg(figure)
        for number, chart in enumerate(charts):
            row, column = divmod(number, columns)
            _panel(figure, chart, column * width, (rows - row) * height, width)
        canvas.draw()
        return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _panel(figure: Figure, chart: Chart, left: float, top: float, width: float) -> None:
    """Draw a chart whose top left corner lies at (left, top), in inches."""
    inches, bottom = figure.dpi_scale_trans, top - _ABOVE - _PLOT_HEIGHT
    title = _clipped(chart.title, int(width * 8.5))
    figure.text(left + 0.3, top - 0.38, title, size=12.5, weight="bold", transform=inches)
    if chart.note:
        note = textwrap.fill(chart.note, _LONGEST_LABEL, max_lines=8)
        backing = {"facecolor": "white", "edgecolor": "#c3cad4", "boxstyle": "round,pad=0.6"}
        middle = left + width / 2, bottom + _PLOT_HEIGHT / 2
        figure.text(*middle, note, ha="center", va="center", bbox=backing, transform=inches)
    if chart.x is None or chart.y is None:
        return

    def add_axes(x: float, y: float, across: float, up: float, **options: Any) -> Any:
        whole_x, whole_y = figure.get_size_inches()
        return figure.add_axes(
            (x / whole_x, y / whole_y, across / whole_x, up / whole_y), **options
        )

    y_ticks = _ticks(chart.y)
    indent = _LABEL_ROOM + _LETTER * _longest(y_ticks)
    across = width - indent - _RIGHT
    if chart.bar:
        across -= _LABEL_ROOM + _LETTER * _longest(_ticks(chart.bar.axis))
        _colour_bar(add_axes(left + indent + across + 0.2, bottom, 0.14, _PLOT_HEIGHT), chart.bar)
    if chart.z:
        box = left, bottom - 0.45, width, _PLOT_HEIGHT + 0.8
        plot = add_axes(*box, projection="3d", computed_zorder=False, facecolor="none")
        _three_axes(plot, chart.x, chart.y, chart.z)
    else:
        plot = add_axes(left + indent, bottom, across, _PLOT_HEIGHT)
        plot.grid(not png_marks.fills_the_plot(chart))
        x_ticks = _ticks(chart.x)
        room = across / (_LETTER * (_longest(x_ticks) + 1))
        _axis(plot, "x", chart.x, _thinned(x_ticks, int(room)))
        _axis(plot, "y", chart.y, y_ticks)
        plot.xaxis.set_label_coords(0.5, -0.36 / _PLOT_HEIGHT)
        plot.yaxis.set_label_coords((0.4 - indent) / across, 0.5)
    for layer, mark in enumerate(chart.marks, 2):
        png_marks.draw(plot, mark, chart, layer)

    if entries := png_marks.legend(chart):
        figure.legend(
            list(entries.values()),
            [f" {_clipped(label)}" for label in entries],  # a leading _ would hide a label
            ncols=_legend_shape(chart, width)[1],
            loc="upper center",
            bbox_to_anchor=(left + width / 2, bottom - _BELOW + 0.1),
            bbox_transform=inches,
            handlelength=1.5,
            handletextpad=0.2,
            columnspacing=1.2,
        )


def _legend_shape(chart: Chart, width: float) -> tuple[int, int]:
    """The rows and columns of a legend that fits under the plot, where it hides no data."""
    sizes = [_SWATCH + _LETTER * len(_clipped(label)) for label in png_marks.labels(chart)]
    if sum(sizes) <= width:
        return 1, len(sizes)
    columns = max(1, int(width / max(sizes)))
    return math.ceil(len(sizes) / columns), columns


def _axis(plot: Any, which: str, axis: Axis, ticks: dict[float, str]) -> None:
    drawn = getattr(plot, f"{which}axis")
    if axis.log:
        getattr(plot, f"set_{which}scale")("log")
    getattr(plot, f"set_{which}lim")(axis.low, axis.high)
    drawn.set_label_text(_clipped(axis.title, _LONGEST_LABEL if which == "x" else 42))
    drawn.set_minor_locator(NullLocator())
    drawn.set_major_locator(FixedLocator(list(ticks)))
    drawn.set_major_formatter(FixedFormatter(list(ticks.values())))


def _three_axes(plot: Any, x: Axis, y: Axis, z: Axis) -> None:
    plot.view_init(18, -58)
    for which, axis in zip("xyz", (x, y, z), strict=True):
        digits = min(7, len(f"{max(abs(axis.low), abs(axis.high)):.0f}"))
        getattr(plot, f"set_{which}lim")(axis.low, axis.high)
        getattr(plot, f"set_{which}label")(_clipped(axis.title, 24), labelpad=2 + 2 * digits)
        getattr(plot, f"{which}axis").set_pane_color("#fafbfc")
        plot.tick_params(which, labelsize=9, pad=digits if which == "z" else 0)
        plot.locator_params(which, nbins=4)


def _colour_bar(plot: Any, bar: ColourBar) -> None:
    spacing = np.geomspace if bar.axis.log else np.linspace
    edges, shades = spacing(bar.axis.low, bar.axis.high, 65), np.linspace(0, 1, 64)[:, None]
    plot.pcolormesh([0, 1], edges, shades, cmap=LinearSegmentedColormap.from_list("", bar.colours))
    _axis(plot, "y", bar.axis, _ticks(bar.axis))
    plot.xaxis.set_visible(False)
    plot.yaxis.set_label_position("right")
    plot.yaxis.set_tick_params(labelleft=False, labelright=True)
    plot.set_frame_on(False)


def _ticks(axis: Axis) -> dict[float, str]:
    """Each tick's label, by its place."""
    if axis.names is not None:
        named = {float(at): _clipped(name, _LONGEST_TICK) for at, name in axis.names.items()}
        return _thinned(named, _MOST_NAMES)
    if axis.log:
        low, high = math.floor(math.log10(axis.low)), math.ceil(math.log10(axis.high))
        places = 10.0 ** np.arange(low, high + 1, math.ceil((high - low) / 8))
        if axis.high < 1000 * axis.low:  # too few powers of 10
            places = np.outer(places, [1, 2, 5]).ravel()
    else:
        locator = MaxNLocator(7, steps=[1, 2, 5, 10], integer=axis.whole)
        places = np.asarray(locator.tick_values(axis.low, axis.high))
    return {at: _plain(at) for at in places.tolist() if axis.low <= at <= axis.high}


def _thinned(ticks: dict[float, str], most: int) -> dict[float, str]:
    step = math.ceil(len(ticks) / max(1, most)) or 1
    return dict(list(ticks.items())[::step])


def _plain(value: float) -> str:
    """Such as 0.01 or 1e-7, which need no typesetting."""
    if abs(value) >= 1e7:
        return np.format_float_scientific(value, 10, trim="-", exp_digits=1).replace("+", "")
    return f"{value + 0:.11g}".replace("e-0", "e-")


def _longest(ticks: dict[float, str]) -> int:
    return max(map(len, ticks.values()), default=0)


def _clipped(label: str, most: int = _LONGEST_LABEL) -> str:
    label = " ".join(label.split())
    return label if len(label) <= most else f"{label[: most - 1]}…"
