"""The datasets. Each states its keys, its facts, and how it makes its rows.

The table libraries are imported only when a user's rows are read.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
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


@dataclass(frozen=True)
class Made:
    """The user's data in whatever form, and how to get it anew."""

    value: Any
    make: Callable[[], Any]


class Dataset(Protocol):
    users_rows: bool  # they can change behind a stored run, so are fingerprinted
    runs_code: bool  # the user's, which may need torch and may fail
    seeded: bool  # `dataset.seed` changes the rows themselves

    def keys(self, given: Given) -> set[str]:
        """Those that it accepts, beside the keys of every dataset."""

    def row_options(self, given: Given) -> RowOptions | None:
        """How to fill and split its rows; None if they are generated."""

    def rows(self, given: Given, locate: Locate) -> Table | Made: ...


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

    def rows(self, given: Given, locate: Locate) -> Made:
        from runner.tables import arrays

        options = self.row_options(given)
        if options.path is None:
            raise UserError("dataset=arrays needs dataset.path=FILE.npz, which holds x and y.")
        make = partial(arrays.read, locate(options.path), "x", "y")
        return Made(make(), make)


class OwnDataset:
    """The user's own, which gets every key that a table has not, and `seed` if it takes one."""

    users_rows, runs_code, seeded = True, True, True

    def keys(self, given: Given) -> set[str]:
        return set(given.options)  # the function's signature judges them

    def row_options(self, given: Given) -> FrameOptions:
        ours = {key: value for key, value in given.options.items() if key in keys_of(FrameOptions)}
        return FrameOptions(**checked(FrameOptions, ours, "dataset."))

    def rows(self, given: Given, locate: Locate) -> Made:
        function = usercode.locate("dataset", given.target)
        options = {k: v for k, v in given.options.items() if k not in keys_of(FrameOptions)}
        if isinstance(options.get("arguments"), dict):  # for those named like a key of ours
            options |= options.pop("arguments")
        if "seed" in usercode.parameters(function):
            options["seed"] = given.seed
        make = partial(_called, function, options, given.seed)
        return Made(make(), make)


def _called(function: Callable[..., Any], options: dict[str, Any], seed: int) -> Any:
    with usercode.seeded(seed):
        return usercode.call("dataset", function, options)


DATASETS: dict[str, Dataset] = {
    **{generator.__name__: Generated(generator) for generator in GENERATORS},
    "table": TableFile(),
    "arrays": ArrayFile(),
    "custom": OwnDataset(),
}


def named(name: str) -> Dataset:
    if name not in DATASETS:
        raise UserError(f"Unknown dataset '{name}'. {suggest(name, DATASETS)}")
    return DATASETS[name]
