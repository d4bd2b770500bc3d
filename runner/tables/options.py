"""What the user can say about a table. conf/dataset/table.yaml explains each key."""

from dataclasses import dataclass
from typing import Literal

from runner.errors import UserError
from runner.keys import Count, Name, Names, Whole


@dataclass(frozen=True)
class _Options:
    # Unlisted. Dates are text, letter case and leading zeros never count, a workbook's cells are
    # read as text, and no column is left out for being a counter or a copy.
    basic_reading: bool = False


@dataclass(frozen=True)
class Dialect(_Options):
    """How a file is written."""

    header: bool | None = None
    label_rows: Whole | None = None
    separator: Name | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: Name | None = None
    sheet: Name | None = None


@dataclass(frozen=True)
class RowOptions(_Options):
    """Which of the user's rows and columns to use, and what their values mean."""

    features: Names | None = None
    exclude: Names | None = None
    categorical: Names | None = None
    positive: Name | bool | None = None
    missing: Literal["fill", "drop"] = "fill"
    missing_values: Names | None = None
    max_categories: Count | None = None
    test_seed: Whole | None = 0

    @property
    def fills(self) -> bool:
        return self.missing == "fill"

    @property
    def picks_columns(self) -> bool:
        return bool(self.missing_values or self.features or self.exclude or self.categorical)


@dataclass(frozen=True)
class FrameOptions(RowOptions):
    """With the keys that name the target and overrule guesses, which arrays do not need."""

    target: Name | None = None
    numeric: Names | None = None
    match_case: bool | None = None
    date_format: Name | None = None
    totals: bool | None = None
    group: Name | bool | None = None
    time: Name | bool | None = None

    def __post_init__(self) -> None:
        for key, value in (("group", self.group), ("time", self.time)):
            if value is True:
                raise UserError(f"dataset.{key}=true is not valid. Name a column, or use false.")


@dataclass(frozen=True)
class TableOptions(FrameOptions, Dialect):
    path: Name | None = None


@dataclass(frozen=True)
class ArrayOptions(RowOptions):
    path: Name | None = None
