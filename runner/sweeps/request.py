"""Reads a command line as a run or a sweep, and lists its runs."""

import copy
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from runner.analysis.values import REPEAT_KEYS, show
from runner.config import internals, names, overrides, sampling, schema
from runner.config.compose import Composer
from runner.config.overrides import Override, SweepAxis
from runner.config.template import Job, Template, resolving
from runner.errors import UserError
from runner.store.plan import ITSELF, PlannedRun, run_name

_MAY_HOLD_COMMAS = (
    *("model.hidden", "model.init.weight", "dataset.weights"),
    *names.LIST_KEYS,
    *names.TEXT_KEYS,
)
SAMPLES, PRUNE = "sweep.samples", "sweep.prune"
_NEAR_THE_END = 0.99731  # a share of an interval that is unlikely to land on a whole number


@dataclass(frozen=True)
class Request:
    composer: Composer
    axes: list[SweepAxis]
    master: DictConfig  # the first run's config, with Hydra's own settings
    sweep: bool
    folder: Path  # where the results go
    folder_is_named: bool  # by the user, rather than after the time

    @classmethod
    def read(cls, composer: Composer, arguments: Sequence[str], multirun: bool) -> "Request":
        axes = composer.parse(arguments)
        if multirun or any(axis.swept for axis in axes):
            axes = overrides.without_replaced(axes)
        master = composer.template(_first(axes)).config
        may_sweep = multirun or master.hydra.mode == RunMode.MULTIRUN
        if may_sweep and master.hydra.sweeper.get("params"):
            listed = composer.parse(_sweeper_params(composer, master, axes))
            axes = overrides.without_replaced([*listed, *axes])
            master = composer.template(_first(axes)).config
        for axis in axes:
            if axis.swept:
                _check_sweep(axis, may_sweep)
        overrides.refuse_overwritten(axes)
        sweep = multirun or any(axis.swept for axis in axes)
        if not sweep and any(axis.text == f"{PRUNE}=true" for axis in axes):
            raise UserError(f"{PRUNE} has no runs to choose between. Add -m and some values.")
        _check_hydras_settings(master.hydra)
        return cls(composer, axes, master, sweep, *_folder(composer, master, axes, sweep))

    @property
    def is_grid(self) -> bool:
        """Whether all runs are known at once. Other sweepers propose them batch by batch."""
        return not self.sweep or str(self.master.hydra.sweeper._target_).endswith(".BasicSweeper")

    @property
    def depends_on_job(self) -> bool:
        """Whether a config listed so far may read its own folder."""
        return any(template.depends_on_job for template in self.composer.templates.values())

    def words_read(self) -> list[str]:
        """By the interpolations of the configs listed so far."""
        templates = self.composer.templates.values()
        return sorted({word for template in templates for word in template.words_read()})

    def grid(self) -> list[PlannedRun]:
        samples = self._samples()
        self._check_intervals()
        combinations = combine(self.axes, samples)
        self.composer.refuse_without_effect(combinations)
        total = len(combinations)
        runs = [self.run(chosen, number, total) for number, chosen in enumerate(combinations)]
        if len({run.name for run in runs}) < total:
            raise UserError("hydra.sweep.subdir gives runs one name. Include ${hydra.job.num}.")
        return runs

    def example(self) -> PlannedRun:
        """A run such as a sweeper might propose, by which to check the config."""
        return self.run(_first(self.axes), 0, 1)

    def check_search(self) -> None:
        """Before a sweeper starts: the mistakes that listing a grid would have shown."""
        if self._samples():
            raise UserError(f"{SAMPLES} and hydra/sweeper both choose the settings. Remove one.")
        self._check_intervals()
        first = _first(self.axes)
        each_option = [
            [*first[:position], choice, *first[position + 1 :]]
            for position, axis in enumerate(self.axes)
            for choice in axis.choices
            if self.composer.is_choice(choice)
        ]
        self.composer.refuse_without_effect([first, *each_option])

    def run(self, chosen: Sequence[Override], number: int, total: int) -> PlannedRun:
        """`chosen` has a value for each axis, then for each key that only a sweeper knows."""
        swept = [choice for axis, choice in zip(self.axes, chosen, strict=False) if axis.swept]
        values = swept_values([*swept, *chosen[len(self.axes) :]])
        template = self.composer.template(chosen)
        folder = self.folder.absolute()
        name, job = ITSELF, Job(folder)
        if self.sweep:
            name = self._own_subdir(template, chosen, Job(folder, number))
            name = name or usual_name(number, total, values)
            job = Job(folder, number, name)
        tree = template.tree(chosen, job)
        schema.parse(tree)
        texts = [override.text for override in chosen if not override.is_for_hydra]
        return PlannedRun(name, texts, values, tree)

    def _check_intervals(self) -> None:
        """Their starts are in the example. A value near each end shows the other mistakes."""
        for position, axis in enumerate(self.axes):
            if axis.interval is None:
                continue
            chosen = _first(self.axes)
            chosen[position] = sampling.pick(axis, _NEAR_THE_END)
            try:
                self.run(chosen, 0, 1)
            except UserError as error:
                start, end = axis.interval.start, axis.interval.end
                hint = f" For whole numbers, write int(interval({start:g},{end:g}))."
                if "whole number" not in str(error):
                    hint = ""
                raise UserError(f"In {axis.text}: {error}{hint}") from error

    def _samples(self) -> int | None:
        return samples_of(self.example())

    def _own_subdir(self, template: Template, chosen: Sequence[Override], job: Job) -> str:
        """The folder that the user's `hydra.sweep.subdir` gives a run, if they have set that."""
        if template.interpolations.get(("hydra", "sweep", "subdir")) == "${hydra.job.num}":
            return ""
        name = template.subdir(chosen, job).replace("/", "-")
        if not name.strip("."):
            raise UserError("hydra.sweep.subdir gives a run no name. Include ${hydra.job.num}.")
        return name


def samples_of(run: PlannedRun) -> int | None:
    samples = value_in(run.tree, SAMPLES)
    return None if samples is None else int(samples)


def combine(axes: Sequence[SweepAxis], samples: int | None) -> list[Sequence[Override]]:
    """Every combination of the axes' values, or `samples` settings, each with every repeat."""
    drawn = [axis for axis in axes if samples and _is_drawn(axis)]
    crossed = [axis for axis in axes if not (samples and _is_drawn(axis))]
    for axis in crossed:
        if axis.interval:
            raise UserError(
                f"{axis.text} needs {SAMPLES}=N or hydra/sweeper=optuna. For a grid, use logspace."
            )
    count = math.prod(len(axis.choices) for axis in crossed)
    if not samples or not drawn:
        if samples and any(axis.key == SAMPLES for axis in axes):
            raise UserError(
                f"{SAMPLES} has nothing to draw from. "
                'Add -m and a range, such as "optimizer.lr=tag(log,interval(1e-4,1))".'
            )
        overrides.check_run_count(count)
        return list(itertools.product(*(axis.choices for axis in axes)))

    overrides.check_run_count(count * samples)
    combinations: list[Sequence[Override]] = []
    for setting in sampling.draw(drawn, samples):
        values = iter(setting)
        choices = [[next(values)] if _is_drawn(axis) else axis.choices for axis in axes]
        combinations += itertools.product(*choices)
    return combinations


def swept_values(swept: Iterable[Override]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for override in swept:
        earlier = values.get(override.key)
        if isinstance(earlier, dict) and isinstance(override.value, dict):
            values[override.key] = earlier | override.value
        else:
            values[override.key] = override.value
    return values


def value_in(tree: dict[str, Any], key: str) -> Any:
    """What a run has for a key that was not swept; for a group, the option's name."""
    flat = schema.dotted(tree)
    return flat.get(key, flat.get(f"{key}.name"))


def is_for_the_launch(axis: SweepAxis) -> bool:
    """Whether its key holds for all runs together."""
    return axis.choices[0].is_for_hydra or axis.key.partition(".")[0] in ("sweep", "cluster")


def usual_name(number: int, total: int, values: dict[str, Any]) -> str:
    return run_name(number, total, {key: show(value) for key, value in values.items()})


def _first(axes: Iterable[SweepAxis]) -> list[Override]:
    return [axis.choices[0] for axis in axes]


def _is_drawn(axis: SweepAxis) -> bool:
    return bool(axis.interval) or (axis.swept and axis.key not in REPEAT_KEYS)


def _sweeper_params(composer: Composer, master: DictConfig, axes: list[SweepAxis]) -> list[str]:
    """The sweep that a config file lists. As in Hydra, its interpolations see no swept value."""
    if "${" in internals.unresolved(master.hydra.sweeper, "params"):
        master = composer.template(_first(axis for axis in axes if not axis.swept)).config
    with resolving(composer.session, master):
        return [f"{key}={value}" for key, value in master.hydra.sweeper.params.items()]


def _check_sweep(axis: SweepAxis, may_sweep: bool) -> None:
    if is_for_the_launch(axis):
        raise UserError(f"{axis.text} sweeps a setting of the whole launch. Give it one value.")
    if may_sweep:
        return
    message = f"{axis.text} is a sweep. Add -m, or from Python call runner.sweep."
    if axis.key in _MAY_HOLD_COMMAS:
        key, _, value = axis.text.partition("=")
        message += f' For one list write "{key}=[{value}]", and for one name "{key}=\'{value}\'".'
    raise UserError(message)


def _check_hydras_settings(settings: DictConfig) -> None:
    if internals.unresolved(settings, "output_subdir") != ".hydra":
        raise UserError("hydra.output_subdir cannot change: a run's config is read from .hydra.")
    direction = settings.sweeper.get("direction", "minimize")
    directions = direction if OmegaConf.is_list(direction) else [direction]
    if [getattr(each, "name", each) for each in directions] != ["minimize"]:
        raise UserError(
            "hydra.sweeper.direction must be minimize: a sweeper sees one cost, which is lower "
            "for a better run whatever rank_by is. To maximize accuracy, use rank_by=accuracy."
        )


def _folder(
    composer: Composer, master: DictConfig, axes: list[SweepAxis], sweep: bool
) -> tuple[Path, bool]:
    """Where the results go, and whether the user named that place. Either key can name it."""
    keys = {axis.key for axis in axes}
    given = [kind for kind in ("run", "sweep") if f"hydra.{kind}.dir" in keys]
    kind = "sweep" if sweep else "run"
    if len(given) == 1:
        kind = given[0]
    if any(axis.key in ("task", "task.name") and len(axis.choices) > 1 for axis in axes):
        master = copy.deepcopy(master)
        master.task.name = "mixed"
    node = master.hydra[kind]
    with resolving(composer.session, master):
        if node.dir is None:
            raise UserError(f"hydra.{kind}.dir is null. Name a folder.")
        return Path(str(node.dir)), "${now:" not in internals.unresolved(node, "dir")
