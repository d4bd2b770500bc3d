"""The rows to predict for, from a file or from Python, as a stored model's inputs."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from runner.data import notes
from runner.data.encoding import Feature, Schema, as_inputs
from runner.errors import UserError
from runner.store.model import SharedModel
from runner.tables import arrays, files, frames
from runner.tables.options import Dialect
from runner.tables.sheet import Sheet, Wanted
from runner.tables.table import Column

_ARRAY_FILES = (".npy", ".npz")


@dataclass(frozen=True)
class Inputs:
    x: np.ndarray  # (D, N); or if `as_given`, (N, ...)
    empty: np.ndarray  # the rows that the model cannot take; `x` has zeros for them
    gaps: dict[str, int] = field(default_factory=dict)  # missing values, by column
    unknown: dict[str, int] = field(default_factory=dict)  # rare or unseen categories, by column
    as_given: bool = False


def read(data: Any, model: SharedModel, dialect: Dialect, keep: list[str]) -> Sheet | np.ndarray:
    """A sheet with the model's columns, or for a model of arrays perhaps an array (N, ...)."""
    schema = model.schema
    names = [feature.name for feature in schema.features]
    if isinstance(data, str | os.PathLike) and Path(data).suffix.lower() in _ARRAY_FILES:
        (data,) = arrays.read(Path(data), "x")
    if hasattr(data, "keys") and not frames.has_names(data) and set(names) <= set(data.keys()):
        data = dict(data)  # one row of a data frame

    if not isinstance(data, str | os.PathLike) and not frames.has_names(data):
        if model.as_given and not names:  # a module may take other lengths than it trained on
            array = frames.to_numpy(data)
            if array.dtype.kind not in "biuf":
                raise UserError("The data holds text. Give numbers.")
            is_one_row = array.shape == schema.shape and array.ndim
            return array[None] if is_one_row else array
        if schema.shape is None:
            sheet = _in_training_order(data, names)
        else:
            array = _shaped(frames.to_numpy(data), schema.shape)
            if array.dtype.kind in "biuf" and np.isfinite(array).all():
                return array
            if not names:
                raise UserError("The data holds text, NaN or infinity. Give finite numbers.")
            sheet = _in_training_order(array, names)
    elif not names:
        raise UserError(
            f"The model takes rows of shape {schema.shape}. Give an array, or an .npy file."
        )
    elif frames.has_names(data):
        sheet = Sheet.of(frames.to_arrow(data), "The data")
    else:
        sheet = files.read(Path(data), _wanted(schema, keep), dialect)
    return replace(sheet, missing_values=tuple(schema.reading.missing_values))


def encode(rows: Sheet | np.ndarray, model: SharedModel) -> Inputs:
    schema = model.schema
    if isinstance(rows, np.ndarray):
        x, empty = _as_trained(rows, schema), np.zeros(len(rows), bool)
        return Inputs(x if model.as_given else as_inputs(x), empty, as_given=model.as_given)
    columns = [_column(rows, feature) for feature in schema.features]
    empty = np.zeros(len(rows.table), bool)
    for feature, column in zip(schema.features, columns, strict=True):
        if not feature.fills:
            empty |= np.isnan(feature.codes(column))
    x = schema.encode(columns, np.arange(len(rows.table)))
    x[:, empty] = 0
    if schema.shape is not None:
        x = as_inputs(_as_trained(x.T, schema))
    return Inputs(x, empty, notes.gaps(columns), notes.uncoded(schema, columns))


def _wanted(schema: Schema, keep: list[str]) -> Wanted:
    categorical = [feature for feature in schema.features if feature.categories is not None]
    return Wanted(
        names=[feature.name for feature in schema.features],
        as_text=[*keep, *(feature.name for feature in categorical)],
        labels=[label for feature in categorical for label in feature.categories or ()],
        reading=schema.reading,
        keeps_empty_rows=True,
    )


def _column(sheet: Sheet, feature: Feature) -> Column:
    at = sheet.find(feature.name, "the model")
    if feature.categories is not None:
        return sheet.categories(at, match_case=True)  # the feature matches the spellings
    if feature.date_format:
        return sheet.days(at, feature.date_format)
    return sheet.numbers(at)


def _in_training_order(data: Any, names: list[str]) -> Sheet:
    table = frames.to_arrow(data)
    if table.num_columns == 1 and len(table) == len(names) > 1:  # one row
        table = frames.to_arrow([table[0].to_pylist()])
    if table.num_columns != len(names):
        raise UserError(
            f"The data has {table.num_columns} columns. Give these {len(names)}: {names}."
        )
    return Sheet.of(table.rename_columns(names), "The data")


def _shaped(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape[1:] == shape:
        return array
    one_value_a_row = shape in ((), (1,)) and array.shape[1:] in ((), (1,))
    if array.shape == shape or one_value_a_row:
        return array.reshape(-1, *shape)
    wanted = ", ".join(map(str, ("rows", *shape)))
    raise UserError(f"The data has shape {array.shape}. Give it the shape ({wanted}).")


def _as_trained(array: np.ndarray, schema: Schema) -> np.ndarray:
    """In the training array's type, unless that is whole and would change a value."""
    with np.errstate(all="ignore"):
        cast = np.ascontiguousarray(array, schema.dtype)
    if cast.dtype.kind == "f" or np.array_equal(cast, array):
        return cast
    return np.ascontiguousarray(array)
