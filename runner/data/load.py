"""From a config to rows that are ready to scale and train on."""

from dataclasses import replace
from pathlib import Path

from runner.config.schema import Config, DatasetConfig
from runner.data.prepared import Data, assemble
from runner.tables.table import Table

# A data frame or arrays from Python, kept with the results.
GIVEN_DATA, GIVEN_ARRAYS = GIVEN_FILES = "given-data.parquet", "given-data.npz"


class Loader:
    """Loads data for one launch, and remembers the last so that a sweep reads its file once.

    Relative paths start at `origin`, except for `GIVEN_FILES`, which lie in `folder`.
    """

    def __init__(self, origin: Path, folder: Path | None = None) -> None:
        self.origin, self.folder = origin, folder
        self._table: tuple[object, Table] | None = None
        self._data: tuple[object, Data] | None = None

    def load(self, config: Config) -> Data:
        dataset = config.dataset
        key = (dataset, config.model.name, config.loss)
        if self._data is None or self._data[0] != key:
            self._data = None  # frees its memory first
            options = dataset.part.row_options(dataset)
            self._data = key, assemble(self.rows(dataset), config, options)
        data = self._data[1]
        model = config.model.for_target(len(data.schema.classes or ()) or None)
        model.check(len(data.schema.inputs), data.schema.outputs)
        return data if model == data.model else replace(data, model=model)

    def rows(self, dataset: DatasetConfig) -> Table:
        seed = dataset.seed if dataset.part.seeded else None
        key = (dataset.name, dataset.target, dataset.options, seed)
        if self._table is None or self._table[0] != key:
            self._table = key, dataset.part.rows(dataset, self._locate)
        return self._table[1]

    def _locate(self, path: str) -> Path:
        start = self.folder if self.folder and path in GIVEN_FILES else self.origin
        return start / Path(path).expanduser()
