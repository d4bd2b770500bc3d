"""Applies stored models to new rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from runner.errors import UserError
from runner.parts.metrics import probabilities
from runner.predict import inference, new_rows
from runner.store import files
from runner.store.model import SharedModel
from runner.tables.options import Dialect
from runner.tables.sheet import Sheet
from runner.tables.table import Array, Label


@dataclass(frozen=True)
class Predictions:
    """One entry for each input row. It is empty only where the model was trained not to fill."""

    prediction: np.ndarray  # numbers, with NaN for empty; class labels, with None; or outputs
    probabilities: dict[Label, Array]  # by class; empty for regression
    kept: dict[str, list[Any]]  # the input's columns that were asked for
    empty: int
    missing: dict[str, int]  # by column, the values that were missing
    unknown: dict[str, int]  # by column, the categories that were rare in training, or unseen
    runs: list[Path]  # whose predictions were averaged
    lines: np.ndarray  # each entry's place below the header, where a file has blank lines
    index: Any = None  # of the data frame that was given

    def __len__(self) -> int:
        return len(self.prediction)

    def __getitem__(self, row: Any) -> Any:
        return self.prediction[row]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.prediction, dtype, copy=copy)

    @property
    def skipped(self) -> int:
        """Blank lines of a file, which have no entry."""
        return int(self.lines[-1]) + 1 - len(self) if len(self) else 0

    def to_frame(self) -> Any:
        """A pandas frame, with the index of the frame that was given."""
        try:
            import pandas
        except ImportError as error:
            raise UserError("to_frame needs pandas. Install it: pip install pandas") from error
        return pandas.DataFrame(self._columns(), index=self.index)

    def to_csv(self) -> str:
        """A blank line of the input stays one, so that the two line up in a spreadsheet."""
        columns = self._columns()
        cells = [_without_nan(values) for values in columns.values()]
        rows: list[Sequence[Any]] = [()] * (len(self) + self.skipped)
        for line, row in zip(self.lines.tolist(), zip(*cells, strict=True), strict=True):
            rows[line] = row
        return files.csv_text([list(columns), *rows])

    def _columns(self) -> dict[str, Any]:
        ours = {"prediction": self.prediction}
        if self.prediction.ndim > 1:
            outputs = self.prediction.reshape(len(self), -1).T
            ours = {f"prediction_{place}": values for place, values in enumerate(outputs)}
        ours |= {f"probability_{label}": p for label, p in self.probabilities.items()}
        kept = {f"{name}_input" if name in ours else name: v for name, v in self.kept.items()}
        return kept | ours


def predict(
    runs: list[Path], data: Any, dialect: Dialect, keep: str | Sequence[str] = ()
) -> Predictions:
    """The mean of the runs' amounts or probabilities. They are repeats of one setting.

    `data` is a file, a data frame, a dict of columns, a list of records or an array.
    """
    names = [keep] if isinstance(keep, str) else list(keep)
    first = inference.usable_model(runs[0])
    classes = first.schema.classes
    rows = new_rows.read(data, first, dialect, names)
    kept = _kept(rows, names)

    inputs = new_rows.encode(rows, first)
    answers = _answers(first, inputs, runs[0])
    total, count = np.where(inputs.empty, 0, answers), (~inputs.empty).astype(int)
    for folder in runs[1:]:
        model = inference.usable_model(folder)
        if model.schema.classes != classes:
            raise UserError(f"{folder} has other classes than {runs[0]}. Name one run.")
        own = new_rows.encode(rows, model)
        total += np.where(own.empty, 0, _answers(model, own, folder))
        count += ~own.empty
    empty = count == 0
    mean = np.where(empty, np.nan, total / np.maximum(count, 1))

    prediction, probabilities = np.moveaxis(mean, -1, 0), {}
    if classes is not None and mean.ndim == 2:
        prediction = np.array([*classes, None], object)[np.where(empty, -1, total.argmax(0))]
        if not empty.any() and all(type(label) is int for label in classes):
            prediction = prediction.astype(int)
        probabilities = dict(zip(classes, mean, strict=True))
    return Predictions(
        prediction,
        probabilities,
        kept,
        int(empty.sum()),
        inputs.gaps,
        inputs.unknown,
        runs,
        rows.row_numbers - rows.first_row if isinstance(rows, Sheet) else np.arange(len(rows)),
        index=getattr(data, "index", None) if hasattr(data, "columns") else None,
    )


def _answers(model: SharedModel, inputs: new_rows.Inputs, folder: Path) -> Array:
    """Amounts (N,), probabilities (C, N), or any other outputs as they are, with N last."""
    outputs = inference.outputs_as_given if inputs.as_given else inference.outputs
    z = outputs(model, inputs.x, folder)
    return z if model.schema.classes is None or z.ndim > 2 else probabilities(z)


def _kept(rows: Sheet | np.ndarray, names: list[str]) -> dict[str, list[Any]]:
    if not names:
        return {}
    if not isinstance(rows, Sheet):
        raise UserError("An array has no columns to keep. Remove --keep.")
    positions = (rows.find(name, "--keep") for name in names)
    return {rows.names[at]: rows.table[at].to_pylist() for at in positions}


def _without_nan(values: np.ndarray | list[Any]) -> list[Any]:
    cells = values.tolist() if isinstance(values, np.ndarray) else values
    return [None if cell != cell else cell for cell in cells]
