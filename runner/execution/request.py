"""Reads a command line as a run or a sweep, and lists its runs."""

import copy
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra.types import RunMode
from omegaconf import DictConfig

from runner.analysis.verdict import show
from runner.config import overrides, schema
from runner.config.compose import Composer, resolving
from runner.config.overrides import Axis, Override
from runner.errors import UserError
from runner.store.plan import ITSELF, PlannedRun, run_name

_MAY_HOLD_COMMAS = (
    *("model.hidden", "model.init.weight", "dataset.weights", "dataset.features"),
    *("dataset.categorical", "dataset.target", "dataset.path"),
)


@dataclass(frozen=True)
class Request:
    composer: Composer
    axes: list[Axis]
    master: DictConfig  # the first run's config, with Hydra's own settings
    sweep: bool

    @classmethod
    def read(cls, composer: Composer, arguments: Sequence[str], multirun: bool) -> "Request":
        axes = overrides.parse(arguments, composer.loader)
        master = composer.master([axis.choices[0] for axis in axes])
        sweeps_itself = master.hydra.mode == RunMode.MULTIRUN
        if (multirun or sweeps_itself) and master.hydra.sweeper.get("params"):
            params = master.hydra.sweeper.params.items_ex(resolve=False)
            axes = overrides.parse([*(f"{k}={v}" for k, v in params), *arguments], composer.loader)
        for axis in axes:
            if axis.swept and axis.key.startswith("hydra"):
                raise UserError(f"{axis.text} sweeps a setting of Hydra's. Give it one value.")
            if axis.swept and not (multirun or sweeps_itself):
                key, _, value = axis.text.partition("=")
                other = (
                    f' For one list write "{key}=[{value}]", and for one name "{key}=\'{value}\'".'
                )
                raise UserError(
                    f"{axis.text} is a sweep. Add -m, or from Python call runner.sweep."
                    + other * (key in _MAY_HOLD_COMMAS)
                )
        return cls(composer, axes, master, multirun or any(axis.swept for axis in axes))

    @property
    def is_grid(self) -> bool:
        """Whether all runs are known at once. Other sweepers propose them batch by batch."""
        return not self.sweep or str(self.master.hydra.sweeper._target_).endswith(".BasicSweeper")

    def grid(self) -> list[PlannedRun]:
        for axis in self.axes:
            if axis.continuous:
                raise UserError(
                    f"{axis.text} needs hydra/sweeper=optuna. For a grid, use logspace."
                )
        total = overrides.count_runs(self.axes)
        choices = itertools.product(*(axis.choices for axis in self.axes))
        runs = [self.run(chosen, number, total) for number, chosen in enumerate(choices)]
        if len({run.name for run in runs}) < total:
            raise UserError("hydra.sweep.subdir gives runs one name. Include ${hydra.job.num}.")
        return runs

    def example(self) -> PlannedRun:
        """A run such as a sweeper might propose, by which to check the config."""
        return self.run([axis.choices[0] for axis in self.axes], 0, 1)

    def run(self, chosen: Sequence[Override], number: int, total: int) -> PlannedRun:
        swept = {axis.key for axis in self.axes if axis.swept}
        values = {override.key: override.value for override in chosen if override.key in swept}
        texts = [override.text for override in chosen if not override.key.startswith("hydra")]
        name = ITSELF
        if self.sweep:
            labels = {key: show(value) for key, value in values.items()}
            name = self._own_subdir(chosen, number) or run_name(number, total, labels)
        tree = self.composer.tree(chosen)
        schema.parse(tree)
        return PlannedRun(name, texts, values, tree)

    def folder(self) -> tuple[Path, bool]:
        """Where the results go, and whether the user named that place."""
        config = copy.deepcopy(self.master)
        given = [
            kind
            for kind in ("run", "sweep")
            if any(a.key == f"hydra.{kind}.dir" for a in self.axes)
        ]
        node = config.hydra[given[0] if len(given) == 1 else "sweep" if self.sweep else "run"]
        if any(axis.key == "task" and len(axis.choices) > 1 for axis in self.axes):
            config.task.name = "mixed"
        with resolving(config):
            return Path(node.dir), "${now:" not in str(node._get_node("dir"))

    def _own_subdir(self, chosen: Sequence[Override], number: int) -> str | None:
        """The folder that the user's `hydra.sweep.subdir` gives a run."""
        if str(self.master.hydra.sweep._get_node("subdir")) == "${hydra.job.num}":
            return None
        config = self.composer.compose(chosen)
        config.hydra.job.num, config.hydra.job.id = number, str(number)
        with resolving(config):
            name = str(config.hydra.sweep.subdir).replace("/", "-")
        if not name.strip("."):
            raise UserError("hydra.sweep.subdir gives a run no name. Include ${hydra.job.num}.")
        return name
