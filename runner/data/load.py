"""From a config to rows that are ready to scale and train on."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from runner.config.schema import Config, DatasetConfig
from runner.data.own import OwnData, UsersData, interpreted, of_function
from runner.data.prepared import Data, assemble
from runner.errors import UserError
from runner.tables.options import ArrayOptions, TableOptions
from runner.tables.table import Table

# A data frame or arrays from Python, kept with the results.
GIVEN_DATA, GIVEN_ARRAYS = GIVEN_FILES = "given-data.parquet", "given-data.npz"


class Loader:
    """Loads data for one launch, and remembers the last so that a sweep reads its file once.

    Relative paths start at `origin`, except for `GIVEN_FILES`, which lie in `folder`.
    """

    def __init__(self, origin: Path, folder: Path | None = None) -> None:
        self.origin, self.folder = origin, folder
        self._table: tuple[object, Table | UsersData] | None = None
        self._data: tuple[object, Data | OwnData] | None = None

    def load(self, config: Config) -> Data | OwnData:
        dataset = config.dataset
        key = (dataset, config.model.name, config.loss)
        if self._data is None or self._data[0] != key:
            self._data = None  # frees its memory first
            rows = self.rows(dataset)
            found = interpreted(rows, config) if isinstance(rows, UsersData) else rows
            self._data = key, assemble(found, config) if isinstance(found, Table) else found
        data = self._data[1]
        if isinstance(data, OwnData):
            return data
        model = config.model.for_target(len(data.schema.classes or ()) or None)
        model.check(math.prod(data.schema.row_shape), data.schema.outputs)
        return data if model == data.model else replace(data, model=model)

    def rows(self, dataset: DatasetConfig) -> Table | UsersData:
        part = dataset.part
        seed = dataset.seed if part.runs_code or not part.users_rows else None  # a file has none
        key = (dataset.name, dataset.target, dataset.options, seed)
        if self._table is None or self._table[0] != key:
            self._table = key, self._read(dataset)
        return self._table[1]

    def _read(self, dataset: DatasetConfig) -> Table | UsersData:
        options = dataset.row_options
        if isinstance(options, TableOptions):
            from runner.tables import selection  # imports the table libraries

            if options.path is None:
                raise UserError("A table needs dataset.path=FILE and dataset.target=COLUMN.")
            return selection.from_file(self._locate(options.path), options)
        if isinstance(options, ArrayOptions):
            from runner.tables import arrays

            if options.path is None:
                raise UserError("dataset=arrays needs dataset.path=FILE.npz, which holds x and y.")
            make = partial(arrays.read, self._locate(options.path), "x", "y")
            return UsersData(make(), make)
        if dataset.part.runs_code:
            return of_function(dataset)
        rng = np.random.default_rng(dataset.seed)
        generated: Table = dataset.part.declaration(rng, **dataset.declared)
        return generated

    def _locate(self, path: str) -> Path:
        start = self.folder if self.folder and path in GIVEN_FILES else self.origin
        return start / Path(path).expanduser()
