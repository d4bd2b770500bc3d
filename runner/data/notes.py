"""Says what became of a table's rows."""

from collections.abc import Iterator

import numpy as np

from runner.config.schema import DatasetConfig
from runner.data.encoding import OTHER, Schema
from runner.data.splits import Rows
from runner.errors import counted, listing, shell_word
from runner.tables.table import Array, Column, Table

Counts = dict[str, int]  # by column

_MOST_NAMED = 5


def gaps(columns: list[Column], rows: Rows | slice = slice(None)) -> Counts:
    """Counts of missing values, most first."""
    missing = ((column.name, np.isnan(column.values)) for column in columns)
    counts = {name: int(flags[rows].sum()) for name, flags in missing if flags.any()}
    return {name: n for name, n in sorted(counts.items(), key=lambda pair: -pair[1]) if n}


def uncoded(schema: Schema, columns: list[Column], rows: Rows | slice = slice(None)) -> Counts:
    """Counts of the values that have no category of their own, being rare or unseen."""
    counts = {
        feature.name: int((np.isnan(feature.codes(column)) & ~np.isnan(column.values))[rows].sum())
        for feature, column in zip(schema.features, columns, strict=True)
        if feature.categories is not None
    }
    return {name: count for name, count in counts.items() if count}


def by_column(counts: Counts) -> str:
    return listing((f"{name}: {count:,}" for name, count in counts.items()), _MOST_NAMED)


def on_filling(schema: Schema, columns: list[Column], rows: Rows) -> Iterator[str]:
    if filled := gaps([column for column in columns if column.labels is None], rows):
        yield (
            f"Filled {counted(sum(filled.values()), 'missing number')} with the training rows' "
            f"mean (in {by_column(filled)})."
        )
    if blanks := gaps([column for column in columns if column.labels is not None], rows):
        yield f"A blank counts as a category (in {by_column(blanks)})."
    unknown, pooled = uncoded(schema, columns, rows), {}
    for feature in schema.features:
        if feature.name in unknown and feature.categories and feature.categories[0] == OTHER:
            pooled[feature.name] = unknown.pop(feature.name)
        if feature.bands:
            yield (
                f"'{feature.name}' has too many categories for an input each, so "
                f"{len(feature.bands):,} are pooled in bands of like effect. "
                "dataset.max_categories sets how many inputs it gets."
            )
    if pooled:
        yield (
            f"Rare categories are pooled as {OTHER}, in {counted(sum(pooled.values()), 'cell')} "
            f"({by_column(pooled)})."
        )
    if unknown:
        yield f"A category that training lacks counts as the average (in {by_column(unknown)})."


def on_structure(table: Table, rows: dict[str, Rows], unused: int) -> Iterator[str]:
    if len(rows) == 1:
        return
    if table.time:
        yield (
            f"The latest rows by '{table.time.name}' are held out, so the scores hold for later "
            "rows. dataset.time=false turns that off."
        )
    if table.group:
        yield (
            f"Rows with the same '{table.group.name}' stay in one split, so the scores hold for "
            "new ones. dataset.group=false turns that off."
        )
    if unused:
        why = "of a group and a time in different splits" if table.group else "later than this fold"
        yield f"Left out {counted(unused, 'row')} {why}."
    for ids in table.ids:
        if np.isin(ids.values[[*rows.values()][-1]], ids.values[rows["train"]]).any():
            yield (
                f"Held-out rows share their '{ids.name}' with training rows, so the scores hold "
                f"for known ids only. For new ones, add {shell_word(f'dataset.group={ids.name}')}."
            )


def on_thin_splits(y: dict[str, Array], schema: Schema, dataset: DatasetConfig) -> Iterator[str]:
    for name, fraction in (("train", 0), ("val", dataset.val), ("test", dataset.test)):
        if fraction and name not in y:
            yield f"There are too few rows for dataset.{name}={fraction} to set any aside."
        elif schema.classes and name in y:
            present = set(np.unique(y[name]).tolist())
            absent = [label for i, label in enumerate(schema.classes) if i not in present]
            if absent:
                classes = listing(absent, _MOST_NAMED)
                effect = "the model cannot learn" if name == "train" else "its scores omit"
                yield f"No {name} row is of class {classes}, which {effect}."
