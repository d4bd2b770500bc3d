"""How a table's columns become a model's inputs."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from dataclasses import fields as fields_of
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.tables import labels
from runner.tables.table import Array, Column, Label, Reading, numbered

BLANK = "(blank)"  # the category of a missing value
OTHER = "(other)"  # the category of rare and unseen ones


@dataclass(frozen=True)
class Feature:
    """One column. Each category after the first gets a 0/1 input of its own.

    Without `fill` or `shares`, a missing value or an unseen category gives NaN.
    """

    name: str
    categories: Sequence[str] | None = None
    exact: bool = False  # a label must be spelt just as its category is
    shares: Sequence[float] | None = None  # of each category among the training rows
    bands: Mapping[str, str] | None = None  # labels that share a category, and which one
    date_format: str | None = None
    fill: float | None = None  # the training rows' mean
    marked: bool = False  # a second input is 1 where the value was filled

    @property
    def inputs(self) -> list[str]:
        if self.categories is not None:
            return [f"{self.name}={category}" for category in self.categories[1:]]
        return [self.name, f"{self.name}={BLANK}"] if self.marked else [self.name]

    @property
    def fills(self) -> bool:
        return self.fill is not None or self.shares is not None

    def codes(self, column: Column) -> Array:
        """The column's numbers, or its positions in `categories` (NaN if it has none there)."""
        if self.categories is None:
            return column.values
        position = {category: i for i, category in enumerate(self.categories)}
        position |= {label: position[band] for label, band in (self.bands or {}).items()}
        uses = Counter(map(labels.loose, position))
        loose = {labels.loose(label): i for label, i in position.items()}
        near = {} if self.exact else {key: i for key, i in loose.items() if uses[key] == 1}
        texts = column.labels or ()
        lookup = [position.get(text, near.get(labels.loose(text), np.nan)) for text in texts]
        lookup.append(position.get(BLANK, np.nan) if self.fills else np.nan)
        return np.array(lookup, float)[np.nan_to_num(column.values, nan=-1).astype(int)]

    def encode(self, column: Column, rows: NDArray[np.intp], out: Array) -> None:
        """Write the rows' inputs into `out`, which holds zeros."""
        if self.categories is None:
            column.values.take(rows, out=out[0], mode="clip")  # "clip" spares a copy
            if self.fill is not None:
                gaps = np.isnan(out[0])
                out[0, gaps] = self.fill
                out[1:, gaps] = 1
            return
        codes = self.codes(column)[rows]
        own = np.flatnonzero(codes > 0)
        out[codes[own].astype(int) - 1, own] = 1
        unknown = np.isnan(codes)
        if self.shares is None:
            out[:, unknown] = np.nan
        elif self.categories[0] != OTHER:  # no pool to join, so it counts as the average row
            out[:, unknown] = np.array(self.shares[1:])[:, None]


@dataclass(frozen=True)
class Schema:
    features: Sequence[Feature]  # empty for arrays whose rows are not flat
    target: str
    classes: Sequence[Label] | None  # None for regression
    outputs: int
    reading: Reading = field(default_factory=Reading)
    shape: tuple[int, ...] | None = None  # of one row of an array; None for a table
    dtype: str | None = None  # NumPy's name for an array's type; None for a table

    @cached_property
    def inputs(self) -> list[str]:
        if self.shape is not None:
            return numbered(math.prod(self.shape))
        return [name for feature in self.features for name in feature.inputs]

    @property
    def row_shape(self) -> tuple[int, ...]:
        """Of one row's inputs, as a user's module gets them."""
        return (len(self.inputs),) if self.shape is None else tuple(self.shape)

    @property
    def indicators(self) -> NDArray[np.bool_]:
        """For each input, whether it is the 0 or 1 of a category or of a filled gap."""
        if self.shape is not None:
            return np.zeros(len(self.inputs), bool)
        flags = [name != feature.name for feature in self.features for name in feature.inputs]
        return np.array(flags, bool)

    @property
    def markers(self) -> NDArray[np.bool_]:
        """For each input, whether it marks a filled gap."""
        names = {feature.inputs[1] for feature in self.features if feature.marked}
        return np.array([name in names for name in self.inputs], bool) & self.indicators

    def encode(self, columns: Sequence[Column], rows: NDArray[np.intp]) -> Array:
        """Inputs (D, N) for the given rows."""
        x = np.zeros((len(self.inputs), len(rows)))
        start = 0
        for feature, column in zip(self.features, columns, strict=True):
            end = start + len(feature.inputs)
            feature.encode(column, rows, out=x[start:end])
            start = end
        return x

    def to_plain(self) -> dict[str, Any]:
        """As model.pt stores it."""
        content = _by_field(self) | {"features": list(map(_by_field, self.features))}
        reading = content.pop("reading")
        return content | _by_field(reading)

    @classmethod
    def from_plain(cls, content: dict[str, Any]) -> "Schema":
        fields = dict(content)
        features = [Feature(**each) for each in fields.pop("features")]
        reading = {key: fields.pop(key) for key in vars(Reading()) if key in fields}
        return cls(features, reading=Reading(**reading), **fields)


def as_inputs(array: np.ndarray) -> np.ndarray:
    """An array (N, ...) as a view (D, N), in its own type."""
    return array.reshape(len(array), math.prod(array.shape[1:])).T


def _by_field(instance: Any) -> dict[str, Any]:
    """`asdict` would copy each value, for every run of a sweep."""
    return {each.name: getattr(instance, each.name) for each in fields_of(instance)}
