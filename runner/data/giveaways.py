"""Finds columns that give the answer away, as a copy of the target or the parts of a total do."""

import re
from collections.abc import Iterator

import numpy as np

from runner.data.splits import Rows
from runner.errors import listing
from runner.tables.table import Array, Column, spread_sample

_FEWEST_ROWS = 16  # fewer agree by chance
_FEWEST_TO_EXPLAIN = 5  # rows outside the commonest class; fewer can line up by chance
_SHARE_OF_MISTAKES = 0.02  # of those that a constant guess makes
_SHARE_OF_VARIANCE = 1e-4
_MOST_PARTS = 30  # as many as a questionnaire has items
_SYMBOL = re.compile(r"[a-zA-Z]\d*")


def notes(columns: list[Column], rows: Rows, target: Column, classifies: bool) -> Iterator[str]:
    """`target` is that of `rows`."""
    rows, y = spread_sample(rows), spread_sample(target.values)
    if names := _alone(columns, rows, y, classifies):
        subject = f"'{names[0]}' alone" if len(names) == 1 else f"Each of {listing(names)}"
        yield (
            f"{subject} gives '{target.name}' away. If it is not known before the answer is, "
            "leave it out with dataset.exclude."
        )
    elif not classifies and (names := _together(columns, rows, y, target.name)):
        yield (
            f"Together, {listing(names)} give '{target.name}' away. If they are not known before "
            "the answer is, leave them out with dataset.exclude."
        )


def _alone(columns: list[Column], rows: Rows, y: Array, classifies: bool) -> list[str]:
    """An amount may follow from its only column, as in a formula."""
    if len(rows) < _FEWEST_ROWS or (len(columns) == 1 and not classifies):
        return []
    gives_away = _tells_classes if classifies else _tells_amounts
    return [c.name for c in columns if gives_away(c.values[rows], c.labels is not None, y)]


def _together(columns: list[Column], rows: Rows, y: Array, target: str) -> list[str]:
    """The columns of which an amount is the sum, difference, mean, product or ratio.

    Other weights, or names such as x1 and y, mark a formula to fit.
    """
    amounts = [column for column in columns if column.labels is None]
    values = np.array([y, *(each.values[rows] for each in amounts)])
    logs = np.log(np.where(values > 0, values, np.nan))
    forms = [values, logs]
    if np.isnan(values).any():
        forms.append(np.nan_to_num(values))  # a blank part may count as 0
    for form in forms:
        parts, weights = _exact_fit(form)
        names = [amounts[at - 1].name for at in parts]
        if len(parts) < 2 or all(map(_SYMBOL.fullmatch, [*names, target])):
            continue
        plain = weights.round() if form is logs else np.sign(weights) * abs(weights).mean()
        if np.allclose(weights, plain, rtol=0.05):
            return names
    return []


def _exact_fit(values: Array) -> tuple[list[int], Array]:
    """The few rows of `values` that add up to its first, and their weights; or none."""
    gaps = np.isnan(values)
    order = 1 + gaps[1:].sum(axis=1).argsort(kind="stable")
    lost = np.logical_or.accumulate(gaps[np.append(0, order)])  # with each further column
    usable = order[lost[1:].mean(axis=1) <= 0.5]
    values = values[:, ~lost[len(usable)]]
    if values.shape[1] < _FEWEST_ROWS or len(usable) < 2:
        return [], np.zeros(0)
    values = values - values.mean(axis=1, keepdims=True)
    y, others = values[0], values[usable]
    left, enough = y, _SHARE_OF_VARIANCE * (y @ y)
    rounding = 1e-12 * np.square(others).sum(axis=1) + np.finfo(float).tiny
    parts: list[int] = []
    while left @ left > enough:  # forward selection
        gains = (others @ left) ** 2 / (np.square(others).sum(axis=1) + rounding)
        if len(parts) >= min(_MOST_PARTS, len(y) / 3) or gains.max() < left @ left / _MOST_PARTS:
            return [], np.zeros(0)
        parts.append(int(usable[gains.argmax()]))
        axis = others[gains.argmax()] / np.linalg.norm(others[gains.argmax()])
        left, others = left - axis * (axis @ left), others - np.outer(others @ axis, axis)

    def fit(chosen: list[int]) -> Array:
        return np.linalg.lstsq(values[chosen].T, y)[0]

    for part in list(parts):  # an early choice may only have resembled the true parts
        rest = [other for other in parts if other != part]
        if np.square(y - fit(rest) @ values[rest]).sum() <= enough:
            parts = rest
    return sorted(parts), fit(sorted(parts))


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
