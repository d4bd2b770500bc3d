"""From a config to rows that are ready to scale and train on."""

import math
from dataclasses import replace
from pathlib import Path

from runner.config.schema import Config, DatasetConfig
from runner.data.own import OwnData, interpreted
from runner.data.prepared import Data, assemble
from runner.parts.datasets import Made
from runner.tables.table import Table

# A data frame or arrays from Python, kept with the results.
GIVEN_DATA, GIVEN_ARRAYS = GIVEN_FILES = "given-data.parquet", "given-data.npz"


class Loader:
    """Loads data for one launch, and remembers the last so that a sweep reads its file once.

    Relative paths start at `origin`, except for `GIVEN_FILES`, which lie in `folder`.
    """

    def __init__(self, origin: Path, folder: Path | None = None) -> None:
        self.origin, self.folder = origin, folder
        self._table: tuple[object, Table | Made] | None = None
        self._data: tuple[object, Data | OwnData] | None = None

    def load(self, config: Config) -> Data | OwnData:
        dataset = config.dataset
        key = (dataset, config.model.name, config.loss)
        if self._data is None or self._data[0] != key:
            self._data = None  # frees its memory first
            options, rows = dataset.part.row_options(dataset), self.rows(dataset)
            found = (
                interpreted(rows, config, options) if isinstance(rows, Made) and options else rows
            )
            self._data = (
                key,
                assemble(found, config, options) if isinstance(found, Table) else found,
            )  # type: ignore[assignment]
        data = self._data[1]  # type: ignore[index]
        if isinstance(data, OwnData):
            return data
        model = config.model.for_target(len(data.schema.classes or ()) or None)
        model.check(math.prod(data.schema.row_shape), data.schema.outputs)
        return data if model == data.model else replace(data, model=model)

    def rows(self, dataset: DatasetConfig) -> Table | Made:
        seed = dataset.seed if dataset.part.seeded else None
        key = (dataset.name, dataset.target, dataset.options, seed)
        if self._table is None or self._table[0] != key:
            self._table = key, dataset.part.rows(dataset, self._locate)
        return self._table[1]

    def _locate(self, path: str) -> Path:
        start = self.folder if self.folder and path in GIVEN_FILES else self.origin
        return start / Path(path).expanduser()
