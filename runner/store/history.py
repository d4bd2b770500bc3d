"""history.csv"""

import csv
import io
from functools import lru_cache
from pathlib import Path

import numpy as np

from runner.store import files
from runner.tables.table import Array

History = dict[str, Array]  # by column; the first is `epoch` or `step`

NAME = "history.csv"
NUMBER_FORMATS = {"float32": "%.9g", "float64": "%r"}  # the digits that each can hold

_CACHED_COLUMNS = 8  # a run's `gap` may equal its loss, and the next run has the same epochs


def axis(history: History) -> str:
    """What its rows are counted in."""
    return next(iter(history))


def times(history: History) -> Array:
    return history[axis(history)]


def write(folder: Path, history: History, dtype: str) -> None:
    epochs, *columns = (np.asarray(values, float).tobytes() for values in history.values())
    cells = [_cells(epochs, "%d"), *(_cells(column, NUMBER_FORMATS[dtype]) for column in columns)]
    body = "\n".join(map(",".join, zip(*cells, strict=True)))
    files.write(folder / NAME, f"{files.csv_text([history])}{body}\n")


def read(folder: Path, most_rows: int | None = None) -> History:
    """All rows, or a selection that keeps the early ones, where curves bend most."""
    with files.reading(folder / NAME):
        content = files.read(folder / NAME)
        header = csv.reader(line.decode() for line in io.BytesIO(content))
        names = next(header)  # which may span lines, as a column's name may
        is_ours = names[0] in ("epoch", "step") and "train_loss" in names
        if not (is_ours and content.endswith(b"\n")):
            raise ValueError("truncated or foreign")
        # A page reads a few rows from each of a thousand files, so only those become text.
        breaks = np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n"))
        breaks = breaks[header.line_num - 1 :]
        picked = _selection(len(breaks) - 1, most_rows)
        spans = zip(breaks[picked].tolist(), breaks[picked + 1].tolist(), strict=True)
        lines = [content[start + 1 : end].decode() for start, end in spans]
        table = np.loadtxt(lines, delimiter=",", ndmin=2)
        return dict(zip(names, table.T, strict=True))


@lru_cache(maxsize=16)
def _selection(rows: int, most: int | None) -> np.ndarray:
    if most is None or rows <= most:
        return np.arange(rows)
    return np.unique(np.ceil(np.linspace(0, 1, most) ** 2 * (rows - 1)).astype(int))


@lru_cache(maxsize=_CACHED_COLUMNS)
def _cells(column: bytes, number_format: str) -> list[str]:
    """Writing numbers is most of what a run's files cost, so a repeated one is written once."""
    values = np.frombuffer(column)
    is_new = np.append(True, values[1:] != values[:-1])
    texts = ((number_format + ",") * is_new.sum() % tuple(values[is_new].tolist())).split(",")[:-1]
    return texts if is_new.all() else np.array(texts, object)[is_new.cumsum() - 1].tolist()
