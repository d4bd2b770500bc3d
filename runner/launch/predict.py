"""Applies a stored model to new rows."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from runner import usercode
from runner.analysis import scores
from runner.data import frames
from runner.data.files import Dialect, read
from runner.data.sheet import Sheet
from runner.data.table import Array, Label, Schema
from runner.errors import UserError
from runner.store import files, runs
from runner.store.model import NAME, StoredModel
from runner.training.build import build_network

_BLOCK_ROWS = 16_384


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
    result = runs.read_result(folder)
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
    z = _outputs(model, x, folder)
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


@torch.no_grad()
def _outputs(model: StoredModel, x: Array, folder: Path) -> Array:
    if model.model.target:
        usercode.search_in(Path(model.origin))
        usercode.search_in(Path.cwd())
    dtype = next(iter(model.state_dict.values())).dtype
    sample = torch.linspace(0, 1, 7, dtype=dtype).expand(len(x) + 1, 7)
    network = build_network(model.model, model.schema.outputs, sample)
    theta = torch.zeros(network.size, dtype=dtype)
    shapes = {name: part.shape for name, part in network.parts(theta).items()}
    if shapes != {name: part.shape for name, part in model.state_dict.items()}:
        raise UserError(
            f"{model.model.target} no longer fits the weights in {folder / NAME}. Restore its code."
        )
    theta = network.join(model.state_dict).to(dtype)[None]
    blocks = (
        x[:, start : start + _BLOCK_ROWS] for start in range(0, max(1, x.shape[1]), _BLOCK_ROWS)
    )
    z = [
        network.forward(theta, torch.from_numpy(model.scaling.inputs(block)).to(dtype))[0]
        for block in blocks
    ]
    return model.scaling.own_outputs(torch.cat(z, dim=-1).double().numpy())
