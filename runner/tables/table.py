"""What every dataset yields."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]  # float64 throughout
Label = str | int | float


@dataclass(frozen=True)
class Column:
    """Numbers, or positions in `labels` for text. NaN is a missing value."""

    name: str
    values: Array
    labels: tuple[str, ...] | None = None
    boolean: bool = False  # the labels stand for False and True


@dataclass(frozen=True)
class Table:
    features: list[Column]
    target: Column
    test_rows: int = 0  # how many of the last rows the dataset sets aside
    truth: tuple[list[float], float] | None = None  # the weights and bias that made it
    notes: list[str] = field(default_factory=list)
    decimal: str | None = None
    plot_span: tuple[float, float] | None = None  # of a single feature
    plot_inputs: bool = True  # false: always plot predicted against actual


def as_label(number: float) -> Label:
    return int(number) if number.is_integer() else number
