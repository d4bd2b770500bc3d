"""Reads CSV, TSV, xlsx and Parquet files, data frames and arrays into one form."""

import csv
import io
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.csv
from chardet import EncodingEra

from runner import limits
from runner.data.layout import Layout, find_layout
from runner.data.sheet import Sheet
from runner.errors import UserError, suggest

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_SAMPLE_BYTES = 1 << 20


def read(
    path: Path,
    expected: Collection[str],
    header: bool | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> Sheet:
    """The table in a file. `expected` holds the column names that the caller will ask for."""
    if not path.is_file():
        neighbours = [p.name for p in path.parent.glob("*.*")]
        hint = suggest(path.name, neighbours) if neighbours else ""
        raise UserError(
            f"There is no file {path}. {hint if hint[:3] == 'Did' else 'Check the path.'}"
        )
    limits.FILE_BYTES.check(path.stat().st_size, f"Use a sample of {path.name}.")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _read_parquet(path)
        if path.suffix.lower() in _WORKBOOKS:
            stream = pa.BufferReader(_workbook_as_text(path, sheet).encode())
            return _read_text(stream, path, expected, header, decimal)
        with pa.OSFile(str(path)) as file:
            return _read_text(file, path, expected, header, decimal)
    except (pa.ArrowException, UnicodeError, OSError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"Cannot read {path}: {cause}. Save it again as UTF-8 CSV.") from error


def to_arrow(data: Any) -> pa.Table:
    """From a data frame, a dict of columns, records, or an array (as columns x1, x2 and so on)."""
    try:
        if not has_names(data):
            x = np.atleast_1d(np.asarray(data))
            if x.ndim > 2:
                raise UserError(f"The data has shape {x.shape}. Reshape it to (rows, features).")
            data = {f"x{i}": column for i, column in enumerate(x.reshape(len(x), -1).T, 1)}
        elif isinstance(data, list):
            data = {name: [record.get(name) for record in data] for name in data[0]}
        return pa.table({str(name): _column(data[name]) for name in getattr(data, "columns", data)})
    except (pa.ArrowException, ValueError) as error:
        raise UserError(f"The data is not a table of equally long columns: {error}") from error


def has_names(data: Any) -> bool:
    records = isinstance(data, list) and bool(data) and isinstance(data[0], Mapping)
    return records or isinstance(data, Mapping) or hasattr(data, "columns")


def with_target(x: Any, y: Any) -> tuple[pa.Table, list[str]]:
    """Inputs and a target as one table, whose last column is `y`, and the inputs' names."""
    inputs, target = to_arrow(x), to_arrow(y)
    if target.shape != (len(inputs), 1):
        raise UserError(
            f"x has {len(inputs)} rows but y has shape {target.shape}. Give one y a row."
        )
    name = "y" if "y" not in inputs.column_names else "target"
    return inputs.append_column(name, target[0]), inputs.column_names


def _column(values: Any) -> pa.Array:
    values = np.atleast_1d(values if hasattr(values, "dtype") else np.array(values, object))
    if values.dtype != object:
        return pa.array(values)
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _read_parquet(path: Path) -> Sheet:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    _check_size(file.metadata.num_rows, file.metadata.num_columns)
    return Sheet.of(file.read(), path.name)


def _workbook_as_text(path: Path, sheet: str | None) -> str:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise UserError(f"{path} has no sheet {sheet}. {suggest(sheet, book.sheet_names)}")
            names = [sheet] if sheet else book.sheet_names
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            found = next((s for s in sheets if s.height > 1), None)
            rows = found.to_python(skip_empty_area=False) if found else []
    except CalamineError as error:
        raise UserError(f"Cannot read {path}: {error}. Save it again as xlsx or CSV.") from error
    text = io.StringIO()
    whole = ([int(c) if type(c) is float and c.is_integer() else c for c in row] for row in rows)
    csv.writer(text, delimiter="\t").writerows(whole)
    return text.getvalue()


def _read_text(
    file: pa.NativeFile,
    path: Path,
    expected: Collection[str],
    header: bool | None,
    decimal: str | None,
) -> Sheet:
    start, size, source = file.read(2 * _SAMPLE_BYTES), file.size(), path.name
    encoding = chardet.detect(
        start, encoding_era=EncodingEra.MODERN_WEB, max_bytes=_SAMPLE_BYTES, prefer_superset=False
    )["encoding"]
    if encoding is None:
        raise UserError(f"{path} is not text. Use a .csv, .tsv, .xlsx or .parquet file.")
    encoding = encoding.replace("ascii", "utf8")  # which is what a plain start leads on to
    sample = start.decode(encoding, errors="ignore")
    layout = find_layout(sample, header, expected)
    if layout is None:
        raise UserError(f"{source} holds no table. Check that it is the right file.")
    _check_size(sample.count("\n") * size // len(start), layout.width)
    file.seek(0)
    layout = replace(layout, decimal=decimal or layout.decimal)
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
