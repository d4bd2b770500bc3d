"""The page's tables, as text."""

from dataclasses import dataclass
from typing import Any

from runner.analysis.ranking import Ranking
from runner.analysis.result import Result
from runner.display import grids
from runner.display.charts.curves import SPLIT_NAMES

_MOST_METRICS = 60


@dataclass
class PageTable:
    """The first cell of a row names it."""

    title: str
    header: list[str]
    rows: list[list[str]]
    shaded: bool = False  # each count by its share of its row
    essential: int = 0  # the first columns, which hovering over a run shows


def number(value: Any, digits: int = 4) -> str:
    if value is None:
        return ""
    if isinstance(value, float) and 10**digits <= abs(value) < 1e7:
        return f"{value:.0f}"
    return f"{value + 0:.{digits}g}" if isinstance(value, float) else str(value)


def headline(result: Result) -> str:
    """How good a finished run is, on the rows furthest from training."""
    scores, split = [], result.last_split
    for metric in dict.fromkeys([*result.metric_names[1:2], result.rank_by]):
        name = f"{split}_{metric}"
        scores.append(f"{result.scale(metric).title} {number(result.metrics.get(name))}")
        if result.baseline.get(name) is not None:
            scores[-1] += f" (a constant guess has {number(result.baseline[name])})"
    return f"On the {SPLIT_NAMES[split]} rows: {', '.join(scores)}."


def of_run(result: Result, most: int) -> list[PageTable]:
    """Each has at `most` that many rows and columns."""
    tables = [
        _abridged("Scores", grids.score_rows(result), _MOST_METRICS),
        _abridged("Parameters", grids.parameter_rows(result), most),
        _confusion(result, most),
    ]
    return [table for table in tables if table]


def of_ranking(ranking: Ranking) -> PageTable:
    """The terminal's table, and then the mean of every other score.

    The ranking score moves up beside the rank, where no screen is too narrow to show it.
    """
    header, *body = grids.ranking_rows(ranking)
    summaries = [setting.summary for setting in ranking.settings]
    names = dict.fromkeys(name for summary in summaries for name in summary)
    others = [name for name in names if name != ranking.metric]
    score = header.index(ranking.metric)
    rows = []
    for (*cells, outcome), summary in zip(body, summaries, strict=True):
        row = [number(cell, 6 if column == score else 2) for column, cell in enumerate(cells)]
        row.insert(1, row.pop(score))
        means = [number(summary[name][0]) if name in summary else "" for name in others]
        rows.append([*row, outcome.replace("_", " "), *means])
    header.insert(1, header.pop(score))
    return PageTable("", [*header, *others], rows, essential=len(header))


def _abridged(title: str, rows: grids.Rows, most: int) -> PageTable | None:
    if not rows:
        return None
    if max(len(rows), len(rows[0])) > most + 1:
        title = f"{title}, in part: result.json has them all"
    kept = [*rows[:-1][:most], rows[-1]]
    header, *body = ([number(cell) for cell in row[: most + 1]] for row in kept)
    return PageTable(title, header, body)


def _confusion(result: Result, most: int) -> PageTable | None:
    if not result.confusion or not result.classes or len(result.classes) > most:
        return None
    pairs = zip(result.classes, result.confusion, strict=True)
    return PageTable(
        f"Confusion matrix of the {SPLIT_NAMES[result.last_split]} rows",
        ["actual ↓ predicted →", *map(str, result.classes)],
        [[str(name), *map(str, counts)] for name, counts in pairs],
        shaded=True,
    )
