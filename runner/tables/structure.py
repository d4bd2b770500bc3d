"""Which rows belong together and which came first: the columns that the splits must follow."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from runner.errors import UserError
from runner.tables import cells, guesses, numbers
from runner.tables.options import FrameOptions
from runner.tables.sheet import Sheet
from runner.tables.table import TELLING_ROWS, Array, Column, Table, spread_sample

_ID_NAME = re.compile(
    r"(.*[_ .-])?(uu)?id|id[_ .-].*|(patient|subject|participant|person|user|customer|client"
    r"|student|speaker|household|account|device)[_ .-]?(id|no\.?|nr|nbr|number|#|code|name)?"
)
_FEWEST_VALUES = 10  # with fewer ids or dates, a 15% split would rest on a single one
_IN_ORDER = 0.9  # of the steps between dates; the rest are late entries, or start a new series


def with_structure(table: Table, sheet: Sheet, options: FrameOptions) -> Table:
    """The table with its `group` and `time`, as named or else as its columns call for."""
    group = time = None
    if isinstance(options.group, str):
        group = _ids(sheet, sheet.find(options.group, "dataset.group"))
    if isinstance(options.time, str):
        at = sheet.find(options.time, "dataset.time")
        time = _filled_down(_times(sheet, at, options.date_format))

    ids = list(_repeating_ids(table, sheet)) if options.group is None else []
    inputs = {column.name for column in table.features}
    unused = (each for each in ids if each.name not in inputs and each.count >= _FEWEST_VALUES)
    guessed = next(unused, None)
    notes = list(table.notes)
    if options.time is None:
        # A table in order of its ids, and only then of dates, is about the ids.
        least = 1 if group or guessed else _IN_ORDER
        time = _ordering_dates(table, sheet, options.date_format, least, notes)
    if time is None:  # else the latest rows have known ids as often as new rows will
        group = group or guessed
    return replace(table, group=group, time=time, ids=ids, notes=notes)


def _repeating_ids(table: Table, sheet: Sheet) -> Iterator[Column]:
    inputs = {column.name: column for column in table.features}
    for at, name in _other_columns(table, sheet):
        words = cells.name_key(re.sub(r"(?<=[a-z])(?=I[dD]$)", " ", name))  # as in CustomerID
        named, column = bool(_ID_NAME.fullmatch(words)), inputs.get(name)
        if sheet.holds_dates(at) or (column and not column.labels and not named):
            continue
        column = column or _ids(sheet, at)
        known = column.values[~np.isnan(column.values)]
        if np.any(known % 1):
            continue
        sizes = np.unique(known, return_counts=True)[1]
        if not 1 < sizes.max(initial=0) < len(known) / 2:
            continue
        mostly_repeats = sizes[sizes > 1].sum() > len(column.values) / 2
        could_be = mostly_repeats and len(sizes) >= _FEWEST_VALUES
        if named or (could_be and (_is_numbered(column) or _has_traits(column, table.features))):
            yield column


def _is_numbered(column: Column) -> bool:
    """Whether its labels differ only in their digits, as P01 and P02 do."""
    stems = {re.sub(r"\d+$", "", label) for label in column.labels or ()}
    return len(stems) == 1 and any(map(str.isalpha, stems.pop()))


def _has_traits(ids: Column, inputs: list[Column]) -> bool:
    """Whether two inputs never vary within an id, as age and height do. One may be a synonym."""
    order = np.argsort(ids.values)
    pairs = spread_sample(np.flatnonzero(np.diff(ids.values[order]) == 0))
    traits = 0
    for column in inputs:
        first, second = column.values[order[pairs]], column.values[order[pairs + 1]]
        if column.name != ids.name and np.array_equal(first, second, equal_nan=True):
            traits += len(np.unique(first)) > 2
    return traits >= 2


def _ordering_dates(
    table: Table, sheet: Sheet, form: str | None, least: float, notes: list[str]
) -> Column | None:
    """The first column of dates whose steps go one way, at `least` that share of them."""
    for at, name in _other_columns(table, sheet):
        kind, written = sheet.table[at].type, sheet.holds_dates(at)
        numbered = numbers.is_typed(sheet.table[at]) and _names_times(name)
        if not (written or numbered) or pa.types.is_time(kind) or pa.types.is_duration(kind):
            continue
        with suppress(UserError):  # millions of dates are slow to read, and the first may tell
            start = _times(sheet.up_to(TELLING_ROWS), at, form)
            if start.count >= _FEWEST_VALUES and _share_in_order(start.values) < _IN_ORDER:
                continue
        try:
            column = _filled_down(_times(sheet, at, form))
        except UserError as error:
            notes.append(f"The splits ignore the dates in '{name}'. {error}")
            continue
        if (column.date_format or "").startswith("%H") or column.count < _FEWEST_VALUES:
            continue
        if np.mean(~np.isnan(column.values)) < _IN_ORDER:
            continue
        if _share_in_order(column.values) >= (least if written else 1):  # 31012024 mostly rises
            return column
    return None


def _names_times(name: str) -> bool:
    key = cells.name_key(name)
    return key == "year" or bool(guesses.DATE_NAME.fullmatch(key))


def _other_columns(table: Table, sheet: Sheet) -> Iterator[tuple[int, str]]:
    """Those beside the target that a key could name, and whose cells are plain values."""
    uses = Counter(sheet.names)
    for at, name in enumerate(sheet.names):
        if name not in ("", table.target.name) and uses[name] == 1 and sheet.is_readable(at):
            yield at, name


def _ids(sheet: Sheet, at: int) -> Column:
    if pa.types.is_floating(sheet.table[at].type):
        values = cells.without(numbers.floats(sheet.table[at]), sheet.missing_values)
        return Column(sheet.names[at], np.where(np.isinf(values), np.nan, values))
    texts, positions = sheet.distinct(at, among_numbers=True)
    return Column(sheet.names[at], np.where(positions < 0, np.nan, positions), tuple(texts))


def _times(sheet: Sheet, at: int, form: str | None) -> Column:
    """Numbers in the order of the column's times."""
    column, name = sheet.table[at], sheet.names[at]
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return Column(name, (column.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D"))
    if sheet.holds_dates(at) or (form and sheet.share_of_numbers(at) < 0.5):
        return sheet.days(at, form, only_order=True)
    return sheet.numbers(at, ", as dataset.time needs dates or numbers")


def _share_in_order(times: Array) -> float:
    """Of the steps from one time to another, those that go the commoner way."""
    steps = np.diff(times[~np.isnan(times)])
    rises, falls = int(np.sum(steps > 0)), int(np.sum(steps < 0))
    return max(rises, falls) / max(1, rises + falls)


def _filled_down(column: Column) -> Column:
    """In a column that is in order, a gap between two values takes the one above it."""
    if _share_in_order(column.values) < 1:
        return column
    values, known = column.values.copy(), np.flatnonzero(~np.isnan(column.values))
    values[known[0] : known[-1]] = np.repeat(values[known[:-1]], np.diff(known))
    return replace(column, values=values)
