"""A swept key as a size: a number, or a list of widths that grow in proportion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from runner.analysis.values import show


@dataclass(frozen=True)
class Sizes:
    key: str
    largest: Any  # of the swept values
    growing: tuple[int, ...] = ()  # in a list, the places of the items that differ between runs

    @classmethod
    def of(cls, key: str, values: Sequence[Any]) -> "Sizes | None":
        """None unless two of the values have sizes. Others may be 0 or null, and have none."""
        if len(numbers := {value for value in values if is_positive(value)}) > 1:
            return cls(key, max(numbers))
        if not all(_is_list_like(value, values[0]) for value in values):
            return None
        items = enumerate(zip(*values, strict=True))
        growing = tuple(place for place, item in items if len(set(item)) > 1)
        sizes = cls(key, max(values), growing)
        return sizes if growing and all(map(sizes.size, values)) else None

    def size(self, value: Any) -> float | None:
        """A list has that of its first growing item, if it is in proportion to the swept ones."""
        if is_positive(value):
            return float(value)
        if not self.growing or not _is_list_like(value, self.largest):
            return None
        size = value[self.growing[0]]
        return float(size) if self.value(size) == list(value) else None

    def value(self, size: float) -> Any:
        """The inverse of `size`."""
        if not self.growing:
            return _like(self.largest, size)
        factor = size / self.largest[self.growing[0]]
        return [
            _like(item, item * factor) if place in self.growing else item
            for place, item in enumerate(self.largest)
        ]


def is_positive(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def _is_list_like(value: Any, other: Any) -> bool:
    are_lists = isinstance(value, list | tuple) and isinstance(other, list | tuple)
    return are_lists and len(value) == len(other) and all(map(is_positive, value))


def _like(example: float, number: float) -> float:
    return round(number) if type(example) is int else float(show(number))
