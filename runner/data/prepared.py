"""A table's rows, cleaned, split and encoded."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from runner import limits
from runner.config.schema import Config, DatasetConfig
from runner.data.encoding import Feature, Schema
from runner.data.pairing import Pairing, pair
from runner.data.splits import Rows, split
from runner.errors import UserError, counted, listing
from runner.tables.table import Array, Column, Table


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


def assemble(table: Table, config: Config) -> Data:
    columns = [*table.features, table.target]
    complete = np.flatnonzero(np.logical_and.reduce([~np.isnan(c.values) for c in columns]))
    if not len(complete):
        raise UserError(
            f"Every row has a missing value, most often in '{_gaps(columns)[0][0]}'. "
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

    incomplete, unseen = len(table.target.values) - len(complete), int((~seen).sum())
    notes = [*pairing.notes, *table.notes]
    if incomplete:
        where = listing((f"{name}: {count:,}" for name, count in _gaps(columns)), most=5)
        notes.append(f"Dropped {counted(incomplete, 'row')} with a missing value (in {where}).")
    if unseen:
        notes.append(f"Dropped {counted(unseen, 'row')} with a category that training lacks.")
    notes += _thin_splits(y, schema, config.dataset)
    return Data(
        x, y, schema, pairing.model, pairing.loss, incomplete + unseen, incomplete, notes, table
    )


def _gaps(columns: list[Column]) -> list[tuple[str, int]]:
    """Names and counts of missing values, most first."""
    counts = [(column.name, int(np.isnan(column.values).sum())) for column in columns]
    return sorted((pair for pair in counts if pair[1]), key=lambda pair: -pair[1])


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
