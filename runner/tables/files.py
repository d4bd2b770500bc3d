"""Reads CSV, TSV, xlsx and Parquet files into one form."""

import csv
import io
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

import chardet
import pyarrow as pa
import pyarrow.csv

from runner import limits
from runner.errors import UserError, suggest
from runner.keys import Name
from runner.tables.cells import name_key
from runner.tables.layout import Layout, find_layout
from runner.tables.sheet import Sheet

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_SAMPLE_BYTES = 1 << 20
# A few accented letters cannot tell one code page from another, so only the commonest compete.
_ENCODINGS = (
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "gb18030",
    "cp1252",
)


@dataclass(frozen=True)
class Dialect:
    """What the user can say about a file that does not show it."""

    header: bool | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: Name | None = None
    sheet: Name | None = None


def read(path: Path, expected: Collection[str], dialect: Dialect, wary: bool = False) -> Sheet:
    """The table in a file. `expected` holds the column names that the caller will ask for.

    With `wary`, as in a file with semicolons, the point in 12.500 may mark thousands.
    """
    if not path.is_file():
        close = get_close_matches(path.name, [p.name for p in path.parent.glob("*.*")], n=1)
        fix = f"Did you mean {close[0]}?" if close else "Check the path."
        raise UserError(f"There is no file {path}. {fix}")
    limits.FILE_BYTES.check(path.stat().st_size, f"Use a sample of {path.name}.")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _read_parquet(path)
        if path.suffix.lower() in _WORKBOOKS:
            text = pa.BufferReader(_workbook_as_text(path, dialect.sheet, expected).encode())
            return _read_text(text, path, expected, replace(dialect, encoding="utf8"), False)
        with pa.OSFile(str(path)) as file:
            return _read_text(file, path, expected, dialect, wary)
    except (pa.ArrowException, UnicodeError, LookupError, OSError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"Cannot read {path}: {cause}. Save it again as UTF-8 CSV.") from error


def _read_parquet(path: Path) -> Sheet:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    _check_size(file.metadata.num_rows, file.metadata.num_columns)
    return Sheet.of(file.read(), path.name)


def _workbook_as_text(path: Path, sheet: str | None, expected: Collection[str]) -> str:
    """The named sheet, or else the first that has an expected name, or else the longest."""
    from python_calamine import CalamineError, CalamineWorkbook

    keys = set(map(name_key, expected))

    def fitness(found: Any) -> tuple[bool, int]:
        top = found.to_python(nrows=40) if found.height > 1 else []
        named = any(name_key(str(cell)) in keys for row in top for cell in row)
        return named, 0 if named else found.height

    try:
        with CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise UserError(f"{path} has no sheet {sheet}. {suggest(sheet, book.sheet_names)}")
            names = [sheet] if sheet else book.sheet_names
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            rows = max(sheets, key=fitness).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise UserError(f"Cannot read {path}: {error}. Save it again as xlsx or CSV.") from error
    text = io.StringIO()
    whole = ([int(c) if type(c) is float and c.is_integer() else c for c in row] for row in rows)
    csv.writer(text, delimiter="\t").writerows(whole)
    return text.getvalue()


def _read_text(
    file: pa.NativeFile, path: Path, expected: Collection[str], dialect: Dialect, wary: bool
) -> Sheet:
    start, size, source = file.read(2 * _SAMPLE_BYTES), file.size(), path.name
    encoding = (
        dialect.encoding
        or chardet.detect(
            start, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS, prefer_superset=False
        )["encoding"]
    )
    if encoding is None:
        raise UserError(f"{path} is not text. Use a .csv, .tsv, .xlsx or .parquet file.")
    encoding = encoding.replace("ascii", "utf8")  # which is what a plain start leads on to
    sample = start.decode(encoding, errors="ignore")
    layout = find_layout(sample, dialect.header, expected)
    if layout is None:
        raise UserError(f"{source} holds no table. Check that it is the right file.")
    _check_size(sample.count("\n") * size // len(start), layout.width)
    file.seek(0)
    layout = replace(layout, decimal=dialect.decimal or layout.decimal)
    doubtful = wary or (layout.separator == ";" and layout.width > 1)
    if doubtful and not layout.decimal and layout.dotted:
        raise UserError(
            f"{source}: the point in {layout.dotted} could mark decimals or thousands. "
            "Add dataset.decimal=point for decimals, or dataset.decimal=comma for thousands."
        )
    if layout.separator == " ":  # columns lined up with any number of spaces
        lines = file.read().decode(encoding).splitlines()
        file = pa.BufferReader("\n".join(" ".join(line.split()) for line in lines).encode())
        encoding = "utf8"
    quoted = '"' in sample.split("\n", layout.skip_lines)[-1]
    table = _parse(file, encoding, layout, quoted, source)
    return Sheet.of_text(table, layout.names, source, layout.skip_lines + 1, layout.decimal)


def _parse(
    file: pa.NativeFile, encoding: str, layout: Layout, quoted: bool, source: str
) -> pa.Table:
    misfits: list[Any] = []

    def skip_if_blank(row: Any) -> str:
        if row.text.strip(f" \t{layout.separator}\x1a"):
            misfits.append(row)
        return "error" if misfits else "skip"

    options = (
        pyarrow.csv.ReadOptions(
            column_names=[str(i) for i in range(layout.width)],
            skip_rows=layout.skip_lines,
            encoding=encoding,
            block_size=_SAMPLE_BYTES,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=quoted,
            ignore_empty_lines=False,  # so that messages count rows as a spreadsheet does
            invalid_row_handler=skip_if_blank,
        ),
        pyarrow.csv.ConvertOptions(
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            true_values=[],
            false_values=[],
            decimal_point="," if layout.decimal == "comma" else ".",
        ),
    )
    # The first block sets each column's type. If a later one disagrees, all are read as text.
    with suppress(pa.ArrowInvalid):
        return pyarrow.csv.open_csv(file.get_stream(0, file.size()), *options).read_all()
    options[2].column_types = dict.fromkeys(options[0].column_names, pa.string())
    try:
        return pyarrow.csv.open_csv(file.get_stream(0, file.size()), *options).read_all()
    except pa.ArrowInvalid as error:
        if not misfits:
            raise
        raise UserError(
            f"{source}: the row '{misfits[0].text[:80]}' has {misfits[0].actual_columns} cells "
            f"where the others have {layout.width}. Mend or remove it."
        ) from error


def _check_size(rows: int, columns: int) -> None:
    limits.ROWS.check(rows, "Use a sample of the rows.")
    limits.CELLS.check(rows * columns, "Use a sample of the rows or fewer columns.")
