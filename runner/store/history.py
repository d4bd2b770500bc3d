"""history.csv"""

import csv
import io
from pathlib import Path

import numpy as np

from runner.store import files
from runner.tables.table import Array

History = dict[str, Array]  # by column; the first is `epoch`

NAME = "history.csv"
NUMBER_FORMATS = {"float32": "%.9g", "float64": "%r"}  # the digits that each can hold


def write(folder: Path, history: History, dtype: str) -> None:
    table = np.column_stack(list(history.values()))
    line = "%d" + f",{NUMBER_FORMATS[dtype]}" * (len(history) - 1) + "\n"
    body = (line * len(table)) % tuple(table.ravel().tolist())
    files.write(folder / NAME, files.csv_text([history]) + body)


def read(folder: Path, most_rows: int | None = None) -> History:
    """All rows, or a selection that keeps the early ones, where curves bend most."""
    with files.reading(folder / NAME):
        text = io.StringIO(files.read(folder / NAME).decode(), newline="")
        names, body = next(csv.reader(text)), text.read()
        *lines, after_last_line = body.split("\n")
        if after_last_line or names[:2] != ["epoch", "train_loss"]:
            raise ValueError("truncated or foreign")
        if most_rows and len(lines) > most_rows:
            picked = np.ceil(np.linspace(0, 1, most_rows) ** 2 * (len(lines) - 1)).astype(int)
            lines = [lines[i] for i in dict.fromkeys(picked.tolist())]
        table = np.loadtxt(lines, delimiter=",", ndmin=2)
        return dict(zip(names, table.T, strict=True))
