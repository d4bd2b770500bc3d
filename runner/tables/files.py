"""Reads CSV, TSV, xlsx and Parquet files into one form."""

import json
import os
from difflib import get_close_matches
from pathlib import Path

import pyarrow as pa

from runner import limits
from runner.errors import UserError
from runner.tables import text, workbooks
from runner.tables.options import Dialect
from runner.tables.sheet import Sheet, Wanted

_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_WITHHELD = b"runner.withheld"  # in a Parquet file's metadata: the columns that we did not copy


def read(path: Path, wanted: Wanted, dialect: Dialect) -> Sheet:
    """The table in a file, or in a folder of Parquet files."""
    require(path)
    try:
        if path.is_dir() or path.suffix.lower() in _PARQUET:
            return _read_parquet(path)
        if path.suffix.lower() in _WORKBOOKS:
            return workbooks.read(path, wanted, dialect)
        return text.read(path, wanted, dialect)
    except (pa.ArrowException, UnicodeError, LookupError, OSError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"Cannot read {path}: {cause}. Save it again as UTF-8 CSV.") from error


def require(path: Path) -> None:
    if not path.exists():
        close = get_close_matches(path.name, [p.name for p in path.parent.glob("*.*")], n=1)
        fix = f"Did you mean {close[0]}?" if close else "Check the path."
        raise UserError(f"There is no file {path}. {fix}")
    if not path.is_file() and not path.is_dir():
        raise UserError(f"{path} is a pipe or a device. Save its rows to a file, and name that.")
    limits.FILE_BYTES.check(path.stat().st_size, f"Use a sample of {path.name}.")


def parquet_bytes(table: pa.Table, withheld: list[str]) -> bytes:
    """A Parquet file that remembers the names of the columns that were kept out of it."""
    import pyarrow.parquet

    file = pa.BufferOutputStream()
    table = table.replace_schema_metadata({_WITHHELD: json.dumps(withheld)})
    pyarrow.parquet.write_table(table, file, use_dictionary=False)
    return bytes(file.getvalue())


def _read_parquet(path: Path) -> Sheet:
    import pyarrow.parquet

    if path.is_dir():
        return Sheet.of(_read_parquet_folder(path), path.name)
    file = pyarrow.parquet.ParquetFile(pa.OSFile(os.fsencode(path)))
    limits.check_table(file.metadata.num_rows, file.metadata.num_columns)
    withheld = json.loads((file.schema_arrow.metadata or {}).get(_WITHHELD, "[]"))
    return Sheet.of(file.read(), path.name, withheld=tuple(withheld))


def _read_parquet_folder(path: Path) -> pa.Table:
    import pyarrow.dataset

    try:
        parts = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
        rows = parts.count_rows()
    except pa.ArrowInvalid as error:
        raise UserError(
            f"{path} is a folder, but not of Parquet files alone. Name a file in it."
        ) from error
    if not parts.files:
        raise UserError(f"{path} is an empty folder. Name a file.")
    limits.check_table(rows, len(parts.schema))
    return parts.to_table()
