"""Applies a stored model to new rows."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from runner.analysis import scores
from runner.data.encoding import Schema
from runner.errors import UserError
from runner.execution import inference
from runner.store import files, run_files
from runner.store.model import StoredModel
from runner.tables import frames
from runner.tables.files import Dialect, read
from runner.tables.sheet import Sheet
from runner.tables.table import Array, Label


@dataclass(frozen=True)
class Predictions:
    """One entry for each input row. A row with a missing value or an unseen category is empty."""

    prediction: np.ndarray  # numbers, with NaN for empty; or class labels, with None
    probabilities: dict[Label, Array]  # by class; empty for regression
    empty: int
    unusable_columns: list[str]  # where the empty rows' faults lie
    skipped: int  # rows of a file that were blank throughout, and have no entry

    def __len__(self) -> int:
        return len(self.prediction)

    def __getitem__(self, row: Any) -> Any:
        return self.prediction[row]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.prediction, dtype, copy=copy)

    def to_csv(self) -> str:
        header = ["prediction", *(f"probability_{label}" for label in self.probabilities)]
        columns = [
            [value if value == value else None for value in column.tolist()]  # not NaN
            for column in (self.prediction, *self.probabilities.values())
        ]
        return files.csv_text([header]) + files.csv_text(zip(*columns, strict=True))


def predict(folder: Path, data: Any, dialect: Dialect) -> Predictions:
    """`data` is a file, a data frame, a dict of columns, a list of records or an array."""
    result = run_files.read_result(folder)
    if result and result.status in ("diverged", "failed"):
        raise UserError(
            f"The run in {folder} {result.status}, so it cannot predict. Train it again."
        )
    model = StoredModel.read(folder)
    schema, rows = model.schema, _sheet(data, model.schema, dialect)
    columns = [
        (rows.numbers if feature.categories is None else rows.categories)(
            rows.find(feature.name, "the model")
        )
        for feature in schema.features
    ]
    x = schema.encode(columns, np.arange(len(rows.table)))
    pairs = zip(schema.features, columns, strict=True)
    unusable = {feature.name: np.isnan(feature.codes(column)) for feature, column in pairs}
    empty = np.logical_or.reduce(list(unusable.values()))
    counts = int(empty.sum()), [name for name in unusable if unusable[name].any()], rows.gaps
    x[:, empty] = 0
    z = inference.outputs(model, x, folder)
    if schema.classes is None:
        return Predictions(np.where(empty, np.nan, z), {}, *counts)
    labels = np.array([*schema.classes, None], object)[
        np.where(empty, -1, scores.predicted_classes(z))
    ]
    chances = np.where(empty, np.nan, scores.probabilities(z))
    return Predictions(labels, dict(zip(schema.classes, chances, strict=True)), *counts)


def _sheet(data: Any, schema: Schema, dialect: Dialect) -> Sheet:
    names = [feature.name for feature in schema.features]
    if isinstance(data, str | os.PathLike):
        return read(Path(data), names, dialect, wary=schema.decimal == "comma")
    if hasattr(data, "keys") and set(names) <= set(data.keys()) and not frames.has_names(data):
        data = dict(data)  # one row of a data frame
    table = frames.to_arrow(data)
    if not frames.has_names(data):  # columns are in the order that the model was trained with
        if table.num_columns == 1 and len(table) == len(names) > 1:
            table = frames.to_arrow([table[0].to_pylist()])
        if table.num_columns != len(names):
            raise UserError(
                f"The data has {table.num_columns} columns. Give these {len(names)}: {names}."
            )
        table = table.rename_columns(names)
    return Sheet.of(table, "The data")
