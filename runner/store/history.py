"""history.csv"""

import csv
import io
from pathlib import Path

import numpy as np

from runner.store import files
from runner.tables.table import Array

History = dict[str, Array]  # by column; the first is `epoch` or `step`

NAME = "history.csv"
NUMBER_FORMATS = {"float32": "%.9g", "float64": "%r"}  # the digits that each can hold


def axis(history: History) -> str:
    """What its rows are counted in."""
    return next(iter(history))


def times(history: History) -> Array:
    return history[axis(history)]


def write(folder: Path, history: History, dtype: str) -> None:
    table = np.column_stack(list(history.values()))
    line = ",".join(["%d", *[NUMBER_FORMATS[dtype]] * (len(history) - 1)]) + "\n"
    body = line * len(table) % tuple(table.ravel().tolist())
    files.write(folder / NAME, files.csv_text([history]) + body)


def read(folder: Path, most_rows: int | None = None) -> History:
    """All rows, or a selection that keeps the early ones, where curves bend most."""
    with files.reading(folder / NAME):
        lines = io.BytesIO(files.read(folder / NAME))
        names = next(csv.reader(map(bytes.decode, lines)))  # a column's name may span lines
        rows = lines.readlines()
        is_ours = names[0] in ("epoch", "step") and "train_loss" in names
        if not (is_ours and rows[-1].endswith(b"\n")):
            raise ValueError("truncated or foreign")
        picked = [rows[i].decode() for i in _selection(len(rows), most_rows)]
        table = np.loadtxt(picked, delimiter=",", ndmin=2)
        return dict(zip(names, table.T, strict=True))


def _selection(rows: int, most: int | None) -> np.ndarray:
    if most is None or rows <= most:
        return np.arange(rows)
    return np.unique(np.ceil(np.linspace(0, 1, most) ** 2 * (rows - 1)).astype(int))
