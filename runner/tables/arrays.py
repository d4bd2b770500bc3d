"""Arrays and tensors. They are not spreadsheets: nothing is guessed, and nothing is left out."""

import io
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from runner import limits
from runner.errors import UserError
from runner.tables import cells, files, frames, labels
from runner.tables.options import RowOptions
from runner.tables.selection import with_positive
from runner.tables.sheet import Sheet
from runner.tables.table import Column, Reading, Table

_NUMBER_KINDS = "biuf"  # NumPy's codes for booleans, integers and floats


def holds_numbers(x: Any) -> bool:
    return not frames.has_names(x) and frames.to_numpy(x).dtype.kind in _NUMBER_KINDS


def tidied(x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Inputs (N, ...) in C order, and a target (N,) of numbers or text."""
    inputs = np.ascontiguousarray(frames.to_numpy(x))
    target = frames.to_numpy(y)
    frames.check_target(len(inputs), target.shape)
    if len(inputs) < 2 or not inputs.size:
        raise UserError(f"x has shape {inputs.shape}. Give two rows or more, with values in them.")
    limits.check_table(len(inputs), inputs[0].size)
    target = target.reshape(-1)
    if target.dtype.kind == "O" or frames.is_categorical(y):
        target = _typed(target.tolist(), as_text=frames.is_categorical(y))
    if target.dtype.kind not in _NUMBER_KINDS + "US":
        raise UserError(f"y holds {target.dtype}. Give numbers or text.")
    return inputs, target


def table_of(x: Any, y: Any, options: RowOptions, as_given: bool = False) -> Table:
    """`as_given` leaves the inputs as they are, NaN included."""
    inputs, answers = tidied(x, y)
    missing_values = options.missing_values or ()
    names = options.categorical or ()
    target = _target(answers.astype(str) if "y" in names else answers, missing_values)
    target = with_positive(target, options)
    options = replace(options, categorical=tuple(name for name in names if name != "y"))

    given = frames.to_numpy(y) if target.labels is None or target.boolean else None
    if as_given:
        return Table([], target, array=inputs, target_array=given, as_given=True)
    is_float = inputs.dtype.kind == "f"
    has_gaps = is_float and not np.isfinite([inputs.min(), inputs.max()]).all()
    if has_gaps or options.picks_columns:
        reading = Reading(missing_values=missing_values)
        return Table(_columns(inputs, options), target, target_array=given, reading=reading)
    if inputs.ndim == 1 and is_float:
        inputs = inputs[:, None]  # one feature; but ids stay (N,), as an embedding takes them
    return Table([], target, array=inputs, target_array=given)


def npz_bytes(x: Any, y: Any) -> bytes:
    inputs, target = frames.to_numpy(x), frames.to_numpy(y)
    if target.dtype.kind not in _NUMBER_KINDS or len(inputs) != len(target):
        inputs, target = tidied(x, y)
    file = io.BytesIO()
    np.savez(file, x=inputs, y=target)
    return file.getvalue()


def read(path: Path, *names: str) -> tuple[np.ndarray, ...]:
    """The named arrays of an .npz file, or the one array of an .npy file."""
    files.require(path)
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            found = [content] if isinstance(content, np.ndarray) else [content[n] for n in names]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        found = []
    if len(found) != len(names) or found[0].dtype.kind not in _NUMBER_KINDS:
        keywords = ", ".join(f"{name}=..." for name in names)
        raise UserError(
            f"{path} does not hold the arrays of numbers that are needed. "
            f"Write it with numpy.savez(FILE, {keywords})."
        )
    return tuple(found)


def _typed(values: list[Any], as_text: bool) -> np.ndarray:
    """Python objects as numbers with NaN for gaps, or as text with "" for them."""
    present = [value for value in values if str(value) not in ("None", "nan", "<NA>")]
    if len(present) == len(values):
        return np.array(values, str if as_text else None)
    known = set(present)
    if as_text or any(isinstance(value, str) for value in known):
        return np.array([str(value) if value in known else "" for value in values])
    return np.array([value if value in known else np.nan for value in values], float)


def _target(y: np.ndarray, missing_values: tuple[str, ...]) -> Column:
    if y.dtype.kind == "b":
        return Column("y", y.astype(float), ("false", "true"), boolean=True)
    if y.dtype.kind in _NUMBER_KINDS:
        if np.isinf(y).any():
            raise UserError(f"y[{np.isinf(y).argmax()}] is infinite. Correct it, or make it NaN.")
        return Column("y", cells.without(y.astype(float), missing_values))
    texts, positions = np.unique(y.astype(str), return_inverse=True)
    names = sorted(set(texts.tolist()) - {"", *missing_values}, key=labels.order)
    code = {name: i for i, name in enumerate(names)}
    values = np.array([code.get(text, np.nan) for text in texts.tolist()], float)[positions]
    return Column("y", values, tuple(names))


def _columns(x: np.ndarray, options: RowOptions) -> list[Column]:
    """For an array with gaps to fill, or whose columns the user picks by name."""
    if x.ndim > 2:
        raise UserError(
            f"x has shape {x.shape}, so it has no columns to pick or fill. Remove any NaN or "
            "infinity from it, and dataset.features, exclude, categorical and missing_values."
        )
    table: pa.Table = frames.to_arrow(x.astype(np.uint8) if x.dtype == bool else x)
    sheet = Sheet.of(table, "x", missing_values=options.missing_values or ())
    categorical = sheet.find_all(options.categorical, "dataset.categorical")
    excluded = sheet.find_all(options.exclude, "dataset.exclude")
    chosen = (sheet.find(name, "dataset.features") for name in options.features or sheet.names)
    return [
        sheet.categories(at, match_case=True) if at in categorical else sheet.numbers(at)
        for at in dict.fromkeys(chosen)
        if at not in excluded
    ]
