"""Picks the target and the usable features of a user's table."""

import inspect
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow

from runner import usercode
from runner.config.checks import Name, Names, checked
from runner.config.schema import DatasetConfig
from runner.data import files
from runner.data.cells import name_key
from runner.data.sheet import Sheet
from runner.data.table import Column, Table
from runner.errors import UserError, listing

_INDEX_NAME = re.compile(r"|unnamed: \d+|__index_level_\d+__|(.*[_ .-])?(id|idx|index)|rownames")
_COUNTER_NAME = re.compile(r"#|no\.?|nr\.?|row.*|obs.*|.*(number|id)|序号|编号")
_DATE_NAME = re.compile(r"(.*[_ .-])?(date|datetime|timestamp|datum|日期)([_ .-].*)?")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean|合计|总计):?")


@dataclass(frozen=True)
class TableOptions:
    path: Name | None = None
    target: Name | None = None
    features: Names | None = None
    categorical: Names | None = None
    header: bool | None = None
    decimal: Literal["point", "comma"] | None = None
    sheet: Name | None = None


def from_file(path: Path, options: TableOptions) -> Table:
    expected = [options.target] if options.target else []
    sheet = files.read(path, expected, options.header, options.decimal, options.sheet)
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
    made = function(**arguments)
    if isinstance(made, tuple) and len(made) == 2:
        table, features = files.with_target(*made)
        options = replace(options, target=table.column_names[-1], features=tuple(features))
    else:
        table = files.to_arrow(made)
    return select(Sheet.of(table, dataset.target), options)


def select(sheet: Sheet, options: TableOptions) -> Table:
    if len(sheet.table) < 2:
        raise UserError(f"{sheet.source} has fewer than two rows of data. Check the file.")
    if options.target is None and not sheet.headerless:
        columns = listing(filter(None, sheet.names), most=200)
        raise UserError(f"Name the column to predict with dataset.target=COLUMN. One of: {columns}")
    _refuse_totals(sheet)
    target = sheet.find(options.target or sheet.names[-1], "dataset.target")
    categorical = {sheet.find(name, "dataset.categorical") for name in options.categorical or ()}
    if sheet.holds_dates(target):
        raise UserError(f"The target '{sheet.names[target]}' holds dates. Choose another.")

    def column(at: int) -> Column:
        if at in categorical or sheet.share_of_numbers(at) < 0.5:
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
    return Table(features, column(target), notes=notes)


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


def _refuse_totals(sheet: Sheet) -> None:
    """A row of totals would pass for one enormous observation."""
    last = len(sheet.table) - 1
    cell = str(sheet.table[0][last].as_py())
    if _TOTAL.fullmatch(name_key(cell)) and sheet.table[0].to_pylist().count(cell) == 1:
        raise UserError(
            f"{sheet.source}, row {sheet.row_numbers[last]}: '{cell}' looks like a row of totals. "
            "Remove it."
        )
