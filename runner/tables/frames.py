"""Data frames, dicts of columns and lists of records as Arrow tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from runner.errors import UserError
from runner.tables.table import numbered


def to_arrow(data: Any) -> pa.Table:
    """From a data frame, a dict of columns, records, or an array (as columns x1, x2 and so on)."""
    try:
        if not has_names(data):
            x = to_numpy(data)
            if x.ndim > 2:
                raise UserError(f"The data has shape {x.shape}. Reshape it to (rows, features).")
            columns = x.T if x.ndim == 2 else x[None]
            data = dict(zip(numbered(len(columns)), columns, strict=True))
        elif isinstance(data, list):
            data = {name: [record.get(name) for record in data] for name in data[0]}
        elif isinstance(data, pa.Table):
            return data
        return pa.table({str(name): _column(data[name]) for name in getattr(data, "columns", data)})
    except (pa.ArrowException, ValueError) as error:
        raise UserError(f"The data is not a table of equally long columns: {error}") from error


def to_numpy(data: Any) -> np.ndarray:
    """An array, a tensor or nested lists. No copy is made where none is needed."""
    if hasattr(data, "toarray"):
        raise UserError("The data is a sparse matrix. Give its .toarray().")
    if np.ma.is_masked(data):
        return np.atleast_1d(np.where(data.mask, np.nan, data.data))
    try:
        return np.atleast_1d(data.detach().cpu() if hasattr(data, "detach") else data)
    except (TypeError, ValueError) as error:
        raise UserError(f"The data is not an array of equally long rows: {error}") from error


def has_names(data: Any) -> bool:
    records = isinstance(data, list) and bool(data) and isinstance(data[0], Mapping)
    return records or isinstance(data, Mapping) or hasattr(data, "columns")


def is_pair(data: Any) -> bool:
    return isinstance(data, tuple) and len(data) == 2


def is_categorical(values: Any) -> bool:
    return str(getattr(values, "dtype", "")).lower().startswith("categor")


def with_target(x: Any, y: Any) -> tuple[pa.Table, tuple[str, ...] | None]:
    """Inputs and a target as one table, whose last column is `y`, and the features to insist on.

    Those are all the columns of an array, whose width a model may rely on.
    """
    inputs = to_arrow(x)
    target = to_arrow(y)
    check_target(len(inputs), target.shape)
    name = "y" if "y" not in inputs.column_names else "target"
    features = None if has_names(x) else tuple(inputs.column_names)
    return inputs.append_column(name, target[0]), features


def check_target(rows: int, shape: tuple[int, ...]) -> None:
    if shape not in ((rows,), (rows, 1)):
        raise UserError(f"x has {rows} rows but y has shape {shape}. Give one y a row.")


def _column(values: Any) -> pa.Array:
    if is_categorical(values):
        return _column(np.array(values, object)).dictionary_encode()
    values = np.atleast_1d(values if hasattr(values, "dtype") else np.array(values, object))
    if values.dtype != object:
        return pa.array(values)
    return pa.array([None if _is_absent(value) else str(value) for value in values], pa.string())


def _is_absent(value: Any) -> bool:
    return value is None or type(value).__name__ == "NaTType"  # pandas' missing date
