"""From a config to rows that are ready to scale and train on."""

from pathlib import Path

import numpy as np

from runner import limits
from runner.config.schema import Config, DatasetConfig, ModelConfig
from runner.data.prepared import Data, assemble
from runner.errors import UserError, suggest
from runner.keys import checked, keys_of
from runner.parts.datasets import GENERATORS
from runner.tables.table import Table

GIVEN_DATA = "given-data.parquet"  # a data frame or arrays from Python, kept with the results


class Loader:
    """Loads data for one launch, and remembers the last so that a sweep reads its file once.

    Relative paths start at `origin`, except for `GIVEN_DATA`, which lies in `folder`.
    """

    def __init__(self, origin: Path, folder: Path | None = None) -> None:
        self.origin, self.folder = origin, folder
        self._table: tuple[object, Table] | None = None
        self._data: tuple[object, Data] | None = None

    def load(self, config: Config) -> Data:
        key = (config.dataset, config.model.name, config.loss)
        if self._data is None or self._data[0] != key:
            self._data = key, assemble(self._rows(config.dataset), config)
        _check_model(config.model, self._data[1])
        return self._data[1]

    def _rows(self, dataset: DatasetConfig) -> Table:
        if generator := GENERATORS.get(dataset.name):
            _refuse_misspelt_keys(dataset, keys_of(generator))
            options = checked(generator, dataset.options, "dataset.")
            return generator(np.random.default_rng(dataset.seed), **options)
        if dataset.name not in ("table", "custom"):
            raise UserError(
                f"Unknown dataset '{dataset.name}'. {suggest(dataset.name, GENERATORS)}"
            )
        key = (dataset.target, dataset.options, dataset.seed if dataset.target else None)
        if self._table is None or self._table[0] != key:
            self._table = key, self._users_rows(dataset)
        return self._table[1]

    def _users_rows(self, dataset: DatasetConfig) -> Table:
        from runner.tables import selection  # imports the table libraries

        if dataset.target:
            return selection.from_function(dataset)
        _refuse_misspelt_keys(dataset, keys_of(selection.TableOptions))
        options = selection.TableOptions(
            **checked(selection.TableOptions, dataset.options, "dataset.")
        )
        if options.path is None:
            raise UserError("A table needs dataset.path=FILE and dataset.target=COLUMN.")
        start = self.folder if self.folder and options.path == GIVEN_DATA else self.origin
        return selection.from_file(start / Path(options.path).expanduser(), options)


def _refuse_misspelt_keys(dataset: DatasetConfig, own_keys: set[str]) -> None:
    for key in dataset.options.keys() - own_keys:
        choices = (f"dataset.{name}" for name in sorted(own_keys | keys_of(DatasetConfig)))
        raise UserError(f"Unknown key dataset.{key}. {suggest(f'dataset.{key}', choices)}")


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
