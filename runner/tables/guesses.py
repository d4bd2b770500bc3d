"""What a spreadsheet's columns and rows seem to be. A key of the dataset overrules each guess."""

import math
import re
from collections.abc import Iterator

import numpy as np

from runner.tables import cells, labels
from runner.tables.cells import name_key
from runner.tables.options import RowOptions
from runner.tables.sheet import Sheet
from runner.tables.table import MOST_CODES, Column, is_level, spread_sample

_INDEX_NAME = re.compile(r"|unnamed: \d+|__index_level_\d+__|(.*[_ .-])?(id|idx|index)|rownames")
_COUNTER_NAME = re.compile(r"#|no\.?|nr\.?|row.*|obs.*|.*(number|id)|序号|编号")
DATE_NAME = re.compile(r"(.*[_ .-])?(date|datetime|timestamp|datum|日期)([_ .-].*)?")
_POSTCODE_NAME = re.compile(r"(zip|post|postal)[_ -]?code|zip|plz")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean|合计|总计):?")

_FEW_LABELS = 20  # so few are categories, however few the rows
_FIRST_SERIAL_DAY = 10_000  # spreadsheet days since 1927 exceed it, as do yyyymmdd and seconds
_MOST_TYPOS, _TYPO_SHARE = 2, 0.05  # more words than both, among whole numbers, are no accident
_LARGEST_CODE = 12  # of classes numbered from 0 or 1, with a few unused
_FEWEST_TO_TOTAL = 5  # in fewer rows, the last is often a sum by chance
_TOTAL_ROUNDING = 1e-4
_COPY_CORRELATION = 1 - 1e-9  # what is left between such columns is rounding
_COPY_ROWS, _COPY_COLUMNS = 10, 2000  # fewer rows agree by chance; more columns take too long


def holds_categories(sheet: Sheet, at: int, is_target: bool) -> bool:
    """Postcodes, words, or an input that mixes whole numbers with codes such as QX/5137."""
    share = sheet.share_of_numbers(at)
    if share < 0.5 or _POSTCODE_NAME.fullmatch(name_key(sheet.names[at])):
        return True
    if is_target or share > 1 - _TYPO_SHARE:
        return False
    texts, _ = sheet.distinct(at, among_numbers=True)
    plain = [text for text in texts if cells.NUMBER.fullmatch(text)]
    codes = [text for text in texts if text[0].isalpha()]
    return len(codes) > _MOST_TYPOS and all(text.isdecimal() for text in plain)


def unusable(column: Column, declared: bool, options: RowOptions) -> str | None:
    """Why the column should be left out. The user named a `declared` one."""
    values, key = column.values[~np.isnan(column.values)], name_key(column.name)
    if not len(values):
        return "empty"
    constant = values.min() == values.max() or (is_level(values) and not options.basic_reading)
    if constant and not (options.fills and len(values) < len(column.values)):  # or its gaps vary
        return "constant"
    if not key:
        distinct = len(np.unique(values)) == len(values)
        return "index" if distinct and not np.any(values % 1) else "no name"
    if declared:
        return None
    if len(values) < len(column.values) / 2 and not options.fills:
        return "mostly empty"
    if column.labels:
        count = len(column.labels)
        if count == len(values) > 2 or count > max(_FEW_LABELS, len(values) / 2):
            return "index" if _INDEX_NAME.fullmatch(key) else "free text"
        return None
    if _identifies_rows(key, values):
        return "index"
    if DATE_NAME.fullmatch(key) and values.min() > _FIRST_SERIAL_DAY:
        return "dates"
    return None


def _identifies_rows(key: str, values: np.ndarray) -> bool:
    if key in ("id", "index"):
        return True
    if not _INDEX_NAME.fullmatch(key) and not _COUNTER_NAME.fullmatch(key):
        return False
    steps = np.diff(np.sort(values))
    if np.any(values % 1) or np.any(steps == 0):
        return False
    might_measure = re.search(r".[_ .-]index$", key) or not _INDEX_NAME.fullmatch(key)
    return not might_measure or bool(np.all(steps == 1))


def starts_with_counter(features: list[Column], target: Column) -> bool:
    """Whether the first column, in a file without names, only numbers the rows.

    Beside a single other column, 1, 2, 3 may as well be the time of a measured amount.
    """
    classifies = target.labels is not None or len(np.unique(target.values)) <= MOST_CODES
    if len(features) < (2 if classifies else 3) or features[0].name != "column1":
        return False
    first = features[0]
    return not first.labels and first.values[0] in (0, 1) and bool(all(np.diff(first.values) == 1))


def copies(features: list[Column]) -> dict[str, str]:
    """The columns that repeat an earlier one, perhaps in other units, and which they repeat."""
    amounts = [column for column in features if column.labels is None]
    if not 1 < len(amounts) <= _COPY_COLUMNS or len(amounts[0].values) < _COPY_ROWS:
        return {}
    found: dict[str, str] = {}
    correlations = _correlations([spread_sample(each.values) for each in amounts])
    for later, earlier in np.argwhere(np.tril(correlations > _COPY_CORRELATION, -1)):
        copy, original = amounts[later], amounts[earlier]
        if copy.name in found or len(np.unique(spread_sample(copy.values))) < _COPY_ROWS:
            continue
        same_gaps = np.array_equal(np.isnan(copy.values), np.isnan(original.values))
        if same_gaps and _correlations([copy.values, original.values])[0, 1] > _COPY_CORRELATION:
            found[copy.name] = original.name
    return found


def _correlations(columns: list[np.ndarray]) -> np.ndarray:
    values = np.array(columns)
    with np.errstate(all="ignore"):
        means = np.nansum(values, axis=1) / np.isfinite(values).sum(axis=1)
        return np.abs(np.corrcoef(np.nan_to_num(values - means[:, None])))


def might_be_class_codes(target: Column) -> bool:
    """Such as 1, 2 and 4. Ratings that start higher, as 3 to 8, are taken for amounts."""
    values = target.values[~np.isnan(target.values)]
    if target.labels or not len(values) or values.min() not in (0, 1):
        return False
    if values.max() > _LARGEST_CODE or np.any(values % 1):
        return False
    count = len(np.unique(values))
    return 3 <= count <= MOST_CODES and len(values) >= 2 * count


def is_labelled_total(sheet: Sheet) -> bool:
    """Whether the last row starts with a word such as Total, and no other row does."""
    first = sheet.table[0]
    cell = str(first[-1].as_py())
    return bool(_TOTAL.fullmatch(name_key(cell))) and first.to_pylist().count(cell) == 1


def ends_in_sums(columns: list[Column]) -> bool:
    """Whether the last row holds the sums of two columns or more."""
    amounts = [c.values for c in columns if not c.labels and abs(c.values[-1]) > 1]
    sums = sum(
        math.isclose(np.nansum(values[:-1]), values[-1], rel_tol=_TOTAL_ROUNDING)
        for values in amounts
    )
    return sums >= 2 and len(amounts[0]) >= _FEWEST_TO_TOTAL


def spelling_notes(sheet: Sheet, at: int, column: Column) -> Iterator[str]:
    """Where one category may have been split in two, or two joined."""
    texts, _ = sheet.distinct(at)
    for group in labels.alike(texts, str.lower)[:1]:
        both = f"In '{column.name}', {group[0]} and {group[1]}"
        if set(group) <= set(column.labels or ()):
            yield f"{both} are kept apart. To join them, add dataset.match_case=false."
        else:
            yield f"{both} count as one. To keep them apart, add dataset.match_case=true."
    for group in labels.alike(column.labels or (), labels.without_punctuation)[:1]:
        yield (
            f"In '{column.name}', '{group[0]}' and '{group[1]}' are different categories. "
            "If they mean the same, correct the file."
        )
