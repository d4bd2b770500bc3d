"""Fits axes to values."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from runner.analysis.values import show
from runner.display.charts.marks import Axis, Dots
from runner.tables.table import Array

Item = TypeVar("Item")

_MARGIN = 0.05  # of an axis, beyond the values at each end
_LOG_FROM = 10  # values that span this factor get a log scale
_LARGEST = 1e36  # beyond this a run has blown up, and float32 cannot hold a margin too
_WIDEST_LOG = 1e45  # the span of a log scale, past which its ticks are unreadable
_ROUNDING = 1e-9  # values that differ by less than this share are one value
_EDGE = 0.025  # of an axis: how far inside its end a marker stands for what lies beyond


def fitted(title: str, values: Array, ceiling: float = math.inf) -> Axis:
    """For the values up to `ceiling`, on a log scale if they vary widely."""
    values = values[(abs(values) < _LARGEST) & (values <= ceiling)]
    positive = values[values > 0]
    if len(positive) and values.min() >= 0:
        least, high = float(positive.min()), float(positive.max())
        if high > _LOG_FROM * least:
            low = max(least, high / _WIDEST_LOG)
            margin = (high / low) ** _MARGIN
            return Axis(title, low / margin, high * margin, log=True)
    return linear(title, values)


def linear(title: str, values: Array) -> Axis:
    values = values[abs(values) < _LARGEST]
    if not len(values):
        return Axis(title, 0, 1, names={})
    low, high = float(values.min()), float(values.max())
    varies = high - low > _ROUNDING * abs(high)
    pad = _MARGIN * (high - low if varies else abs(high)) or 1
    return Axis(title, low - pad, high + pad)


def time(unit: str, last: float) -> Axis:
    last = max(1.0, float(last))
    return Axis(unit, -0.02 * last, 1.03 * last, whole=True)


def categories(title: str, values: Sequence[Any]) -> Axis:
    """A place for each value, at 0, 1, 2 and so on."""
    names = [f"{value:.2g}" if isinstance(value, float) else show(value) for value in values]
    if len(set(names)) < len(names):  # two digits are too few to tell them apart
        names = [show(value) for value in values]
    return Axis(title, -0.5, len(values) - 0.5, names=dict(enumerate(names)))


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def in_order(values: Sequence[Any]) -> list[Any]:
    """The distinct values: numbers by size, lists of numbers likewise, then the rest as text."""

    def place(value: Any) -> tuple[int, Any]:
        if is_number(value):
            return 0, value
        if isinstance(value, list) and all(map(is_number, value)):
            return 1, value
        return 2, show(value)

    return sorted({repr(value): value for value in values}.values(), key=place)


def fraction(axis: Axis, values: Array) -> Array:
    """How far along the axis each value lies, from 0 to 1."""
    if axis.log:
        return np.log(np.maximum(values, axis.low) / axis.low) / math.log(axis.high / axis.low)
    return (values - axis.low) / (axis.high - axis.low)


def value_at(axis: Axis, share: float) -> float:
    if axis.log:
        return float(axis.low * (axis.high / axis.low) ** share)
    return axis.low + share * (axis.high - axis.low)


def top(axis: Axis) -> float:
    """Where to mark a value that lies above the axis."""
    return value_at(axis, 1 - _EDGE)


def bottom(axis: Axis) -> float:
    return value_at(axis, _EDGE)


def drawable(axis: Axis, values: Array) -> Array:
    """On a log scale, 0 lies at the least value shown. What is not finite lies far above."""
    if not axis.log:
        return values
    least = values[values > 0].min(initial=axis.high)
    return np.fmin(np.maximum(values, least), _LARGEST)


def within(axis: Axis, dots: Dots) -> list[Dots]:
    """The dots, with a triangle at the edge of the y axis in place of each that lies beyond."""
    above, below = ~(dots.y <= axis.high), dots.y < axis.low
    if not (above.any() or below.any()):
        return [dots]

    def part(chosen: np.ndarray, **changes: Any) -> Dots:
        fields: dict[str, Any] = vars(dots) | {"x": dots.x[chosen], "y": dots.y[chosen]}
        if not isinstance(dots.colour, str):
            fields["colour"] = np.array(dots.colour)[chosen].tolist()
        if dots.runs is not None:
            fields["runs"] = dots.runs[chosen]
        return Dots(**fields | changes)

    parts = [part(~above & ~below)]
    edges = ((above, top(axis), "up", "above"), (below, bottom(axis), "down", "below"))
    for beyond, height, way, word in edges:
        if beyond.any():
            y, shape = np.full(beyond.sum(), height), f"triangle-{way}"
            parts.append(part(beyond, y=y, shape=shape, size=9, label=f"{word} the axis"))
    return parts


def evenly(items: Sequence[Item], most: int) -> list[Item]:
    """At most `most` of the items, from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(most, len(items)))
    return [items[place] for place in places.round().astype(int)]
