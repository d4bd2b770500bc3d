"""Picks the target and the usable features of a user's table."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow

from runner.errors import UserError, listing, suggest
from runner.tables import files, guesses, labels, structure
from runner.tables.options import FrameOptions, RowOptions, TableOptions
from runner.tables.sheet import Sheet, Wanted
from runner.tables.table import Column, Reading, Table, as_label


def from_file(path: Path, options: TableOptions) -> Table:
    as_text = () if options.basic_reading else options.categorical or ()
    wanted = Wanted([options.target] if options.target else [], as_text)
    table = select(files.read(path, wanted, options), options)
    pyarrow.default_memory_pool().release_unused()  # several times the table, which training needs
    encoding = (table.reading.encoding or "utf").lower()
    if not encoding.startswith("utf") and not options.encoding:  # the others are guesses
        table.notes.append(
            f"{path.name} is not UTF-8, and was read as {table.reading.encoding}. If its words "
            "look wrong, name its encoding, as in dataset.encoding=gbk."
        )
    return table


def select(sheet: Sheet, options: FrameOptions) -> Table:
    sheet = replace(sheet, missing_values=options.missing_values or ())
    if options.totals:
        sheet = sheet.up_to(-1)
    if len(sheet.table) < 2:
        raise UserError(f"{sheet.source} has fewer than two rows of data. Check the file.")
    if options.target is None and not sheet.headerless:
        columns = listing(filter(None, sheet.names), most=200)
        raise UserError(f"Name the column to predict with dataset.target=COLUMN. One of: {columns}")
    if options.totals is None and guesses.is_labelled_total(sheet):
        raise _totals_error(sheet)

    picker = _Picker(
        sheet,
        options,
        sheet.find(options.target or sheet.names[-1], "dataset.target"),
        sheet.find_all(options.categorical, "dataset.categorical"),
        sheet.find_all(options.numeric, "dataset.numeric"),
        sheet.find_all(options.exclude, "dataset.exclude"),
    )
    target = picker.target()
    if options.features is None:
        features, left_out = picker.usable_features(target)
    else:
        features, left_out = picker.named_features(options.features), []
    if options.totals is None and guesses.ends_in_sums([*features, target]):
        raise _totals_error(sheet)
    if not features and left_out:
        raise UserError(
            f"No column is left to learn from. Left out: {listing(left_out)}. "
            "Name some with dataset.features=[...]."
        )
    reading = Reading(sheet.decimal, sheet.encoding, sheet.missing_values)
    notes = [*sheet.notes, *picker.notes(features, target, left_out)]
    table = Table(features, target, notes=notes, reading=reading)
    return structure.with_structure(table, sheet, options)


def with_positive(target: Column, options: RowOptions) -> Column:
    """The target, marked with the value that `dataset.positive` names."""
    if options.positive is None:
        return target
    values = np.unique(target.values[~np.isnan(target.values)]).tolist()
    if len(values) != 2:
        raise UserError(
            f"dataset.positive needs two classes, but '{target.name}' has {len(values):,} values. "
            "Remove it."
        )
    names = [target.labels[int(v)] if target.labels else str(as_label(v)) for v in values]
    wanted = str(options.positive)
    for key in (str, labels.loose):
        for name, value in zip(names, values, strict=True):
            if key(name) == key(wanted):
                return replace(target, positive=value)
    raise UserError(
        f"dataset.positive={wanted} is not in '{target.name}'. {suggest(wanted, names)}"
    )


@dataclass(frozen=True)
class _Picker:
    """The sheet, and the positions of the columns that the user has said something about."""

    sheet: Sheet
    options: FrameOptions
    target_at: int
    categorical: set[int]
    numeric: set[int]
    excluded: set[int]

    def target(self) -> Column:
        at = self.target_at
        if self.sheet.holds_dates(at) and not self._declared(at):
            raise UserError(
                f"The target '{self.sheet.names[at]}' holds dates. Choose another, or add it to "
                "dataset.numeric for days or to dataset.categorical for classes."
            )
        target = with_positive(self._column(at), self.options)
        if self.options.basic_reading or at in self.numeric:
            return target
        return replace(target, maybe_codes=guesses.might_be_class_codes(target))

    def named_features(self, names: tuple[str, ...]) -> list[Column]:
        chosen = dict.fromkeys(self.sheet.find(name, "dataset.features") for name in names)
        if self.target_at in chosen:
            name = self.sheet.names[self.target_at]
            raise UserError(f"dataset.features holds the target '{name}'. Remove it.")
        return [self._column(at) for at in chosen if at not in self.excluded]

    def usable_features(self, target: Column) -> tuple[list[Column], list[str]]:
        """The columns that look usable, and why each of the others is left out."""
        sheet, options = self.sheet, self.options
        features, reasons = [], {}
        group = sheet.find(options.group, "dataset.group") if isinstance(options.group, str) else -1
        for at, name in enumerate(sheet.names):
            if at == self.target_at or at in self.excluded:
                continue
            reason: str | None
            if at == group and not self._declared(at):  # no held-out row has a known value of it
                reason = "the group"
            elif sheet.holds_dates(at) and not self._declared(at):
                reason = "dates"
            else:
                column = self._column(at)
                reason = guesses.unusable(column, self._declared(at), options)
            if reason:
                reasons[name or f"unnamed column {at + 1}"] = reason
            else:
                sheet.find(name, "the model")  # refuses a name that two columns share
                features.append(column)

        redundant = {} if options.basic_reading else self._redundant(features, target)
        left_out = [f"{name} ({reason})" for name, reason in (reasons | redundant).items()]
        return [column for column in features if column.name not in redundant], left_out

    def notes(self, features: list[Column], target: Column, left_out: list[str]) -> list[str]:
        notes = []
        if left_out:
            notes.append(f"Left out: {listing(left_out)}.")
        if categories := [column.name for column in features if column.labels]:
            notes.append(f"Categories: {listing(categories)}.")
        if dates := [column.name for column in features if column.date_format]:
            notes.append(f"Counted in days since 1970: {listing(dates)}.")
        for column in (target, *features):
            if column.labels:
                at = self.sheet.find(column.name, "the model")
                notes += guesses.spelling_notes(self.sheet, at, column)
        return notes

    def _redundant(self, features: list[Column], target: Column) -> dict[str, str]:
        reasons = {copy: f"repeats {name}" for copy, name in guesses.copies(features).items()}
        if self.sheet.headerless and guesses.starts_with_counter(features, target):
            reasons[features[0].name] = "index"
        declared = {self.sheet.names[at] for at in self.numeric}
        return {name: reason for name, reason in reasons.items() if name not in declared}

    def _declared(self, at: int) -> bool:
        return at in self.categorical or at in self.numeric

    def _column(self, at: int) -> Column:
        sheet, options, name = self.sheet, self.options, self.sheet.names[at]
        if at in self.categorical:
            return self._categories(at)
        if sheet.holds_dates(at) and not options.basic_reading:
            return sheet.days(at, options.date_format)
        if at in self.numeric:
            return sheet.numbers(at)
        is_target = at == self.target_at
        if guesses.holds_categories(sheet, at, is_target):
            return self._categories(at)
        fix = f", or if the column holds categories, add dataset.categorical=[{name}]"
        if not is_target:
            fix += f", or to leave it out, dataset.exclude=[{name}]"
        return sheet.numbers(at, fix)

    def _categories(self, at: int) -> Column:
        if self.options.basic_reading:
            return self.sheet.categories(at, match_case=False, basic_reading=True)
        return self.sheet.categories(at, self.options.match_case)


def _totals_error(sheet: Sheet) -> UserError:
    """A row of totals would pass for one enormous observation."""
    return UserError(
        f"{sheet.source}, row {sheet.row_numbers[-1]} looks like a row of totals. Add "
        "dataset.totals=true to leave it out, or dataset.totals=false if it is data."
    )
