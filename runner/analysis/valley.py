"""Where the score is best along the rate: between the rates that were tried, despite noise."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from runner.tables.table import Array

AS_WELL = 0.03  # a rate does as well as the best with this much more error, or within the noise
_LEAST_NOISE = 0.005  # of the error; runs without repeats are no more exact than others
_HIDDEN = 1.5  # slopes hide noise, so there is about this much more than a zigzag shows
_CLIFF = 3  # a parabola rises less in one step from its lowest point than in two the other way
_REDRAWS = 50  # of the noise, which tell its effect to a tenth

# The error of a best rate without noise, in steps of the grid, or halves of a wider floor.
_BETWEEN = 1 / 8  # from a parabola, as valleys are lopsided
_ON_THE_GRID = 12**-0.5  # without one: that of rounding

Edge = Literal["lowest", "highest", "both"]


@dataclass(frozen=True)
class Valley:
    rate: float  # the best
    low: float  # the rates from `low` to `high` do as well
    high: float
    error: float  # the standard error of the best rate's logarithm
    edge: Edge | None  # the end of the rates tried that does best, so that `rate` is only a bound


def valley(rates: Array, costs: Array) -> Valley:
    """`costs` are (rates, repeats), in rising order of rate. Some rate's are all finite.

    They are logarithms of an error, so that 0.01 is 1%, and infinite where a run diverged.
    """
    x, y = np.log(rates), costs.mean(1)
    noise = max(_LEAST_NOISE, _noise_of_repeats(costs), _zigzag(y))
    level = y.min() + max(math.log1p(AS_WELL), 2 * noise)
    centre, depth = _bottom(x, y, noise)
    low, high = (
        math.exp(side * _reach(side * x, y, side * centre, depth, level)) for side in (-1, 1)
    )

    draws = np.random.default_rng(0).normal(y, noise, (_REDRAWS, len(y)))
    scatter = np.std([_bottom(x, draw, noise)[0] for draw in draws])
    step = max(np.gradient(x)[y.argmin()], np.diff(x).mean(), math.log(high / low) / 2)
    misfit = step * (_BETWEEN if depth < y.min() else _ON_THE_GRID)
    at_lowest, at_highest = y[[0, -1]] <= y.min() + noise
    edge: Edge | None = "lowest" if at_lowest else None
    if at_highest:
        edge = "both" if at_lowest else "highest"
    return Valley(math.exp(centre), low, high, math.hypot(scatter, misfit), edge)


def _noise_of_repeats(costs: Array) -> float:
    """The standard error of a rate's mean. What a seed or fold does to all rates is no noise."""
    near = costs[_among_best(costs.mean(1), 1 / 3)]
    rates, repeats = near.shape
    if rates < 2 or repeats < 2:
        return 0.0
    left = near - near.mean(0) - near.mean(1, keepdims=True) + near.mean()
    return math.sqrt((left**2).sum() / ((rates - 1) * (repeats - 1)) / repeats)


def _zigzag(y: Array) -> float:
    """How far the costs are from falling to their lowest and then rising."""
    y = y[_among_best(y, 1 / 2)]
    sides = y[: y.argmin() + 1], y[y.argmin() :][::-1]
    rises = np.concatenate([side - np.minimum.accumulate(side) for side in sides])
    return _HIDDEN * math.sqrt((rises**2).mean())


def _among_best(y: Array, share: float) -> np.ndarray:
    return np.isfinite(y) & (y <= np.sort(y)[int(share * len(y))])


def _bottom(x: Array, y: Array, noise: float) -> tuple[float, float]:
    """The lowest point of a parabola through the valley's floor and a point on each slope."""
    best = int(y.argmin())
    floor = np.flatnonzero(y <= y[best] + 4 * noise)
    first, last = floor[0], floor[-1]
    before, after = y[:first][::-1] - y[best], y[last + 1 :] - y[best]
    down, up = _is_slope(before, after), _is_slope(after, before)
    # Beside a cliff or an end, the other slope gives a second point.
    span = np.arange(max(0, first - down * (2 - up)), min(len(y), last + up * (2 - down) + 1))
    span = span[np.isfinite(y[span])]
    if len(span) >= 3:
        a, b, c = np.linalg.lstsq(np.vander(x[span] - x[best], 3), y[span])[0]
        halfway = np.concatenate([x[:1], (x[1:] + x[:-1]) / 2, x[-1:]])
        if a > 0 and halfway[first] <= x[best] - b / (2 * a) <= halfway[last + 1]:
            return x[best] - b / (2 * a), min(y[best], c - b**2 / (4 * a))
    return x[floor].mean(), y[best]


def _is_slope(rises: Array, opposite: Array) -> bool:
    """Whether the first of the points beyond the floor belongs to the valley, and is no cliff."""
    if not len(rises) or not math.isfinite(rises[0]):
        return False
    return len(opposite) < 2 or bool(rises[0] <= _CLIFF * opposite[:2].max())


def _reach(x: Array, y: Array, centre: float, depth: float, level: float) -> float:
    """The highest x at which the cost is at most `level`. It stops short of any divergence."""
    inner, height = max((centre, depth), *zip(x[y <= level], y[y <= level], strict=True))
    outer, beyond = min(zip(x[x > inner], y[x > inner], strict=True), default=(inner, math.inf))
    near, wanted, far = np.sqrt(np.array([height, level, beyond]) - depth)  # straight on a parabola
    return float(inner + (outer - inner) * (wanted - near) / (far - near))
