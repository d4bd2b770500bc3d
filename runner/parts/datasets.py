"""The datasets, and the keys of each. data/load.py gets their rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from runner.parts.generators import GENERATORS
from runner.tables.options import ArrayOptions, FrameOptions, TableOptions


@dataclass(frozen=True)
class Dataset:
    declaration: Callable[..., Any]  # its annotations are the keys: a generator, or `RowOptions`
    users_rows: bool = False  # they can change behind a stored run, so are fingerprinted
    runs_code: bool = False  # the user's function, which gets every key that is not declared


DATASETS = {
    **{generator.__name__: Dataset(generator) for generator in GENERATORS},
    "table": Dataset(TableOptions, users_rows=True),
    "arrays": Dataset(ArrayOptions, users_rows=True),
    "custom": Dataset(FrameOptions, users_rows=True, runs_code=True),
}
