"""Reads CSV and its kin, compressed or not.

Arrow parses on threads of its own. If one of them still holds a Python object (a callback, a
codec or bytes) when the interpreter exits, the process aborts. So Arrow is given only its own
streams and buffers, and whatever needs Python is done first, here.
"""

import csv
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from runner import limits
from runner.errors import UserError
from runner.tables import encodings
from runner.tables.cells import name_key
from runner.tables.layout import Layout, find_layout, find_separator, first_records, single_spaced
from runner.tables.options import Dialect
from runner.tables.sheet import Sheet, Wanted

_BLOCK_BYTES = 1 << 20
_UTF8 = ("ascii", "utf-8", "utf-8-sig")
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def read(path: Path, wanted: Wanted, dialect: Dialect) -> Sheet:
    with _stream(path) as stream:
        start = stream.read(2 * _BLOCK_BYTES)
    encoding = dialect.encoding or _encoding(start, path, wanted)
    sample = start.decode(encoding, errors="ignore").removeprefix("\ufeff")
    separator = _named_separator(dialect) or find_separator(sample, wanted.names)
    layout = find_layout(first_records(sample, separator), dialect, wanted.names)
    if layout is None:
        raise UserError(f"{path.name} holds no table. Check that it is the right file.")
    limits.check_table(sample.count("\n") * _size(path) // len(start), layout.width)

    layout = replace(layout, decimal=dialect.decimal or layout.decimal)
    doubtful = wanted.reading.decimal == "comma" or (separator == ";" and layout.width > 1)
    if doubtful and not layout.decimal and layout.dotted:
        raise UserError(
            f"{path.name}: the point in {layout.dotted} could mark decimals or thousands. "
            "Add dataset.decimal=point for decimals, or dataset.decimal=comma for thousands."
        )
    file = _File(path, encoding, separator, layout)
    table = file.parse(_text_columns(layout, wanted))
    return Sheet.of_cells(
        table,
        layout,
        path.name,
        is_row=file.written_rows if wanted.keeps_empty_rows else None,
        decimal=layout.decimal,
        encoding=None if encoding.lower() in _UTF8 else encoding,
    )


@dataclass(frozen=True)
class _File:
    path: Path
    encoding: str
    separator: str
    layout: Layout

    def parse(self, text_columns: list[int]) -> pa.Table:
        table = self._parse_directly(text_columns)
        if table is None:
            self._refuse_open_quotes()
            return self._arrow(_buffered(self._even_rows()), 0, text_columns)
        if _has_line_breaks(table):
            self._refuse_open_quotes()  # which Arrow reads as one long cell
        return table

    def written_rows(self) -> list[bool]:
        """For each row, whether it has cells, as ",," has and a blank line has not."""
        return [len(cells) == self.layout.width for cells in self._reader(self._body())]

    def _parse_directly(self, text_columns: list[int]) -> pa.Table | None:
        """None if the rows are uneven, or a quote is left open."""
        if self.encoding.lower() in _UTF8 and self.separator != " ":
            source, skip = self.path, self.layout.skip_lines
        else:
            source, skip = _buffered(self._body()), 0
        try:
            return self._arrow(source, skip, text_columns)
        except pa.ArrowInvalid:
            return None

    def _arrow(self, source: Path | pa.Buffer, skip: int, text_columns: list[int]) -> pa.Table:
        names = [str(i) for i in range(self.layout.width)]
        if isinstance(source, pa.Buffer) and not source.size:
            return pa.table({name: pa.array([], pa.string()) for name in names})

        def read_with(texts: Iterable[int]) -> pa.Table:
            return pyarrow.csv.open_csv(
                _stream(source),
                pyarrow.csv.ReadOptions(
                    column_names=names, skip_rows=skip, block_size=_BLOCK_BYTES
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,  # so that messages count rows as a spreadsheet does
                ),
                pyarrow.csv.ConvertOptions(
                    column_types={names[at]: pa.string() for at in texts},
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                    true_values=[],
                    false_values=[],
                    decimal_point="," if self.layout.decimal == "comma" else ".",
                ),
            ).read_all()

        # The first block sets each column's type. If a later one disagrees, all are read as text.
        with suppress(pa.ArrowInvalid):
            return read_with(text_columns)
        return read_with(range(len(names)))

    def _body(self) -> Iterator[str]:
        """The lines below the header."""
        with io.TextIOWrapper(_stream(self.path), self.encoding, newline="") as lines:
            for number, line in enumerate(lines):
                if number >= self.layout.skip_lines:
                    yield single_spaced(line) if self.separator == " " else line

    def _reader(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self.separator, strict=strict)

    def _even_rows(self) -> Iterator[str]:
        """The rows again, with nothing in those that hold only spaces or too few separators."""
        width = self.layout.width
        for row, cells in enumerate(self._reader(self._body()), self.layout.skip_lines + 1):
            if len(cells) == width:
                quoted = ('"' + cell.replace('"', '""') + '"' if cell else "" for cell in cells)
                yield self.separator.join(quoted) + "\n"
            elif not "".join(cells).strip(" \t\x1a"):
                yield "\n"
            else:
                raise UserError(
                    f"{self.path.name}, row {row}: '{self.separator.join(cells)[:80]}' has "
                    f"{len(cells)} cells where the others have {width}. Mend or remove it, or if "
                    f"{self.separator!r} is not the separator, add dataset.separator."
                )

    def _refuse_open_quotes(self) -> None:
        """A quote that is not closed at the end of a cell swallows the rows below it."""
        lines: list[str] = []  # of the row being read

        def watched() -> Iterator[str]:
            for line in self._body():
                lines.append(line)
                yield line
            lines.append("")

        reader, row = self._reader(watched(), strict=True), self.layout.skip_lines
        while True:
            lines.clear()
            row += 1
            try:
                next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if len(lines) > 1:
                    raise UserError(
                        f"{self.path.name}, row {row}: '{lines[0].strip()[:80]}' opens a quote "
                        "that is not closed. Close or remove it."
                    ) from error


def _encoding(start: bytes, path: Path, wanted: Wanted) -> str:
    """As detected, unless the training file's encoding shows more of the model's words."""
    found = encodings.detect(start)
    if found is None:
        raise UserError(f"{path} is not text. Use a .csv, .tsv, .xlsx or .parquet file.")
    if wanted.reading.encoding is None:
        return found

    def words_shown(encoding: str) -> int:
        sample = start.decode(encoding, errors="ignore")
        return sum(word in sample for word in (*wanted.names, *wanted.labels))

    return max(found, wanted.reading.encoding, key=words_shown)


def _named_separator(dialect: Dialect) -> str | None:
    if dialect.separator is None:
        return None
    separator = _SEPARATOR_NAMES.get(dialect.separator, dialect.separator)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise UserError(
            f"dataset.separator={separator} is not valid. "
            "Use one ASCII character, or tab, space, comma or semicolon."
        )
    return separator


def _stream(source: Path | pa.Buffer) -> pa.NativeFile:
    if isinstance(source, pa.Buffer):
        return pa.input_stream(source)
    file = pa.OSFile(os.fsencode(source))  # bytes, since not every name is UTF-8
    return pa.input_stream(file, _COMPRESSIONS.get(source.suffix.lower()))


def _size(path: Path) -> int:
    """In bytes, once unpacked."""
    with _stream(path) as stream:
        if stream.seekable():
            return int(stream.size())
        size = 0
        for block in iter(partial(stream.read, 16 * _BLOCK_BYTES), b""):
            size += len(block)
            limits.FILE_BYTES.check(size, f"Use a sample of {path.name}.")
        return size


def _text_columns(layout: Layout, wanted: Wanted) -> list[int]:
    keys = set(map(name_key, wanted.as_text))
    names = layout.names or [f"column{n}" for n in range(1, layout.width + 1)]
    return [at for at, name in enumerate(names) if name_key(name) in keys]


def _buffered(lines: Iterable[str]) -> pa.Buffer:
    buffer = pa.BufferOutputStream()
    for line in lines:
        buffer.write(line.encode())
    return buffer.getvalue()


def _has_line_breaks(table: pa.Table) -> bool:
    texts = (column for column in table.columns if column.type == pa.string())
    return any(pc.any(pc.match_substring_regex(text, "[\r\n]")).as_py() for text in texts)
