"""Learns from the training rows how to encode each column: what fills a gap, and what is pooled."""

from dataclasses import replace

import numpy as np

from runner.data.encoding import BLANK, OTHER, Feature
from runner.data.scaling import is_cheap_to_factor
from runner.data.splits import Rows
from runner.tables.table import Array, Column

_FEWEST_ROWS = 2  # a category's weight would only memorise a lone row
# The categories of all columns together make no more inputs, nor cells, than train in seconds,
_MOST_INPUTS, _MOST_CELLS = 2000, 20_000_000
_ALWAYS_ALLOWED = 64  # but a column of states or weeks is kept whole, however long the table


def as_they_are(columns: list[Column], train: Rows) -> list[Feature]:
    """For rows without gaps. Each training category is kept."""
    features = []
    for column in columns:
        feature = Feature(column.name, exact=column.exact, date_format=column.date_format)
        if column.labels is not None:
            seen = np.unique(column.values[train]).astype(int)
            feature = replace(feature, categories=[column.labels[i] for i in seen])
        features.append(feature)
    return features


def filling(
    columns: list[Column], train: Rows, amounts: Array | None, max_categories: int | None
) -> list[Feature]:
    """Features that give every row inputs. `amounts` is the training target, if it is a number."""
    most = max_categories or _most_categories(columns)
    numbers = [column for column in columns if column.labels is None]
    residuals = None
    if amounts is not None and any(len(column.labels or ()) > most for column in columns):
        residuals = _residuals(numbers, train, amounts)
    return [
        _number(column, train)
        if column.labels is None
        else _category(column, train, most, residuals)
        for column in columns
    ]


def _number(column: Column, train: Rows) -> Feature:
    """The mean fills gaps. Unlike the median, it is no row's own value."""
    values = column.values[train]
    marked = bool(np.isnan(values).any())
    return Feature(column.name, date_format=column.date_format, fill=_mean(values), marked=marked)


def _mean(values: Array) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else 0.0


def _category(column: Column, train: Rows, most: int, residuals: Array | None) -> Feature:
    names = list(dict.fromkeys([*(column.labels or ()), BLANK]))
    codes = np.nan_to_num(column.values[train], nan=names.index(BLANK)).astype(int)
    counts = np.bincount(codes, minlength=len(names))
    seen = np.flatnonzero(counts)
    commonest = seen[np.argsort(-counts[seen], kind="stable")]
    frequent = commonest[counts[commonest] >= _FEWEST_ROWS]

    bands: dict[str, str] = {}
    if len(seen) - len(frequent) <= 1 and len(seen) <= most:  # a pool of one would only rename it
        categories = [names[i] for i in seen]
    else:
        own = frequent[: most - 1]
        if len(frequent) >= most and residuals is not None:
            banded = _bands(frequent[most // 2 :], codes, residuals, (most - 1) // 2)
            bands = {names[code]: band for code, band in banded.items()}
            own = frequent[: most // 2] if bands else own
        # The pool comes first, so every other category has an input and is penalised alike.
        named = [OTHER, *(names[i] for i in np.sort(own)), *sorted(set(bands.values()))]
        categories = list(dict.fromkeys(named))

    position = {category: i for i, category in enumerate(categories)}
    category_of = [position.get(bands.get(name, name), 0) for name in names]
    shares = np.bincount(category_of, counts, len(categories)) / len(train)
    return Feature(column.name, categories, column.exact, shares.tolist(), bands or None)


def _most_categories(columns: list[Column]) -> int:
    """The largest allowance for each column that keeps the whole table within bounds."""
    sizes = np.array([len(column.labels) + 1 for column in columns if column.labels], int)
    budget = min(_MOST_INPUTS, _MOST_CELLS // len(columns[0].values)) if columns else 0
    most = max(budget, _ALWAYS_ALLOWED)
    while most > _ALWAYS_ALLOWED and np.minimum(sizes, most).sum() > budget:
        most -= 1
    return most


def _residuals(numbers: list[Column], train: Rows, amounts: Array) -> Array:
    """What a straight fit on the numeric columns leaves of the target."""
    residuals = amounts - amounts.mean()
    if not (numbers and is_cheap_to_factor(len(numbers), len(train))):
        return residuals
    x = np.array([column.values[train] for column in numbers])
    x -= np.array([[_mean(values)] for values in x])
    x[np.isnan(x)] = 0
    weights = np.linalg.lstsq(x.T, residuals)[0]
    return np.asarray(residuals - weights @ x)


def _bands(members: np.ndarray, codes: np.ndarray, residuals: Array, count: int) -> dict[int, str]:
    """Pools categories with others of like effect, such as cheap postcodes with cheap ones.

    There are no bands unless the categories differ by more than their noise.
    """
    rows = np.bincount(codes)
    means = np.bincount(codes, residuals) / np.maximum(rows, 1)
    spare_rows = len(codes) - np.count_nonzero(rows)
    row_variance = np.sum((residuals - means[codes]) ** 2) / spare_rows
    effects = means[members] - means[members].mean()
    noise = row_variance / rows[members]
    signal = effects.var() - noise.mean()
    if count < 2 or signal <= noise.mean():
        return {}
    effects *= signal / (signal + noise)  # shrinks the effects that rest on few rows
    edges = np.linspace(effects.min(), effects.max(), count + 1)[1:-1]
    _, bands = np.unique(np.digitize(effects, edges), return_inverse=True)
    digits = len(str(count))
    return {
        int(code): f"(band {band + 1:0{digits}})" for code, band in zip(members, bands, strict=True)
    }
