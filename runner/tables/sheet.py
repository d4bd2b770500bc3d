"""A table as it was read, and its columns as numbers, days or categories."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from runner.errors import UserError, listing, shell_word, suggest
from runner.tables import cells, dates, labels, numbers
from runner.tables.layout import Layout
from runner.tables.table import Array, Column, Reading

_SAMPLE_PIECES, _PIECE_ROWS = 1000, 10  # enough to tell what a column holds


@dataclass(frozen=True)
class Wanted:
    """What the caller knows before a file is read."""

    names: Collection[str] = ()  # columns that it will ask for, which mark the header
    as_text: Collection[str] = ()  # columns whose spelling matters, as in 3.10 or 007
    labels: Collection[str] = ()  # categories that the model knows
    reading: Reading = field(default_factory=Reading)  # of the file that the model was trained on
    keeps_empty_rows: bool = False  # a row of empty cells is a row, though a blank line is not


@dataclass(frozen=True)
class Sheet:
    table: pa.Table
    names: list[str]  # empty where the header's cell was
    source: str
    row_numbers: NDArray[np.intp]  # as the user's editor counts them
    first_row: int = 1  # the number of the row below the header
    headerless: bool = False
    decimal: str | None = None
    encoding: str | None = None  # None for UTF-8
    missing_values: tuple[str, ...] = ()  # the user's own spellings
    typed: Mapping[int, Array] = field(default_factory=dict)  # a workbook's numbers among text
    withheld: tuple[str, ...] = ()  # columns that this copy of the data was made without
    notes: tuple[str, ...] = ()  # on what was skipped

    @classmethod
    def of(cls, table: pa.Table, source: str, **facts: Any) -> "Sheet":
        names = [name.strip() for name in table.column_names]
        return cls(table, names, source, np.arange(len(table)) + 1, **facts)

    @classmethod
    def of_cells(
        cls,
        table: pa.Table,
        layout: Layout,
        source: str,
        is_row: Callable[[], list[bool]] | None = None,
        typed: Mapping[int, Array] | None = None,
        **facts: Any,
    ) -> "Sheet":
        """Without empty rows, unless `is_row` keeps them, or empty columns with no name."""
        rows = ~_empty_rows(table)
        if is_row and table.num_columns > 1 and not rows.all():
            rows = _with_written(rows, np.array(is_row()))
        header, first_row = layout.names, layout.skip_lines + 1
        kept = [
            at
            for at, column in enumerate(table.columns)
            if column.null_count < len(column) or (header and header[at])
        ]
        names = [header[at] if header else f"column{n}" for n, at in enumerate(kept, 1)]
        notes = []
        if layout.labels:
            rows_named = listing(f"'{', '.join(filter(None, row))[:60]}'" for row in layout.labels)
            notes.append(
                f"Skipped the labels under the header: {rows_named}. "
                "If they are data, add dataset.label_rows=0."
            )
        return cls(
            table.select(kept) if rows.all() else table.select(kept).filter(rows),
            names,
            source,
            np.flatnonzero(rows) + first_row,
            first_row - len(layout.labels),
            headerless=header is None,
            notes=tuple(notes),
            typed={n: typed[at][rows] for n, at in enumerate(kept) if typed and at in typed},
            **facts,
        )

    def up_to(self, end: int) -> "Sheet":
        typed = {at: values[:end] for at, values in self.typed.items()}
        return replace(
            self, table=self.table[:end], row_numbers=self.row_numbers[:end], typed=typed
        )

    def find(self, name: str, asker: str) -> int:
        """The position of a column, whatever the letter case."""
        key = cells.name_key(name)
        found = [at for at, own in enumerate(self.names) if own == name]
        found = found or [at for at, own in enumerate(self._keys) if own == key]
        if len(found) > 1:
            raise UserError(f"{self.source} has {len(found)} columns named '{name}'. Rename one.")
        if found:
            return found[0]
        hint = suggest(name, filter(None, self.names))
        if self.headerless:
            hint = f"It seems to have no header, so its columns are {listing(self.names)}."
        if self._withholds(name):
            hint = "Only the columns in use were kept. Give the data again."
        raise UserError(f"{self.source} has no column '{name}', which {asker} needs. {hint}")

    def find_all(self, names: Sequence[str] | None, asker: str) -> set[int]:
        return {self.find(name, asker) for name in names or () if not self._withholds(name)}

    def share_of_numbers(self, at: int) -> float:
        """Among the column's values that are not missing."""
        if numbers.is_typed(self.table[at]):
            return 1.0
        if pa.types.is_dictionary(self.table[at].type):
            return 0.0
        looks = numbers.look_like_numbers(self._sample.text(at, among_numbers=True))
        return _share(looks, if_none=1)

    def holds_dates(self, at: int) -> bool:
        column = self.table[at]
        if pa.types.is_temporal(column.type):
            return True
        if numbers.is_typed(column):
            return False
        looks = pc.match_substring_regex(self._sample.text(at), cells.DATE)
        return _share(looks, if_none=0) > 0.5

    def is_readable(self, at: int) -> bool:
        """Whether the column holds numbers or text, rather than bytes or lists."""
        try:
            if not numbers.is_typed(self.table[at]):
                self._sample.text(at)
        except UserError:
            return False
        return True

    def numbers(self, at: int, fix: str = "") -> Column:
        """The column as numbers. Any value that is neither a number nor missing is an error."""
        if numbers.is_typed(self.table[at]):
            values = numbers.floats(self.table[at])
            stray = np.isinf(cells.without(values, self.missing_values))
        else:
            text = self.text(at, among_numbers=True)
            typed = self.typed.get(at, np.full(len(text), np.nan))
            written = pc.if_else(np.isnan(typed), text, None)
            values = numbers.parse(written, self.decimal, lambda row: self._cell(at, row))
            stray = ~np.isfinite(values) & written.is_valid().to_numpy()
            values = np.where(np.isnan(typed), values, typed)
        if stray.any():
            row = int(stray.argmax())
            if row in (0, len(stray) - 1) and stray.sum() == 1:
                fix = ", or remove the row if it is a note or holds units"
            raise UserError(
                f"{self._cell(at, row)} is not a number. Correct it{fix}. {self._if_gap(at, row)}"
            )
        return Column(self.names[at], cells.without(values, self.missing_values))

    def days(self, at: int, form: str | None, only_order: bool = False) -> Column:
        """The column as days since 1970. `form` is tried first, and settles 01/02/2024."""
        if pa.types.is_duration(self.table[at].type):
            found = self.table[at].to_numpy() / np.timedelta64(1, "D")
            return Column(self.names[at], found, date_format=dates.ISO)
        texts, positions = self.distinct(at, among_numbers=True)
        form = form or dates.ISO
        readings = {form: dates.days(texts, form)}
        if len(readings[form]) < len(texts):
            readings |= {other: dates.days(texts, other) for other in dates.FORMATS}
        best = max(readings, key=lambda each: len(readings[each]))
        if len(readings[best]) < len(texts):
            row = int(np.argmax(positions == len(readings[best])))
            raise UserError(
                f"{self._cell(at, row)} is not a date of a known form. Correct it, or add the "
                "form, as in dataset.date_format=%d/%m/%Y, or "
                f"dataset.categorical=[{self.names[at]}]. {self._if_gap(at, row)}"
            )

        def meaning(days: list[float]) -> list[float]:
            return np.argsort(days).tolist() if only_order else days

        for other, days in readings.items():
            if len(days) == len(texts) and meaning(days) != meaning(readings[best]):
                raise UserError(
                    f"{self.source}: the dates in '{self.names[at]}' can be read in two ways. "
                    f'Add "dataset.date_format={best}" or "dataset.date_format={other}".'
                )
        values = np.array([*readings[best], np.nan])[positions]
        return Column(self.names[at], values, date_format=best)

    def categories(self, at: int, match_case: bool | None, basic_reading: bool = False) -> Column:
        """The column as sorted labels. With `match_case` None, the spellings decide."""
        texts, positions = self.distinct(at)
        spellings = [labels.tidy(text, strip_zeros=basic_reading) for text in texts]
        if match_case is None:
            match_case = labels.case_matters(spellings)
        fold = str.lower if basic_reading else labels.folded
        keys = spellings if match_case else [fold(spelling) for spelling in spellings]
        first_spelling = dict(zip(reversed(keys), reversed(spellings), strict=True))
        ordered = sorted(first_spelling, key=labels.order)
        code = {key: i for i, key in enumerate(ordered)}
        return Column(
            self.names[at],
            np.array([*(code[key] for key in keys), np.nan])[positions],
            tuple(first_spelling[key] for key in ordered),
            boolean=self.table[at].type == pa.bool_(),
            exact=match_case or bool(labels.alike(ordered, labels.loose)),
        )

    def distinct(self, at: int, among_numbers: bool = False) -> tuple[list[str], np.ndarray]:
        """The column's different texts, and each row's position among them: -1 if missing."""
        encoded = self.text(at, among_numbers).combine_chunks().dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()

    def text(self, at: int, among_numbers: bool = False) -> pa.ChunkedArray:
        """Trimmed text, with nulls for missing values."""
        if self.table[at].type == pa.binary():
            raise UserError(f"{self.source} changes its encoding on the way. Save it as UTF-8.")
        try:
            text = pc.utf8_trim_whitespace(self.table[at].cast(pa.string()))
        except pa.ArrowException as error:
            raise UserError(
                f"{self.source}: column '{self.names[at]}' holds neither numbers nor text. "
                f"Leave it out with dataset.exclude=[{self.names[at]}]."
            ) from error
        text = pc.utf8_trim(text, '"')  # quotes after a space reach us unparsed
        missing = cells.MISSING | {value.lower() for value in self.missing_values}
        if among_numbers:
            missing |= cells.PLACEHOLDERS
        return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(missing)), None, text)

    @cached_property
    def _keys(self) -> list[str]:
        return [cells.name_key(name) for name in self.names]

    @cached_property
    def _sample(self) -> "Sheet":
        """Rows from all over the table."""
        if len(self.table) <= _SAMPLE_PIECES * _PIECE_ROWS:
            return self
        starts = range(0, len(self.table), len(self.table) // _SAMPLE_PIECES)
        pieces = (self.table.slice(start, _PIECE_ROWS) for start in starts)
        return replace(self, table=pa.concat_tables(pieces).combine_chunks())

    def _withholds(self, name: str) -> bool:
        withheld = cells.name_key(name) in map(cells.name_key, self.withheld)
        return withheld and name not in self.names

    def _cell(self, at: int, row: int) -> str:
        place = f"row {self.row_numbers[row]}, column '{self.names[at]}'"
        return f"{self.source}, {place}: '{self._spelling(at, row)}'"

    def _if_gap(self, at: int, row: int) -> str:
        spellings = ",".join(map(repr, (*self.missing_values, self._spelling(at, row))))
        return f"If it marks a gap, add {shell_word(f'dataset.missing_values=[{spellings}]')}."

    def _spelling(self, at: int, row: int) -> str:
        return str(self.table[at][row].as_py()).strip()[:60]


def _empty_rows(table: pa.Table) -> NDArray[np.bool_]:
    empty = np.ones(len(table), bool)
    for column in table.columns:
        if not empty.any():
            break
        blank = column.is_null()
        if column.type == pa.string() and table.num_columns > 1:
            blank = pc.or_kleene(blank, pc.equal(pc.utf8_trim_whitespace(column), ""))
        empty &= blank.to_numpy()
    if table.num_columns == 1 and not empty.all():  # there, a blank line is a missing value
        filled = np.flatnonzero(~empty)
        empty[filled[0] : filled[-1]] = False
    return empty


def _with_written(filled: NDArray[np.bool_], written: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Rows of empty cells count too, but several at the end are a spreadsheet's padding."""
    rows = filled | written
    end = np.flatnonzero(filled).max(initial=-1) + 1
    if rows[end:].sum() > 1:
        rows[end:] = False
    return rows


def _share(flags: pa.ChunkedArray, if_none: float) -> float:
    share = pc.mean(flags).as_py()
    return if_none if share is None else float(share)
