"""What every dataset yields."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]  # float64 throughout
Label = str | int | float

TELLING_ROWS = 2000  # for a guess about columns; more tell nothing new
MOST_CODES = 10  # a target with more whole values than this holds amounts
_ROUNDING = 1e-14  # a few dozen steps of a float64


@dataclass(frozen=True)
class Column:
    """Numbers, or positions in `labels` for text. NaN is a missing value."""

    name: str
    values: Array
    labels: tuple[str, ...] | None = None
    boolean: bool = False  # the labels stand for False and True
    exact: bool = False  # labels such as Aa and AA, or 3.1 and 3.10, are different things
    date_format: str | None = None  # the numbers are days since 1970, read from dates of this form
    maybe_codes: bool = False  # of a target: the numbers might stand for classes
    positive: float | None = None  # of a target: the value that the user calls positive

    @property
    def count(self) -> int:
        """Of its different values."""
        return len(np.unique(self.values[~np.isnan(self.values)]))


@dataclass(frozen=True)
class Reading:
    """How the training file was read. The model keeps it, to read new files the same way."""

    decimal: str | None = None
    encoding: str | None = None  # None for UTF-8
    missing_values: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    features: list[Column]  # empty where the inputs are an `array`
    target: Column
    test_rows: int = 0  # how many of the last rows the dataset sets aside
    truth: tuple[list[float], float] | None = None  # the weights and bias that made it
    notes: list[str] = field(default_factory=list)
    reading: Reading = Reading()
    plot_span: tuple[float, float] | None = None  # of a single feature
    plot_inputs: bool = True  # false: always plot predicted against actual
    array: np.ndarray | None = None  # inputs (N, ...) that keep their shape and type
    as_given: bool = False  # whether those reach the model untouched
    target_array: np.ndarray | None = None  # the target as given, if that was an array of numbers
    split_sizes: dict[str, int] | None = None  # where its rows come split by split
    group: Column | None = None  # rows with the same value stay in one split
    time: Column | None = None  # the rows with the greatest values are held out
    ids: list[Column] = field(default_factory=list)  # the columns that look like repeating ids


def as_label(number: float) -> Label:
    return int(number) if number.is_integer() else number


def numbered(count: int) -> list[str]:
    """Names for inputs that have none."""
    return [f"x{i}" for i in range(1, count + 1)]


def spread_sample(values: np.ndarray) -> np.ndarray:
    """Up to `TELLING_ROWS` of them, evenly spaced."""
    return values[:: max(1, math.ceil(len(values) / TELLING_ROWS))]


def is_level(values: Array) -> bool:
    """Whether the values differ by no more than rounding does, as 0.3 and 0.1 + 0.2."""
    low, high = float(values.min()), float(values.max())
    return math.isclose(low, high, rel_tol=_ROUNDING)
