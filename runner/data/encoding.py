"""How a table's columns become a model's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.tables.table import Array, Column, Label


@dataclass(frozen=True)
class Feature:
    """One input column. Each category after the first gets a 0/1 input of its own."""

    name: str
    categories: Sequence[str] | None = None

    @property
    def inputs(self) -> list[str]:
        if self.categories is None:
            return [self.name]
        return [f"{self.name}={category}" for category in self.categories[1:]]

    def codes(self, column: Column) -> Array:
        """The column's numbers, or its positions in `categories` (NaN if it has none there)."""
        if self.categories is None:
            return column.values
        position = {category.lower(): i for i, category in enumerate(self.categories)}
        lookup = [position.get(label.lower(), np.nan) for label in column.labels or ()]
        return np.array([*lookup, np.nan])[np.nan_to_num(column.values, nan=-1).astype(int)]


@dataclass(frozen=True)
class Schema:
    features: Sequence[Feature]
    target: str
    classes: Sequence[Label] | None  # None for regression
    outputs: int
    decimal: str | None = None  # the training file's mark

    @property
    def inputs(self) -> list[str]:
        return [name for feature in self.features for name in feature.inputs]

    def encode(self, columns: Sequence[Column], rows: NDArray[np.intp]) -> Array:
        """Inputs (D, N) for the given rows. A missing value or unseen category gives NaN."""
        x = np.empty((len(self.inputs), len(rows)))
        at = 0
        for feature, column in zip(self.features, columns, strict=True):
            width = len(feature.inputs)
            if feature.categories is None:
                column.values.take(rows, out=x[at], mode="clip")  # "clip" spares a copy
            else:
                codes = feature.codes(column)[rows]
                x[at : at + width] = codes == np.arange(1, width + 1)[:, None]
                x[at : at + width, np.isnan(codes)] = np.nan
            at += width
        return x

    def to_plain(self) -> dict[str, Any]:
        """As model.pt stores it."""
        return vars(self) | {"features": [vars(feature) for feature in self.features]}

    @classmethod
    def from_plain(cls, content: dict[str, Any]) -> "Schema":
        fields = dict(content)
        return cls([Feature(**each) for each in fields.pop("features")], **fields)
