"""The look that all plots share. They are drawn without pyplot, so no display is needed."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator
from PIL import Image

from runner.tables.table import Array

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#555555"]
SPLIT_COLOURS = {"train": COLOURS[0], "val": COLOURS[2], "test": COLOURS[1]}
SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}
MODEL_COLOUR = "#D55E00"

_CJK_FONTS = {
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Microsoft YaHei",
    "PingFang SC",
    "WenQuanYi Zen Hei",
}
_RC: dict[Any, Any] = {
    "font.size": 12,
    "axes.titlesize": 13,
    "axes.titley": 1.02,  # a fixed place saves measuring every label
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "lines.linewidth": 2,
    "legend.fontsize": 11,
    "legend.framealpha": 0.9,
    "text.parse_math": False,  # a $ in a column's name is a dollar sign
    "text.usetex": False,
}


@contextmanager
def figure(width: float = 8, height: float = 5) -> Iterator[Figure]:
    fonts = ["DejaVu Sans", *sorted(_CJK_FONTS.intersection(font_manager.get_font_names()))]
    with (
        matplotlib.rc_context(_RC | {"font.family": fonts}),
        warnings.catch_warnings(),
        np.errstate(all="ignore"),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        made = Figure((width, height), dpi=150)
        FigureCanvasAgg(made)
        made.subplots_adjust(
            left=1.05 / width, right=1 - 0.3 / width, bottom=0.13, top=0.9, wspace=0.27
        )
        yield made


def render(made: Figure) -> Image.Image:
    made.canvas.draw()
    return Image.fromarray(np.asarray(made.canvas.buffer_rgba())).convert("RGB")  # type: ignore[attr-defined]


def png(made: Figure) -> bytes:
    buffer = io.BytesIO()
    render(made).save(buffer, "png", compress_level=3)
    return buffer.getvalue()


def legend(axes: Axes, loc: str = "best", **placing: Any) -> None:
    """Unlike `axes.legend()`, keeps users' labels that start with an underscore."""
    drawn = [*(a for a in axes.collections if isinstance(a, PathCollection)), *axes.lines]
    artists = [a for a in drawn if not re.fullmatch(r"(_child\d+)?", str(a.get_label()))]
    if 0 < len(artists) <= 14:
        labels = [f" {clipped(str(artist.get_label()))}" for artist in artists]
        axes.legend(artists, labels, loc=loc, handletextpad=0.4, **placing)  # type: ignore[call-overload]


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def clipped(label: str, most: int = 48) -> str:
    return label if len(label) <= most else f"{label[: most - 1]}…"


def scale(axes: Axes, which: str, values: Array, ceiling: float = math.inf) -> None:
    """Fit an axis to the values up to `ceiling`, on a log scale if they span a factor of 10."""
    values = values[np.isfinite(values) & (values <= min(ceiling, 1e100))]
    positive = values[values > 0]
    if len(positive) and values.min() >= 0 and positive.max() > 10 * positive.min():
        low, high = max(positive.min(), positive.max() * 1e-45), positive.max()
        margin = (high / low) ** 0.05
        axes.set(**{f"{which}scale": "log", f"{which}lim": (low / margin, high * margin)})
        log_ticks(getattr(axes, f"{which}axis"), low / margin, high * margin)
    elif len(values):
        margin = (
            0.05 * np.ptp(values)
            if np.ptp(values) > 1e-9 * abs(values[0])
            else 0.05 * abs(values[0]) or 1
        )
        axes.set(**{f"{which}lim": (values.min() - margin, values.max() + margin)})


def log_ticks(axis: Axis, low: float, high: float) -> None:
    """Plain labels such as 0.01, which need no maths typesetting."""
    powers = MaxNLocator(7, integer=True, steps=[1, 2, 3, 5, 10]).tick_values(
        math.log10(low), math.log10(high)
    )
    ticks = 10.0 ** np.unique(np.floor(powers))
    if high < 500 * low:
        ticks = np.outer(ticks, [1, 2, 5]).ravel()
    axis.set_major_locator(FixedLocator(ticks.tolist()))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(
        FuncFormatter(lambda value, _: f"{value:g}".replace("e-0", "e-").replace("e+0", "e"))
    )
