"""From a config to rows that are ready to scale and train on."""

from pathlib import Path

import numpy as np

from runner import limits
from runner.config.schema import Config, DatasetConfig, ModelConfig
from runner.data.prepared import Data, assemble
from runner.errors import UserError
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
        _check_model(config.model, self._data[1])
        return self._data[1]

    def rows(self, dataset: DatasetConfig) -> Table:
        seed = dataset.seed if dataset.part.seeded else None
        key = (dataset.name, dataset.target, dataset.options, dataset.rules, seed)
        if self._table is None or self._table[0] != key:
            self._table = key, dataset.part.rows(dataset, self._locate)
        return self._table[1]

    def _locate(self, path: str) -> Path:
        start = self.folder if self.folder and path in GIVEN_FILES else self.origin
        return start / Path(path).expanduser()


def _check_model(model: ModelConfig, data: Data) -> None:
    inputs, outputs = len(data.schema.inputs), data.schema.outputs
    if model.name == "mlp":
        widths = np.array([inputs, *model.hidden, outputs], dtype=object)
        limits.PARAMETERS.check(((widths[:-1] + 1) * widths[1:]).sum(), "Lower model.hidden.")
        limits.ACTIVATIONS.check(len(data.y["train"]) * sum(model.hidden), "Lower model.hidden.")
    for key, start, shape in (
        ("weight", model.init.weight, (outputs, inputs)),
        ("bias", model.init.bias, (outputs,)),
    ):
        given, wanted = np.shape(start or 0), tuple(n for n in shape if n > 1)
        fills = key == "bias" and not given  # one number serves every class
        if start is not None and not fills and tuple(n for n in given if n > 1) != wanted:
            example = str(np.zeros(wanted or 1, int).tolist()).replace(" ", "")[:60]
            raise UserError(
                f"model.init.{key} has shape {given or (1,)}, but the model needs shape "
                f"{wanted or (1,)}. Write it like model.init.{key}={example}"
            )
