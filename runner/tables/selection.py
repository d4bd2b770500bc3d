"""Picks the target and the usable features of a user's table."""

import inspect
import math
import random
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow

from runner import usercode
from runner.config.schema import DatasetConfig
from runner.errors import UserError, listing
from runner.keys import Name, Names, checked
from runner.tables import files, frames
from runner.tables.cells import name_key
from runner.tables.sheet import Sheet
from runner.tables.table import Column, Table

_INDEX_NAME = re.compile(r"|unnamed: \d+|__index_level_\d+__|(.*[_ .-])?(id|idx|index)|rownames")
_COUNTER_NAME = re.compile(r"#|no\.?|nr\.?|row.*|obs.*|.*(number|id)|序号|编号")
_DATE_NAME = re.compile(r"(.*[_ .-])?(date|datetime|timestamp|datum|日期)([_ .-].*)?")
_POSTCODE_NAME = re.compile(r"(zip|post|postal)[_ -]?code|zip|plz")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean|合计|总计):?")


@dataclass(frozen=True)
class TableOptions(files.Dialect):
    path: Name | None = None
    target: Name | None = None
    features: Names | None = None
    categorical: Names | None = None


def from_file(path: Path, options: TableOptions) -> Table:
    sheet = files.read(path, [options.target] if options.target else [], options)
    table = select(sheet, options)
    del sheet
    pyarrow.default_memory_pool().release_unused()  # several times the table, which training needs
    return table


def from_function(dataset: DatasetConfig) -> Table:
    """Call the user's function, with `seed` if it takes one."""
    function = usercode.locate("dataset", dataset.target)
    arguments = dict(dataset.options)
    ours = {key: arguments.pop(key, None) for key in ("target", "features", "categorical")}
    options = TableOptions(**checked(TableOptions, ours, "dataset."))
    if "seed" in inspect.signature(function).parameters:
        arguments["seed"] = dataset.seed
    usercode.check_call("dataset", function, arguments)
    with _seeded(dataset.seed):
        made = function(**arguments)
    made = getattr(made, "tensors", made)  # of a TensorDataset
    if isinstance(made, tuple) and len(made) == 2:
        table, features = frames.with_target(*made)
        options = replace(
            options, target=table.column_names[-1], features=features or options.features
        )
    else:
        table = frames.to_arrow(made)
    return select(Sheet.of(table, dataset.target), options)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """The global generators, so that the same config gives the same rows."""
    import torch

    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([]):
        for start in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            start(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


def select(sheet: Sheet, options: TableOptions) -> Table:
    if len(sheet.table) < 2:
        raise UserError(f"{sheet.source} has fewer than two rows of data. Check the file.")
    if options.target is None and not sheet.headerless:
        columns = listing(filter(None, sheet.names), most=200)
        raise UserError(f"Name the column to predict with dataset.target=COLUMN. One of: {columns}")
    target = sheet.find(options.target or sheet.names[-1], "dataset.target")
    categorical = {sheet.find(name, "dataset.categorical") for name in options.categorical or ()}
    _refuse_totals(sheet, [])
    if sheet.holds_dates(target):
        raise UserError(f"The target '{sheet.names[target]}' holds dates. Choose another.")

    def column(at: int) -> Column:
        postcodes = _POSTCODE_NAME.fullmatch(name_key(sheet.names[at]))
        if at in categorical or postcodes or sheet.share_of_numbers(at) < 0.5:
            return sheet.categories(at)
        fix = f", or if the column holds categories, add dataset.categorical=[{sheet.names[at]}]"
        return sheet.numbers(at, fix)

    features, left_out = [], []
    if options.features is not None:
        chosen = dict.fromkeys(sheet.find(name, "dataset.features") for name in options.features)
        if target in chosen:
            raise UserError(
                f"dataset.features holds the target '{sheet.names[target]}'. Remove it."
            )
        features = [column(at) for at in chosen]
    else:
        for at, name in enumerate(sheet.names):
            if at == target:
                continue
            found = None if at not in categorical and sheet.holds_dates(at) else column(at)
            reason = "dates" if found is None else _unusable(found, at in categorical)
            if found is None or reason:
                left_out.append(f"{name or f'unnamed column {at + 1}'} ({reason})")
            else:
                sheet.find(name, "the model")  # refuses a name that two columns share
                features.append(found)
    notes = [f"Left out: {listing(left_out)}."] if left_out else []
    if names := [feature.name for feature in features if feature.labels]:
        notes.append(f"Categories: {listing(names)}.")
    _refuse_totals(sheet, [*features, answers := column(target)])
    return Table(features, answers, notes=notes, decimal=sheet.decimal)


def _unusable(column: Column, categorical: bool) -> str | None:
    values, key = column.values[~np.isnan(column.values)], name_key(column.name)
    if not len(values):
        return "empty"
    if values.min() == values.max():
        return "constant"
    if not key:
        return "index"
    if categorical:
        return None
    if len(values) < len(column.values) / 2:
        return "mostly empty"
    if column.labels:
        distinct = len(column.labels)
        free = distinct == len(values) > 2 or distinct > max(20, len(values) / 2)
        return ("index" if _INDEX_NAME.fullmatch(key) else "free text") if free else None
    if _INDEX_NAME.fullmatch(key) or _COUNTER_NAME.fullmatch(key):
        steps = np.diff(np.sort(values))
        identifies = not np.any(values % 1) and np.all(steps > 0)
        measure = bool(re.search(r".[_ .-]index$", key)) or not _INDEX_NAME.fullmatch(key)
        if key in ("id", "index") or (identifies and (not measure or np.all(steps == 1))):
            return "index"
    if _DATE_NAME.fullmatch(key) and values.min() > 10_000:  # serial days, yyyymmdd or seconds
        return "dates"
    return None


def _refuse_totals(sheet: Sheet, columns: list[Column]) -> None:
    """A row of totals, known by its label or its sums, would pass for one enormous observation."""
    first = sheet.table[0]
    cell = str(first[-1].as_py())
    labelled = _TOTAL.fullmatch(name_key(cell)) and first.to_pylist().count(cell) == 1
    numbers = [c.values for c in columns if not c.labels and abs(c.values[-1]) > 1]
    sums = sum(
        math.isclose(v[:-1].sum(where=v[:-1] == v[:-1]), v[-1], rel_tol=1e-4) for v in numbers
    )
    if labelled or (sums >= 2 and len(first) > 4):
        row = sheet.row_numbers[-1]
        raise UserError(f"{sheet.source}, row {row} looks like a row of totals. Remove it.")
