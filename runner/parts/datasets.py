"""The datasets. Each states its keys, its facts, and how it makes its rows.

The table libraries are imported only when a user's rows are read.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from runner import usercode
from runner.errors import UserError, suggest
from runner.keys import checked, keys_of
from runner.parts.generators import GENERATORS
from runner.tables.options import ArrayOptions, FrameOptions, RowOptions, TableOptions
from runner.tables.table import Table

Locate = Callable[[str], Path]  # from the path in a config to the file


class Given(Protocol):
    """What a dataset sees of its config."""

    @property
    def seed(self) -> int: ...
    @property
    def target(self) -> str: ...
    @property
    def options(self) -> Mapping[str, Any]: ...


class Dataset(Protocol):
    users_rows: bool  # they can change behind a stored run, so are fingerprinted
    runs_code: bool  # the user's, which may need torch and may fail
    seeded: bool  # `dataset.seed` changes the rows themselves

    def keys(self, given: Given) -> set[str]:
        """Those that it accepts, beside the keys of every dataset."""

    def row_options(self, given: Given) -> RowOptions | None:
        """How to fill and split its rows; None if they are generated."""

    def rows(self, given: Given, locate: Locate) -> Table: ...


@dataclass
class Generated:
    generator: Callable[..., Table]
    users_rows, runs_code, seeded = False, False, True

    def keys(self, given: Given) -> set[str]:
        return keys_of(self.generator)

    def row_options(self, given: Given) -> None:
        return None

    def rows(self, given: Given, locate: Locate) -> Table:
        options = checked(self.generator, given.options, "dataset.")
        return self.generator(np.random.default_rng(given.seed), **options)


class TableFile:
    users_rows, runs_code, seeded = True, False, False

    def keys(self, given: Given) -> set[str]:
        return keys_of(TableOptions)

    def row_options(self, given: Given) -> TableOptions:
        return TableOptions(**checked(TableOptions, given.options, "dataset."))

    def rows(self, given: Given, locate: Locate) -> Table:
        from runner.tables import selection

        options = self.row_options(given)
        if options.path is None:
            raise UserError("A table needs dataset.path=FILE and dataset.target=COLUMN.")
        return selection.from_file(locate(options.path), options)


class ArrayFile:
    users_rows, runs_code, seeded = True, False, False

    def keys(self, given: Given) -> set[str]:
        return keys_of(ArrayOptions)

    def row_options(self, given: Given) -> ArrayOptions:
        return ArrayOptions(**checked(ArrayOptions, given.options, "dataset."))

    def rows(self, given: Given, locate: Locate) -> Table:
        from runner.tables import arrays

        options = self.row_options(given)
        if options.path is None:
            raise UserError("dataset=arrays needs dataset.path=FILE.npz, which holds x and y.")
        x, y = arrays.read(locate(options.path), "x", "y")
        return arrays.table_of(x, y, options)


class Function:
    """The user's own, which gets every key that a table has not, and `seed` if it takes one."""

    users_rows, runs_code, seeded = True, True, True

    def keys(self, given: Given) -> set[str]:
        return set(given.options)  # the function's signature judges them

    def row_options(self, given: Given) -> FrameOptions:
        ours = {key: value for key, value in given.options.items() if key in keys_of(FrameOptions)}
        return FrameOptions(**checked(FrameOptions, ours, "dataset."))

    def rows(self, given: Given, locate: Locate) -> Table:
        from runner.tables import arrays, frames, selection
        from runner.tables.sheet import Sheet

        options, made = self.row_options(given), self._call(given)
        made = getattr(made, "tensors", made)  # of a TensorDataset
        if not frames.is_pair(made):
            return selection.select(Sheet.of(frames.to_arrow(made), given.target), options)
        if arrays.holds_numbers(made[0]) and not options.basic_reading:
            return arrays.table_of(made[0], made[1], options)
        table, features = frames.with_target(*made)
        options = replace(options, target=table.column_names[-1])
        if features:
            options = replace(options, features=features, totals=False)
        return selection.select(Sheet.of(table, given.target), options)

    def _call(self, given: Given) -> Any:
        function = usercode.locate("dataset", given.target)
        arguments = {k: v for k, v in given.options.items() if k not in keys_of(FrameOptions)}
        if isinstance(arguments.get("arguments"), dict):  # for those named like a key of ours
            arguments |= arguments.pop("arguments")
        if "seed" in inspect.signature(function).parameters:
            arguments["seed"] = given.seed
        usercode.check_call("dataset", function, arguments)
        with usercode.seeded(given.seed):
            return function(**arguments)


DATASETS: dict[str, Dataset] = {
    **{generator.__name__: Generated(generator) for generator in GENERATORS},
    "table": TableFile(),
    "arrays": ArrayFile(),
    "custom": Function(),
}


def named(name: str) -> Dataset:
    if name not in DATASETS:
        raise UserError(f"Unknown dataset '{name}'. {suggest(name, DATASETS)}")
    return DATASETS[name]
