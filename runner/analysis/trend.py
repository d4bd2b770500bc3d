"""The best rate as a power of another swept number, such as a width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from runner.analysis.sizes import Sizes
from runner.analysis.valley import Valley

LEAST_POINTS = 3  # of a trend, or of a valley: two always lie on a line
_ERRORS = 1.96  # standard errors to each side, for an interval of 95%
_USUAL = 0.5  # the standard deviation of exponents, which lie between about -1 and 1


@dataclass(frozen=True)
class Point:
    """One value of the key."""

    value: Any
    size: float
    rates: tuple[float, ...]  # that were tried, rising
    valley: Valley | None  # unless too few of them have a score
    pruned: bool = False  # whether that is the reason

    @property
    def is_located(self) -> bool:
        return self.valley is not None and self.valley.edge is None


@dataclass(frozen=True)
class Law:
    """log(rate) = level + exponent * (log(size) - centre)"""

    exponent: float
    level: float
    centre: float
    end: float  # the logarithm of the largest size
    exponent_error: float
    level_error: float

    @classmethod
    def through(cls, points: Sequence[Point]) -> "Law | None":
        """Weighted least squares. Points that scatter beyond their errors widen the intervals."""
        known = [
            (p.size, p.valley.rate, p.valley.error) for p in points if p.valley and p.is_located
        ]
        if len(known) < LEAST_POINTS:
            return None
        sizes, rates, errors = np.transpose(known)
        x, y, weights = np.log(sizes), np.log(rates), errors**-2
        centre, level = np.average(x, weights=weights), np.average(y, weights=weights)
        leverage = weights @ (x - centre) ** 2
        exponent = weights @ ((x - centre) * y) / leverage
        scatter = max(1, weights @ (y - level - exponent * (x - centre)) ** 2 / (len(x) - 2))
        exponent_error, level_error = np.sqrt(scatter / np.array([leverage, weights.sum()]))
        return cls(*map(float, (exponent, level, centre, x.max(), exponent_error, level_error)))

    @property
    def exponents(self) -> tuple[float, float]:
        margin = _ERRORS * self.exponent_error
        return self.exponent - margin, self.exponent + margin

    @property
    def is_supported(self) -> bool:
        """Whether the runs tell more of the exponent than was known without them."""
        return self.exponent_error <= _USUAL

    def fitted(self, size: float) -> float:
        return math.exp(self.level + self.exponent * (math.log(size) - self.centre))

    def rate(self, size: float) -> float:
        """Past the largest size it follows the exponent only as far as that is sure."""
        doubt = self.exponent_error**2 / (self.exponent_error**2 + _USUAL**2)
        beyond = max(0, math.log(size) - self.end)
        return self.fitted(size) * math.exp(-doubt * self.exponent * beyond)

    def rates(self, size: float) -> tuple[float, float]:
        """The interval of `fitted`."""
        error = math.hypot(self.level_error, self.exponent_error * (math.log(size) - self.centre))
        factor = math.exp(_ERRORS * error)
        return self.fitted(size) / factor, self.fitted(size) * factor


@dataclass(frozen=True)
class Check:
    """The rate that the smaller values alone predict for the largest."""

    value: Any
    rate: float
    held: bool  # whether it does as well there as the best


@dataclass(frozen=True)
class Trend:
    sizes: Sizes
    points: list[Point]  # by rising size
    next_size: float | None  # at which to test it, unless the key cannot go that high

    @property
    def key(self) -> str:
        return self.sizes.key

    @cached_property
    def fit(self) -> Law | None:
        return Law.through(self.points)

    @property
    def law(self) -> Law | None:
        """The fit, if the data support it. The largest value refutes it even from an edge."""
        is_refuted = self.check and not self.check.held and not self.points[-1].is_located
        return self.fit if self.fit and self.fit.is_supported and not is_refuted else None

    @cached_property
    def check(self) -> Check | None:
        *smaller, last = self.points
        law = Law.through(smaller)
        if not (law and law.is_supported and last.valley):
            return None
        rate = law.rate(last.size)
        if not last.rates[0] <= rate <= last.rates[-1] and last.valley.edge:
            return None  # it was not tried
        return Check(last.value, rate, last.valley.low <= rate <= last.valley.high)

    def to_json(self) -> dict[str, Any]:
        law, check, prediction = self.law, self.check, None
        if law and self.next_size:
            prediction = {
                "value": self.sizes.value(self.next_size),
                "rate": law.rate(self.next_size),
                "interval": list(law.rates(self.next_size)),
            }
        return {
            "key": self.key,
            "values": [_point_json(point) for point in self.points],
            "exponent": law and law.exponent,
            "interval": law and list(law.exponents),
            "coefficient": law and law.fitted(1),
            "next": prediction,
            "check": check and vars(check),
        }


def _point_json(point: Point) -> dict[str, Any]:
    valley = point.valley
    return {
        "value": point.value,
        "rate": valley and valley.rate,
        "as_good": valley and [valley.low, valley.high],
        "edge": valley and valley.edge,
    }
