"""From a config to rows that are ready to scale and train on."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from runner import limits
from runner.config.checks import checked, keys_of
from runner.config.schema import Config, DatasetConfig, ModelConfig
from runner.data.generated import GENERATORS
from runner.data.pairing import Pairing, pair
from runner.data.splits import Rows, split
from runner.data.table import Array, Column, Feature, Schema, Table
from runner.errors import UserError, counted, listing, suggest

GIVEN_DATA = "given-data.parquet"  # a data frame or arrays from Python, kept with the results


@dataclass(frozen=True)
class Data:
    x: dict[str, Array]  # by split: inputs (D, N) in the data's own units
    y: dict[str, Array]  # by split: numbers, or positions in the schema's classes
    schema: Schema
    model: str  # the model and loss, with `auto` decided
    loss: str
    dropped: int
    incomplete: int  # the dropped rows that had a missing value
    notes: list[str]
    source: Table

    @cached_property
    def fingerprint(self) -> int:
        """Changes when any value in use does."""
        checksum = zlib.crc32(
            repr((self.schema.inputs, self.schema.classes, self.dropped)).encode()
        )
        for values in (*self.x.values(), *self.y.values()):
            checksum = zlib.crc32(values.data, checksum)
        return checksum


class Loader:
    """Loads data for one launch, and remembers the last so that a sweep reads its file once.

    Relative paths start at `origin`, except for `GIVEN_DATA`, which lies in `folder`.
    """

    def __init__(self, origin: Path, folder: Path | None = None) -> None:
        self.origin, self.folder = origin, folder
        self._table: tuple[object, Table] | None = None
        self._data: tuple[object, Data] | None = None

    def load(self, config: Config) -> Data:
        key = (config.dataset, config.model.name, config.loss)
        if self._data is None or self._data[0] != key:
            self._data = key, _assemble(self._rows(config.dataset), config)
        _check_model(config.model, self._data[1])
        return self._data[1]

    def _rows(self, dataset: DatasetConfig) -> Table:
        if generator := GENERATORS.get(dataset.name):
            _refuse_misspelt_keys(dataset, keys_of(generator))
            options = checked(generator, dataset.options, "dataset.")
            return generator(np.random.default_rng(dataset.seed), **options)
        if dataset.name not in ("table", "custom"):
            raise UserError(
                f"Unknown dataset '{dataset.name}'. {suggest(dataset.name, GENERATORS)}"
            )
        key = (dataset.target, dataset.options, dataset.seed if dataset.target else None)
        if self._table is None or self._table[0] != key:
            self._table = key, self._users_rows(dataset)
        return self._table[1]

    def _users_rows(self, dataset: DatasetConfig) -> Table:
        from runner.data import selection  # imports the table libraries

        if dataset.target:
            return selection.from_function(dataset)
        _refuse_misspelt_keys(dataset, keys_of(selection.TableOptions))
        options = selection.TableOptions(
            **checked(selection.TableOptions, dataset.options, "dataset.")
        )
        if options.path is None:
            raise UserError("A table needs dataset.path=FILE and dataset.target=COLUMN.")
        start = self.folder if self.folder and options.path == GIVEN_DATA else self.origin
        return selection.from_file(start / Path(options.path).expanduser(), options)


def _refuse_misspelt_keys(dataset: DatasetConfig, own_keys: set[str]) -> None:
    for key in dataset.options.keys() - own_keys:
        choices = (f"dataset.{name}" for name in sorted(own_keys | keys_of(DatasetConfig)))
        raise UserError(f"Unknown key dataset.{key}. {suggest(f'dataset.{key}', choices)}")


def _assemble(table: Table, config: Config) -> Data:
    columns = [*table.features, table.target]
    complete = np.flatnonzero(np.logical_and.reduce([~np.isnan(c.values) for c in columns]))
    if not len(complete):
        worst = max(columns, key=lambda column: np.isnan(column.values).sum())
        raise UserError(
            f"Every row has a missing value, most often in '{worst.name}'. "
            "Name the columns to use with dataset.features=[...]."
        )
    target = replace(table.target, values=table.target.values[complete])
    pairing = pair(target, config.model, config.loss)
    splits = split(pairing.y, pairing.classes is not None, table.test_rows, config.dataset)
    features = [_feature(column, complete[splits["train"]]) for column in table.features]
    schema = Schema(features, target.name, pairing.classes, pairing.outputs, table.decimal)
    _check_width(schema, len(complete))

    seen = np.ones(len(complete), bool)
    for feature, column in zip(features, table.features, strict=True):
        if feature.categories is not None:
            seen &= ~np.isnan(feature.codes(column)[complete])
    splits = {name: rows[seen[rows]] for name, rows in splits.items() if seen[rows].any()}
    x = {name: schema.encode(table.features, complete[rows]) for name, rows in splits.items()}
    y = {name: pairing.y[rows] for name, rows in splits.items()}
    if config.dataset.outliers:
        _add_outliers(y["train"], pairing, config.dataset)

    gaps = (
        {column.name: np.isnan(column.values).sum() for column in columns}
        if len(complete) < len(table.target.values)
        else {}
    )
    gappy = (
        f"{name}: {gaps[name]:,}" for name in sorted(gaps, key=lambda n: -gaps[n]) if gaps[name]
    )
    incomplete = len(table.target.values) - len(complete)
    reasons = {
        f"with a missing value (in {listing(gappy, most=5)})": incomplete,
        "with a category that no training row has": int((~seen).sum()),
    }
    notes = [f"Dropped {counted(n, 'row')} {reason}." for reason, n in reasons.items() if n]
    notes = [*pairing.notes, *table.notes, *notes, *_thin_splits(y, schema, config.dataset)]
    return Data(
        x, y, schema, pairing.model, pairing.loss, sum(reasons.values()), incomplete, notes, table
    )


def _thin_splits(y: dict[str, Array], schema: Schema, dataset: DatasetConfig) -> Iterator[str]:
    for name, fraction in (("val", dataset.val), ("test", dataset.test)):
        if fraction and name not in y:
            yield f"There are too few rows for dataset.{name}={fraction} to set any aside."
        elif schema.classes and name in y:
            present = set(np.unique(y[name]).tolist())
            if absent := [label for i, label in enumerate(schema.classes) if i not in present]:
                yield f"No {name} row is of class {listing(absent, 5)}, which its scores omit."


def _feature(column: Column, train: Rows) -> Feature:
    if column.labels is None:
        return Feature(column.name)
    return Feature(column.name, [column.labels[int(i)] for i in np.unique(column.values[train])])


def _check_width(schema: Schema, rows: int) -> None:
    if not schema.inputs:
        raise UserError("No column is left to learn from. Name some with dataset.features=[...].")
    widest = max(schema.features, key=lambda feature: len(feature.inputs))
    fix = f"Use fewer dataset.features; '{widest.name}' alone makes {len(widest.inputs):,} columns."
    limits.COLUMNS.check(len(schema.inputs), fix)
    limits.CELLS.check(rows * (len(schema.inputs) + schema.outputs - 1), fix)


def _add_outliers(y: Array, pairing: Pairing, dataset: DatasetConfig) -> None:
    if pairing.classes is not None:
        raise UserError("dataset.outliers needs a numeric target. Set it to 0.")
    rng = np.random.default_rng([dataset.seed, 2])
    rows = rng.choice(len(y), round(dataset.outliers * len(y)), replace=False)
    y[rows] += y.std() * rng.uniform(3, 7, len(rows))


def _check_model(model: ModelConfig, data: Data) -> None:
    inputs, outputs = len(data.schema.inputs), data.schema.outputs
    if model.name == "mlp":
        widths = np.array([inputs, *model.hidden, outputs], dtype=object)
        limits.PARAMETERS.check(((widths[:-1] + 1) * widths[1:]).sum(), "Lower model.hidden.")
        limits.ACTIVATIONS.check(len(data.y["train"]) * sum(model.hidden), "Lower model.hidden.")
    for key, start, shape in (
        ("weight", model.init.weight, (outputs, inputs)),
        ("bias", model.init.bias, (outputs,)),
    ):
        given, wanted = np.shape(start or 0), tuple(n for n in shape if n > 1)
        fills = key == "bias" and not given  # one number serves every class
        if start is not None and not fills and tuple(n for n in given if n > 1) != wanted:
            example = str(np.zeros(wanted or 1, int).tolist()).replace(" ", "")[:60]
            raise UserError(
                f"model.init.{key} has shape {given or (1,)}, but the model needs shape "
                f"{wanted or (1,)}. Write it like model.init.{key}={example}"
            )
