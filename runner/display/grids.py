"""The tables in a summary: as rows of cells, and as lines that fit a terminal."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.analysis.ranking import Ranking, Standing
from runner.analysis.result import SPLIT_PREFIXES, Result
from runner.analysis.values import show
from runner.analysis.wording import WIDTH
from runner.display.text import table
from runner.store.history import History, axis, times

Rows = list[list[Any]]  # the first is the header

_MOST_ROWS = 20  # about a screen, with the sentences around it
_FEW_MORE = 5  # rows that are shown anyway, rather than a line saying that they are not
_HISTORY_ROWS = 11  # the start, and each tenth of the way
_SHORT_CELL = 30  # characters of a long name or list, where a table would be too wide
_MOST_CLASSES = 12  # whose confusion matrix can still be read


def history_rows(history: History) -> Rows:
    names = [name for name in history if name.startswith(SPLIT_PREFIXES)]
    names.sort(key=lambda name: not name.endswith("_loss"))
    last = len(times(history)) - 1
    picked = np.unique(np.linspace(0, last, _HISTORY_ROWS).round().astype(int))
    body = [[int(times(history)[i]), *(float(history[n][i]) for n in names)] for i in picked]
    return [[axis(history), *names], *body]


def score_rows(result: Result) -> Rows:
    """Each metric on each split, beside a constant guess's on the rows furthest from training."""
    if result.status not in ("finished", "pruned"):
        return []
    splits = [split for split in ("train", "val", "test") if f"{split}_loss" in result.metrics]
    corner = "final" if result.best_time is None else f"{result.axis} {result.best_time}"
    rows: Rows = [[corner, *splits, f"constant guess on {result.last_split}"]]
    for metric in result.metric_names:
        scores = [result.metrics.get(f"{split}_{metric}") for split in splits]
        guess = result.baseline.get(f"{result.last_split}_{metric}")
        rows.append([result.scale(metric).title, *scores, guess])
    return rows if result.baseline else [row[:-1] for row in rows]


def confusion_rows(result: Result) -> Rows:
    if not result.confusion or not result.classes or len(result.classes) > _MOST_CLASSES:
        return []
    header = [f"{result.last_split} confusion matrix", *(f"predicted {c}" for c in result.classes)]
    body = [[f"actual {c}", *row] for c, row in zip(result.classes, result.confusion, strict=True)]
    if _is_too_wide(table([header, *body])):
        header = [f"{result.last_split}, predicted:", *result.classes]
    return [header, *body]


def parameter_rows(result: Result) -> Rows:
    if result.weights is None or result.status != "finished":
        return []
    names = [*result.weights, "bias"]
    learned: list[Any] = [*result.weights.values(), result.bias]
    if isinstance(result.bias, list):  # a column for each class
        body = [[name, *values] for name, values in zip(names, learned, strict=True)]
        return [["parameter", *(result.classes or ())], *body]
    columns = {"parameter": names, "learned": learned}
    if result.truth:
        true = [*result.truth["weights"].values(), result.truth["bias"]]
        columns["true"] = true
        columns["error"] = [f"{a - b:+.2g}" for a, b in zip(learned, true, strict=True)]
    if result.optimum:
        columns["optimum"] = [*result.optimum["weights"].values(), result.optimum["bias"]]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def ranking_rows(ranking: Ranking) -> Rows:
    keys = list(ranking.settings[0].values)
    repeats = any(len(setting.runs) > 1 for setting in ranking.settings)
    ending = ["spread", "repeats"] if repeats else ["diagnosis"]
    rows: Rows = [["rank", *keys, ranking.metric, *ending]]
    for rank, setting in enumerate(ranking.settings, 1):
        result = setting.runs[0].result
        if setting.pruned:
            outcome = f"pruned at {setting.length:,}"
        elif repeats and setting.standing == Standing.TRAINED:
            outcome = f"{len(setting.scores)} of {len(setting.runs)}"
        else:
            outcome = result.diagnosis or result.status
        row: list[Any] = [None if setting.standing == Standing.LOST else rank]
        row += [show(setting.values.get(key)) for key in keys]
        spread = [0 if setting.identical else setting.spread] if repeats else []
        rows.append([*row, setting.last_score, *spread, outcome])
    return rows


def ranking_lines(ranking: Ranking) -> list[str]:
    """Where the table is too wide, it gives up room for the swept keys, and keeps the scores."""
    header, *body = abridged(ranking_rows(ranking))
    lines = table([header, *body], left=0)
    if _is_too_wide(lines):
        leaves = [name.rpartition(".")[2] for name in header]
        header = leaves if len(set(leaves)) == len(leaves) else header
        lines = table([header, *body], left=0)
    if _is_too_wide(lines):
        lines = table([header, *body], left=0, longest=_SHORT_CELL)
    return _with_gap(lines, len(ranking.settings), "summary.csv")


def fitted(rows: Rows, file: str, left: int = 1) -> list[str]:
    """As much of a table as fits a screen. `file` has all of it."""
    if not rows:
        return []
    shown, columns = abridged(rows), len(rows[0])
    lines = table(shown, left)
    kept = min(columns, WIDTH // 3)  # a column takes three places at least
    while _is_too_wide(lines):
        lines = table([row[:kept] for row in shown], left, longest=_SHORT_CELL)
        if _is_too_wide(lines):
            kept -= 1
    lines = _with_gap(lines, len(rows) - 1, file)
    return lines if kept == columns else [*lines, f"  ... more columns in {file}"]


def abridged(rows: Rows) -> Rows:
    """A table's header, its first rows and its last."""
    return rows if len(rows) - 1 <= _MOST_ROWS + _FEW_MORE else [*rows[:_MOST_ROWS], rows[-1]]


def _with_gap(lines: list[str], rows: int, file: str) -> list[str]:
    hidden = rows - (len(lines) - 1)
    return [*lines[:-1], f"  ... {hidden:,} more in {file}", lines[-1]] if hidden else lines


def _is_too_wide(lines: Sequence[str]) -> bool:
    return max(map(len, lines)) > WIDTH
