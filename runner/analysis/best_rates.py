"""Finds each value's best rate, in a sweep of the rate and one other number."""

import math

import numpy as np

from runner.analysis.edges import allows, is_fraction
from runner.analysis.ranking import Entry, Setting
from runner.analysis.sizes import Sizes, is_positive
from runner.analysis.trend import LEAST_POINTS, Point, Trend
from runner.analysis.valley import valley
from runner.analysis.values import RATE, grouped
from runner.tables.table import Array

_LEAST_GROWTH = 2  # from the largest size to the next


def trend(settings: list[Setting]) -> Trend | None:
    """None for any other kind of sweep."""
    settings = [setting for setting in settings if is_positive(setting.values.get(RATE))]
    if len({setting.values[RATE] for setting in settings}) < LEAST_POINTS:
        return None
    keys = dict.fromkeys(key for setting in settings for key in setting.values if key != RATE)
    columns = {key: [setting.values.get(key) for setting in settings] for key in keys}
    varied = [key for key, values in columns.items() if len(set(map(repr, values))) > 1]
    if len(varied) != 1 or varied[0].startswith("model.init"):
        return None
    key, run = varied[0], settings[0].runs[0]
    sizes = Sizes.of(key, columns[key])
    if sizes is None or (not sizes.growing and is_fraction(key, run, sizes.largest)):
        return None

    points = []
    for alike in grouped(settings, lambda setting: sizes.size(setting.values.get(key))):
        value = alike[0].values.get(key)
        if size := sizes.size(value):
            points.append(_point(value, size, alike))
    points.sort(key=lambda point: point.size)
    size = points[-1].size * max(_LEAST_GROWTH, points[-1].size / points[-2].size)
    size = sizes.size(sizes.value(size)) or size  # a whole number, if the others are
    return Trend(sizes, points, size if _can_train(run, key, sizes.value(size)) else None)


def _point(value: object, size: float, settings: list[Setting]) -> Point:
    """A rate that diverged or was pruned bounds the valley. One that lacks repeats is left out."""
    settings = sorted(settings, key=lambda setting: setting.values[RATE])
    repeats, costs = max(len(setting.finished) for setting in settings), {}
    for setting in settings:
        if setting.pruned or any(run.result.status == "diverged" for run in setting.runs):
            costs[setting.values[RATE]] = [math.inf] * repeats
        elif len(setting.finished) == repeats:
            runs = sorted(setting.finished, key=lambda run: run.repeat)
            costs[setting.values[RATE]] = [run.result.cost(setting.metric) for run in runs]
    rates, table = tuple(costs), np.array(list(costs.values()))
    pruned = sum(setting.pruned for setting in settings)
    if len(rates) - pruned < LEAST_POINTS or not np.isfinite(table).any():
        return Point(value, size, rates, None, pruned > 0)
    return Point(value, size, rates, valley(np.array(rates), _log_errors(table, settings)))


def _log_errors(costs: Array, settings: list[Setting]) -> Array:
    """An error is a loss, or the distance from 1 of a share such as accuracy."""
    scored = next(setting for setting in settings if setting.finished)
    rises = scored.finished[0].result.scale(scored.metric).higher_is_better
    errors = 1 + costs if rises and -1 <= costs.min() <= 0 else costs
    # A best of 0 or below has no logarithm, so the others count by how far above it they are.
    nonzero = errors[np.isfinite(errors) & (errors != 0)]
    unit = abs(nonzero.min()) if len(nonzero) else 1
    return np.log(errors - errors.min() + unit)


def _can_train(run: Entry, key: str, value: object) -> bool:
    rows = run.result.rows.get("train")
    if key == "train.batch_size" and rows and isinstance(value, int) and value > rows:
        return False
    return allows(run, key, value)
