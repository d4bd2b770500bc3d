"""A table as it was read, and its columns as numbers or categories."""

import unicodedata
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from runner.errors import UserError, listing, suggest
from runner.tables import cells
from runner.tables.table import Array, Column, as_label

_SAMPLE_ROWS = 10_000


@dataclass(frozen=True)
class Sheet:
    table: pa.Table
    names: list[str]  # empty where the header's cell was
    source: str
    row_numbers: NDArray[np.intp]  # as the user's editor counts them
    headerless: bool = False
    decimal: str | None = None

    @classmethod
    def of(cls, table: pa.Table, source: str) -> "Sheet":
        names = [name.strip() for name in table.column_names]
        return cls(table, names, source, np.arange(len(table)) + 1)

    @classmethod
    def of_text(
        cls, table: pa.Table, names: list[str] | None, source: str, first: int, decimal: str | None
    ) -> "Sheet":
        """Without its empty rows, and without empty columns that have no name."""
        empty = np.ones(len(table), bool)
        for column in table.columns:
            if empty.any():
                blank = column.is_null()
                if column.type == pa.string() and table.num_columns > 1:
                    blank = pc.or_kleene(blank, pc.equal(pc.utf8_trim_whitespace(column), ""))
                empty &= blank.to_numpy()
        if table.num_columns == 1 and not empty.all():  # there, a blank line is a missing value
            empty[empty.argmin() : len(empty) - empty[::-1].argmin()] = False
        kept = [
            i for i, c in enumerate(table.columns) if c.null_count < len(c) or (names and names[i])
        ]
        table = table.select(kept).filter(~empty) if empty.any() else table.select(kept)
        given = [names[i] if names else f"column{n}" for n, i in enumerate(kept, 1)]
        return cls(table, given, source, np.flatnonzero(~empty) + first, names is None, decimal)

    @property
    def gaps(self) -> int:
        """How many empty rows were skipped between others."""
        rows = self.row_numbers
        return int(rows[-1] - rows[0] + 1 - len(rows)) if len(rows) else 0

    def find(self, name: str, asker: str) -> int:
        """The position of a column, whatever the letter case."""
        key = cells.name_key(name)
        found = [i for i, own in enumerate(self.names) if own == name] or [
            i for i, own in enumerate(self.names) if cells.name_key(own) == key
        ]
        if len(found) > 1:
            raise UserError(f"{self.source} has {len(found)} columns named '{name}'. Rename one.")
        if not found:
            hint = suggest(name, filter(None, self.names))
            if self.headerless:
                hint = f"It seems to have no header, so its columns are {listing(self.names)}."
            raise UserError(f"{self.source} has no column '{name}', which {asker} needs. {hint}")
        return found[0]

    def share_of_numbers(self, at: int) -> float:
        """Among the column's values that are not missing."""
        if _holds_numbers(self.table[at]):
            return 1.0
        if pa.types.is_dictionary(self.table[at].type):
            return 0.0
        text = _bare(self._sample._text(at, among_numbers=True))
        return _share(text, "|".join(cells.PLAIN_NUMBER.values()), if_none=1)

    def holds_dates(self, at: int) -> bool:
        column = self.table[at]
        if pa.types.is_temporal(column.type):
            return True
        return (
            not _holds_numbers(column)
            and _share(self._sample._text(at), cells.DATE, if_none=0) > 0.5
        )

    @cached_property
    def _sample(self) -> "Sheet":
        """Enough rows, from all over the table, to tell what its columns hold."""
        if len(self.table) <= _SAMPLE_ROWS:
            return self
        pieces = range(0, len(self.table), len(self.table) * 10 // _SAMPLE_ROWS)
        return replace(
            self, table=pa.concat_tables(self.table.slice(i, 10) for i in pieces).combine_chunks()
        )

    def numbers(self, at: int, fix: str = "") -> Column:
        """The column as numbers. Any value that is neither a number nor missing is an error."""
        if _holds_numbers(self.table[at]):
            values = _floats(self.table[at])
            stray = np.isinf(values)
        else:
            text = self._text(at, among_numbers=True)
            values = self._parse(text, at)
            stray = ~np.isfinite(values) & text.is_valid().to_numpy()
        if stray.any():
            row = int(stray.argmax())
            if row in (0, len(stray) - 1) and stray.sum() == 1:
                fix = ", or remove the row if it is a note or holds units"
            raise UserError(
                f"{self._cell(at, row)} is not a number. Correct it or leave the cell empty{fix}."
            )
        return Column(self.names[at], values)

    def categories(self, at: int) -> Column:
        """The column as sorted labels, "yes" last. Letter case and 1 against 1.0 do not count."""
        encoded = self._text(at).combine_chunks().dictionary_encode()
        labels = [_tidy(label) for label in encoded.dictionary.to_pylist()]
        spelling = {label.lower(): label for label in reversed(labels)}
        keys = sorted(spelling, key=_label_order)
        position = {key: i for i, key in enumerate(keys)}
        lookup = np.array([*(position[label.lower()] for label in labels), np.nan])
        values = lookup[encoded.indices.fill_null(-1).to_numpy()]
        return Column(
            self.names[at],
            values,
            tuple(spelling[key] for key in keys),
            self.table[at].type == pa.bool_(),
        )

    def _text(self, at: int, among_numbers: bool = False) -> pa.ChunkedArray:
        """Trimmed text, with nulls for missing values."""
        if self.table[at].type == pa.binary():
            raise UserError(f"{self.source} changes its encoding on the way. Save it as UTF-8.")
        try:
            text = pc.utf8_trim_whitespace(self.table[at].cast(pa.string()))
        except pa.ArrowException as error:
            raise UserError(
                f"{self.source}: column '{self.names[at]}' holds neither numbers nor text. "
                "Leave it out with dataset.features=[...]."
            ) from error
        text = pc.utf8_trim(text, '"')  # quotes after a space reach us unparsed
        missing = cells.MISSING | cells.PLACEHOLDERS if among_numbers else cells.MISSING
        return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(missing)), None, text)

    def _parse(self, text: pa.ChunkedArray, at: int) -> Array:
        if self.decimal != "comma":
            with suppress(pa.ArrowInvalid):
                return _floats(text)
        bare = _bare(text)
        point, comma = _styled(bare, "point"), _styled(bare, "comma")
        lead = int(np.isnan(point).sum() - np.isnan(comma).sum())
        if lead == 0 and self.decimal is None and pc.any(pc.match_substring(bare, ",")).as_py():
            row = pc.index(pc.match_substring(bare, ","), True).as_py()
            raise UserError(
                f"{self._cell(at, row)} could have a decimal comma or a thousands comma. "
                "Add dataset.decimal=comma or dataset.decimal=point."
            )
        values = comma if lead > 0 or (lead == 0 and self.decimal == "comma") else point
        percent = pc.ends_with(text, "%").fill_null(False).to_numpy()
        if percent.any() and (without := ~percent & (abs(values) > 1)).any():
            cell = self._cell(at, int(without.argmax()))
            raise UserError(f"{cell} lacks the % that others in its column have. Add or remove it.")
        return np.where(percent, values / 100, values)

    def _cell(self, at: int, row: int) -> str:
        place = f"row {self.row_numbers[row]}, column '{self.names[at]}'"
        return f"{self.source}, {place}: '{str(self.table[at][row].as_py()).strip()[:60]}'"


def _holds_numbers(column: pa.ChunkedArray) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    return any(kind(column.type) for kind in kinds)


def _floats(column: pa.ChunkedArray) -> Array:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())


def _share(text: pa.ChunkedArray, pattern: str, if_none: float) -> float:
    share = pc.mean(pc.match_substring_regex(text, pattern)).as_py()
    return if_none if share is None else float(share)


def _bare(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without currency signs and spaces; with an accountant's (1) or a typeset minus as -."""
    text = pc.replace_substring_regex(text, f"[{cells.DECORATION}]", "")
    return pc.replace_substring_regex(
        text, rf"^\((.*)\)$|^[{cells.MINUS}](.*)|(.*\d)-$", r"-\1\2\3"
    )


def _styled(bare: pa.ChunkedArray, decimal: str) -> Array:
    """The values that are numbers under this decimal mark; NaN for the others."""
    text = pc.if_else(pc.match_substring_regex(bare, cells.PLAIN_NUMBER[decimal]), bare, None)
    text = pc.replace_substring(text, "." if decimal == "comma" else ",", "")
    return _floats(pc.replace_substring(text, ",", "."))


def _tidy(label: str) -> str:
    label = unicodedata.normalize("NFC", label)
    if label.endswith(".0") and label[:-2].lstrip("-").isdecimal():
        return label[:-2]
    return str(as_label(float(label))) if label.isdecimal() and len(label) < 16 else label


def _label_order(key: str) -> tuple[bool, float, str]:
    number = float(key) if key.removeprefix("-").replace(".", "", 1).isdecimal() else np.inf
    return key in cells.YES, number, key
