"""Reads one sheet of a workbook. Numbers that were typed as numbers never pass through text."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from runner import limits
from runner.errors import UserError, suggest
from runner.tables.cells import name_key
from runner.tables.layout import HEADER_ROWS, SAMPLE_ROWS, Record, decimal_mark, find_layout
from runner.tables.options import Dialect
from runner.tables.sheet import Sheet, Wanted

Cells = list[list[Any]]
Range = tuple[tuple[int, int], tuple[int, int]]  # the first and the last (row, column)


def read(path: Path, wanted: Wanted, dialect: Dialect) -> Sheet:
    rows, merged = _load(path, wanted.names, dialect)
    top = ([_text(cell).strip() for cell in row] for row in rows[:SAMPLE_ROWS])
    records = [Record(i, i + 1, row) for i, row in enumerate(top) if any(row)]
    layout = find_layout(records, dialect, wanted.names)
    if layout is None:
        raise UserError(f"{path.name} holds no table. Check that it is the right file.")
    _fill_merged(rows, [each for each in merged if each[0][0] >= layout.skip_lines])
    body = rows[layout.skip_lines :]

    columns, typed = {}, {}
    for at, cells in enumerate(zip(*body, strict=True) if body else [()] * layout.width):
        numbers = np.array([cell if _is_number(cell) else np.nan for cell in cells], float)
        if all(_is_number(cell) or cell == "" for cell in cells) and not dialect.basic_reading:
            columns[str(at)] = pa.array(numbers, from_pandas=True)
        else:
            columns[str(at)] = pa.array([_text(cell) or None for cell in cells], pa.string())
            typed[at] = numbers
    written = [[cell for cell in row if isinstance(cell, str)] for row in body[:SAMPLE_ROWS]]
    decimal = decimal_mark(written)
    if dialect.basic_reading:
        typed, decimal = {}, layout.decimal
    return Sheet.of_cells(
        pa.table(columns), layout, path.name, typed=typed, decimal=dialect.decimal or decimal
    )


def _load(path: Path, names: Collection[str], dialect: Dialect) -> tuple[Cells, list[Range]]:
    """The named sheet, or else the first visible one that has a wanted name, or the longest."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    keys = set(map(name_key, names))
    knows_merges = path.suffix.lower() != ".ods" and not dialect.basic_reading

    def fitness(sheet: Any) -> tuple[bool, int]:
        top = sheet.to_python(nrows=HEADER_ROWS) if sheet.height > 1 else []
        named = any(name_key(_text(cell)) in keys for row in top for cell in row)
        return named, 0 if named else sheet.height

    try:
        with CalamineWorkbook.from_path(path) as book:
            if dialect.sheet is not None and dialect.sheet not in book.sheet_names:
                hint = suggest(dialect.sheet, book.sheet_names)
                raise UserError(f"{path} has no sheet {dialect.sheet}. {hint}")
            visible = [
                sheet.name
                for sheet in book.sheets_metadata
                if sheet.visible == SheetVisibleEnum.Visible or dialect.basic_reading
            ]
            choices = [dialect.sheet] if dialect.sheet else visible or book.sheet_names
            sheets = (book.get_sheet_by_name(n, load_merged_cells=knows_merges) for n in choices)
            sheet = max(sheets, key=fitness)
            limits.check_table(sheet.height, sheet.width)
            merged = sheet.merged_cell_ranges if knows_merges else []
            return sheet.to_python(skip_empty_area=False), merged
    except CalamineError as error:
        raise UserError(f"Cannot read {path}: {error}. Save it again as xlsx or CSV.") from error


def _fill_merged(rows: Cells, merged: list[Range]) -> None:
    """A cell that spans several rows holds its value in each."""
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = rows[top][left]


def _is_number(cell: Any) -> bool:
    return type(cell) in (int, float)


def _text(cell: Any) -> str:
    return str(int(cell) if type(cell) is float and cell.is_integer() else cell)
