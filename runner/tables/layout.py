"""Where the table lies in a file: its separator, its header and its decimal mark."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from runner.tables.cells import DATE, MISSING, NUMBER, PLACEHOLDERS, name_key
from runner.tables.options import Dialect

Row = list[str]

SAMPLE_ROWS = 300  # enough to show how a file is written
HEADER_ROWS = 40  # titles, the header and its labels take up no more
_SEPARATORS = "\t;|, "  # where two fit equally well, the earlier is less likely to be content
_HEADER_BONUS = 0.01  # breaks a tie between separators, in favour of one that also fits a header
_LINED_UP_NUMBERS = re.compile(r"[-+.\deE?]+( {2,}[-+.\deE?]+)+")


class Record(NamedTuple):
    """A row that is not empty, and how many lines come before it and before the next."""

    start: int
    end: int
    cells: Row


@dataclass(frozen=True)
class Layout:
    names: list[str] | None  # None without a header
    width: int
    skip_lines: int  # before the first row of data
    decimal: str | None  # "point" or "comma", where the file shows which
    dotted: str | None  # a number such as 12.500, which does not
    labels: tuple[Row, ...] = ()  # the rows between the header and the data, such as units


def find_layout(
    records: list[Record], dialect: Dialect, expected: Collection[str]
) -> Layout | None:
    """The layout of a file that starts with `records`; None if it is empty.

    `expected` holds column names that the caller will ask for, which mark the header.
    """
    if not records:
        return None
    rows, header = [record.cells for record in records], dialect.header
    width = _usual_width(rows)[0]
    used = max(_filled(row) for row in rows if len(row) == width)
    starts = [i for i, row in enumerate(rows) if not _is_title(row, width, used)] or [0]
    full = [i for i, row in enumerate(rows[:HEADER_ROWS]) if i in starts or _filled(row) == width]
    keys = set(map(name_key, expected))
    words = {key for key in keys if not _is_value(key)}
    named = [i for i in full if _holds_one_of(rows[i], words)]
    if not named and not words and header is not False:  # names such as 2023
        named = [i for i in full if _holds_one_of(rows[i], keys)]
    first = (named or starts)[0]
    top, body = rows[first], rows[first + 1 :]
    if header is None:
        header = bool(named) or _is_header(top, body)
    dotted = next((c for row in body for c in row if re.fullmatch(r"-?\d+\.\d{3}", c)), None)
    if not header:
        return Layout(None, width, records[first].start, decimal_mark([top, *body]), dotted)
    if len(top) < width:  # rows end in a separator, or (as R writes) start with a row name
        trailing = not any(row[-1] for row in body if len(row) == width)
        unnamed = [""] * (width - len(top))
        top = [*top, *unnamed] if trailing else [*unnamed, *top]
    count = _label_rows(body, width) if dialect.label_rows is None else dialect.label_rows
    labels, body = tuple(body[:count]), body[count:]
    skip_lines = records[first + len(labels)].end
    return Layout(top[:width], width, skip_lines, decimal_mark(body), dotted, labels)


def first_records(sample: str, separator: str) -> list[Record]:
    lines: Iterable[str] = io.StringIO(sample, newline="")
    if separator == " ":
        lines = map(single_spaced, lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records: list[Record] = []
    start = 0
    with suppress(csv.Error):  # an open quote: the rows above it are all that can be read
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                records.append(Record(start, reader.line_num, cells))
            start = reader.line_num
            if len(records) == SAMPLE_ROWS:
                break
    return records


def single_spaced(line: str) -> str:
    """For columns that are lined up with any number of spaces and tabs."""
    return " ".join(line.split()) + "\n"


def find_separator(sample: str, expected: Collection[str]) -> str:
    rows_by = {
        separator: [record.cells for record in first_records(sample, separator)]
        for separator in _SEPARATORS
    }
    if _is_lone_column(rows_by[";"], expected):
        return ";"  # leaves decimal commas whole
    last_cells = [row[0] for row in rows_by["\t"][-2:]]
    if last_cells and all(map(_LINED_UP_NUMBERS.fullmatch, last_cells)):
        return " "  # although a tab may follow
    if rows_by["\t"] and all(len(row) > 1 for row in rows_by["\t"][-2:]):
        rows_by[" "] = []  # spaces between tabs are content

    def fit(separator: str) -> float:
        rows = rows_by[separator]
        width, share = _usual_width(rows) if rows else (0, 0)
        if width < 2 or (separator == " " and sum(map(_is_value, rows[-1])) < 2):
            return 0
        return share

    return max(_SEPARATORS, key=fit)


def decimal_mark(rows: list[Row]) -> str | None:
    """The mark that appears where a thousands mark could not."""
    numbers = [cell for row in rows for cell in row if NUMBER.fullmatch(cell)]
    votes = {
        name: sum(bool(re.search(_unmistakable(mark, other), cell)) for cell in numbers)
        for name, mark, other in (("point", r"\.", ","), ("comma", ",", r"\."))
    }
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def _unmistakable(mark: str, other: str) -> str:
    not_three_digits_after = rf"{mark}(\d{{1,2}}|\d{{4,}})(?![\d.,])"
    no_group_before = rf"(^\D*0?|\d{{4}}|{other}\d{{3}}){mark}\d"
    other_mark_repeats = rf"\d{other}\d{{3}}{other}\d"
    return f"{not_three_digits_after}|{no_group_before}|{other_mark_repeats}"


def _is_lone_column(rows: list[Row], expected: Collection[str]) -> bool:
    if not rows or any(len(row) > 1 for row in rows):
        return False
    named = _holds_one_of(rows[0], set(map(name_key, expected)))
    return named and all(_is_value(row[0]) for row in rows[1:])


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest row length in the later rows, where titles cannot outnumber data."""
    later = rows[min(len(rows) // 2, HEADER_ROWS) :]
    count, width = max((count, width) for width, count in Counter(map(len, later)).items())
    share = count / len(later)
    if any(len(row) == width and not all(map(_is_value, row)) for row in rows[:HEADER_ROWS]):
        share += _HEADER_BONUS
    return width, share


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) or cell.lower() in MISSING | PLACEHOLDERS


def _is_title(row: Row, width: int, used: int) -> bool:
    lacks_row_name = len(row) == width - 1 and width > 2
    if (len(row) != width and not lacks_row_name) or row[0].startswith("# "):
        return True
    if width == 2 and row[1]:
        return False
    sparse = _filled(row) <= max(1, used // 2) < used
    return sparse and not _is_value(next(filter(None, row)))


def _label_rows(body: list[Row], width: int) -> int:
    """How many of the first rows hold only words, some of them above numbers or dates."""

    def is_word(cell: str) -> bool:
        return not _is_value(cell) and not re.match(DATE, cell)

    def is_amount(cell: str) -> bool:
        return bool(NUMBER.fullmatch(cell) or re.match(DATE, cell))

    wordy = list(takewhile(lambda row: not any(map(is_amount, row)), body[:HEADER_ROWS]))
    if not wordy:
        return 0
    columns = list(zip(*(row for row in body[len(wordy) :] if len(row) == width), strict=True))
    of_amounts = [sum(map(is_amount, each)) > sum(map(is_word, each)) for each in columns]
    count = misfits = 0
    for row in wordy:
        words = [at for at, cell in enumerate(row[: len(columns)]) if is_word(cell)]
        found = sum(of_amounts[at] for at in words)
        if not found or any(row[at] in columns[at] for at in words):  # then it is data
            break
        count, misfits = count + 1, misfits + found
    return count if misfits > 1 else 0  # a single word may be a typing error


def _holds_one_of(row: Row, keys: set[str]) -> bool:
    return any(name_key(cell) in keys for cell in row)


def _is_header(top: Row, body: list[Row]) -> bool:
    if not body:
        return not any(NUMBER.fullmatch(cell) for cell in top)
    if len(top) > 2 and top == [str(i) for i in range(len(top))]:
        return True  # as pandas numbers unnamed columns
    columns = list(zip(*(row for row in body if len(row) == len(top)), strict=True))
    if not columns:
        return True
    above_numbers = [
        name
        for name, column in zip(top, columns, strict=True)
        if sum(bool(NUMBER.fullmatch(cell)) for cell in column) > len(column) / 2
    ]
    if above_numbers:
        return not all(map(_is_value, above_numbers))
    return not any(name and name in column for name, column in zip(top, columns, strict=True))
