"""Finds columns that alone give the answer away, as a copy of the target does."""

import math

import numpy as np

from runner.data.splits import Rows
from runner.tables.table import Array, Column

_FEWEST_ROWS, _MOST_ROWS = 16, 2000  # fewer agree by chance, and more tell nothing new
_FEWEST_TO_EXPLAIN = 5  # rows outside the commonest class; fewer can line up by chance
_SHARE_OF_MISTAKES = 0.02  # of those that a constant guess makes
_SHARE_OF_VARIANCE = 1e-4


def find(columns: list[Column], rows: Rows, y: Array, classifies: bool) -> list[str]:
    """`y` is the target of `rows`. An amount that follows from its only column is just a law."""
    step = math.ceil(len(rows) / _MOST_ROWS)
    rows, y = rows[::step], y[::step]
    if len(rows) < _FEWEST_ROWS or (len(columns) == 1 and not classifies):
        return []
    gives_away = _tells_classes if classifies else _tells_amounts
    return [c.name for c in columns if gives_away(c.values[rows], c.labels is not None, y)]


def _tells_classes(values: Array, categorical: bool, y: Array) -> bool:
    classes = y.astype(int)
    sizes = np.bincount(classes)
    to_explain = len(y) - sizes.max()
    if to_explain < _FEWEST_TO_EXPLAIN:
        return False
    groups = np.unique(values, return_inverse=True)[1]  # gaps are one group, and come last
    counts = np.bincount(groups * len(sizes) + classes, minlength=(groups.max() + 1) * len(sizes))
    counts = counts.reshape(-1, len(sizes))
    mistakes = len(y) - counts.max(axis=1).sum()
    if categorical:  # a category of one row is right by memory alone
        mistakes += np.sum(counts.sum(axis=1) == 1)
    else:  # each class should take one stretch of the numbers
        stretches = np.count_nonzero(np.diff(counts.argmax(axis=1))) + 1
        mistakes += max(0, stretches - np.count_nonzero(sizes))
    return bool(mistakes <= _SHARE_OF_MISTAKES * to_explain)


def _tells_amounts(values: Array, categorical: bool, y: Array) -> bool:
    if categorical:
        groups = np.unique(values, return_inverse=True)[1]
        sizes = np.bincount(groups)
        left = y - (np.bincount(groups, y) / sizes)[groups]
        return len(sizes) <= len(y) / 2 and bool(left.var() < _SHARE_OF_VARIANCE * y.var())
    known = ~np.isnan(values)
    if known.sum() < max(_FEWEST_ROWS, len(y) / 2):
        return False
    with np.errstate(all="ignore"):  # a constant has no correlation
        return bool(np.corrcoef(values[known], y[known])[0, 1] ** 2 > 1 - _SHARE_OF_VARIANCE)
