"""Where the table lies in a text file: its separator, its header and its decimal mark."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from runner.tables.cells import MISSING, NUMBER, PLACEHOLDERS, name_key

Row = list[str]

_SEPARATORS = "\t;|, "  # where two fit equally well, the earlier is less likely to be content
_SAMPLE_ROWS = 300


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str] | None  # None without a header
    width: int
    skip_lines: int  # before the first row of data
    decimal: str | None  # "point" or "comma", where the file shows which
    dotted: str | None  # a number such as 12.500, which does not


def find_layout(sample: str, header: bool | None, expected: Collection[str]) -> Layout | None:
    """The layout of a file that starts with `sample`; None if it is empty.

    `expected` holds column names that the caller will ask for, which mark the header.
    """
    keys = set(map(name_key, expected))
    separator = _separator(sample, keys)
    numbered = _rows(sample, separator)
    if not numbered:
        return None
    rows = [row for _, _, row in numbered]
    width = _usual_width(rows)[0]
    used = max(_filled(row) for row in rows if len(row) == width)
    starts = [i for i, row in enumerate(rows) if not _is_title(row, width, used)] or [0]
    full = [i for i, row in enumerate(rows[:40]) if i in starts or _filled(row) == width]
    named = [i for i in full if _names_one_of(rows[i], keys)]
    first = (named or starts)[0]
    top, body = rows[first], rows[first + 1 :]
    if header is None:
        header = bool(named) or _is_header(top, body)
    dotted = next((c for row in body for c in row if re.fullmatch(r"-?\d+\.\d{3}", c)), None)
    before, after, _ = numbered[first]
    if not header:
        return Layout(separator, None, width, before, _decimal([top, *body]), dotted)
    if len(top) < width:  # rows end in a separator, or (as R writes) start with a row name
        trailing = not any(row[-1] for row in body if len(row) == width)
        top = [*top, ""] if trailing else ["", *top]
    return Layout(separator, top[:width], width, after, _decimal(body), dotted)


def _rows(sample: str, separator: str) -> list[tuple[int, int, Row]]:
    """The first rows that are not empty, each with the line counts before and after it."""
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, skipinitialspace=True)
    rows: list[tuple[int, int, Row]] = []
    before = 0
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows.append((before, reader.line_num, cells))
            before = reader.line_num
            if len(rows) == _SAMPLE_ROWS:
                break
    except csv.Error:
        return []  # an unclosed quote: this is not the separator
    return rows


def _separator(sample: str, keys: set[str]) -> str:
    lines = [row[0] if len(row) == 1 else "" for _, _, row in _rows(sample, ";")]
    if lines and name_key(lines[0]) in keys and all(map(_is_value, lines[1:])) and all(lines):
        return ";"  # a lone column, perhaps with decimal commas

    def fit(separator: str) -> float:
        rows = [row for _, _, row in _rows(sample, separator)]
        width, share = _usual_width(rows) if rows else (0, 0)
        if separator == " " and (width < 2 or sum(map(_is_value, rows[-1])) < 2):
            return 0
        return share if width > 1 else 0

    return max(_SEPARATORS, key=fit)


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest row length in the later rows, where titles cannot outnumber data."""
    later = rows[min(len(rows) // 2, 20) :]
    count, width = max((count, width) for width, count in Counter(map(len, later)).items())
    header_fits = any(len(row) == width and not all(map(_is_value, row)) for row in rows[:20])
    return width, count / len(later) + 0.01 * header_fits


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) or cell.lower() in MISSING | PLACEHOLDERS


def _is_title(row: Row, width: int, used: int) -> bool:
    if len(row) != width and (len(row) != width - 1 or width <= 2):
        return True
    sparse = _filled(row) <= max(1, used // 2) < used and not (width == 2 and row[1])
    return row[0].startswith("# ") or (sparse and not _is_value(next(filter(None, row))))


def _names_one_of(row: Row, keys: set[str]) -> bool:
    """Whether the row holds an expected name. A bare number could be a value, so does not count."""
    return any(name_key(cell) in keys and not _is_value(cell) for cell in row)


def _is_header(top: Row, body: list[Row]) -> bool:
    if not body:
        return not any(NUMBER.fullmatch(cell) for cell in top)
    if len(top) > 2 and top == [str(i) for i in range(len(top))]:
        return True  # as pandas numbers unnamed columns
    columns = list(zip(*(row for row in body if len(row) == len(top)), strict=True))
    if not columns:
        return True
    numeric = [sum(bool(NUMBER.fullmatch(cell)) for cell in c) > len(c) / 2 for c in columns]
    if any(numeric):
        return any(is_ and not _is_value(cell) for cell, is_ in zip(top, numeric, strict=True))
    return not any(cell and cell in column for cell, column in zip(top, columns, strict=True))


def _decimal(rows: list[Row]) -> str | None:
    """The mark that appears where a thousands mark could not."""
    numbers = [cell for row in rows for cell in row if NUMBER.fullmatch(cell)]
    votes = {
        name: sum(bool(re.search(_unmistakable(mark, other), cell)) for cell in numbers)
        for name, mark, other in (("point", r"\.", ","), ("comma", ",", r"\."))
    }
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def _unmistakable(mark: str, other: str) -> str:
    after = rf"{mark}(\d{{1,2}}|\d{{4,}})(?![\d.,])"
    return rf"{after}|(^\D*0?|\d{{4}}|{other}\d{{3}}){mark}\d|\d{other}\d{{3}}{other}\d"
