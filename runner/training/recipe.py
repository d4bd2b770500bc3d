"""How the runs of a stack train. Everything is counted in optimizer steps."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from runner.config.schema import Config, Unit
from runner.parts.optimizers import Optimizer
from runner.parts.schedules import Schedule
from runner.sources.nested import Batch
from runner.sources.source import Batching, Source
from runner.tables.table import Array

_USUAL_ROWS = 200  # of history, in a run that may stop early


@dataclass(frozen=True)
class Recipe:
    optimizer: Optimizer  # each run has its own values for the `per_run` keys
    schedule: Schedule
    batching: Batching
    batches_per_epoch: int | None  # None for a stream of unknown length
    accumulate: int  # batches for each step
    steps: int
    per_unit: int  # steps in the unit of the config's budget: an epoch, or a step
    per_row: int  # steps between history rows
    axis: Unit  # of the history
    patience: int | None
    tolerance: float | None
    precision: str | None
    frames: frozenset[int] = frozenset()  # steps whose weights an animation needs
    spares_bias: bool = False  # whether weight decay leaves the biases alone

    @classmethod
    def of(cls, config: Config, source: Source, least_rows: int) -> "Recipe":
        train = config.train
        batching = Batching(batch_size(config, source), train.shuffle, least_rows)
        batches = source.batches_per_epoch(batching)
        per_epoch = math.ceil((batches or 1) / train.accumulate)
        per_unit = 1 if train.unit == "step" else per_epoch
        return cls(
            config.optimizer,
            config.scheduler,
            batching,
            batches,
            train.accumulate,
            steps=train.budget * per_unit,
            per_unit=per_unit,
            per_row=train.interval * (1 if train.axis == "step" else per_epoch),
            axis=train.axis,
            patience=train.patience and train.patience * per_unit,
            tolerance=train.tolerance,
            precision=train.precision,
        )

    @property
    def per_epoch(self) -> int | None:
        """An epoch's last step takes the batches that are left."""
        return self.batches_per_epoch and math.ceil(self.batches_per_epoch / self.accumulate)

    @property
    def full_batch(self) -> bool:
        return self.batches_per_epoch == 1

    @property
    def expected_steps(self) -> int:
        may_stop = self.patience or self.tolerance
        return min(self.steps, _USUAL_ROWS * self.per_row) if may_stop else self.steps

    @property
    def rise(self) -> int:
        """The steps until the rate has stopped rising."""
        return self.schedule.rise_ends(self.steps, self.per_unit)

    def batches_before(self, step: int) -> int:
        if not (self.per_epoch and self.batches_per_epoch):
            return step * self.accumulate
        epochs, rest = divmod(step, self.per_epoch)
        return epochs * self.batches_per_epoch + rest * self.accumulate

    def rate_factor(self, step: int) -> float:
        """For the step that follows `step` steps."""
        return self.schedule.factor(step, self.steps, self.per_unit)

    def row_from(self, step: int) -> int:
        """The first step from `step` on that has a history row."""
        return min(self.steps, math.ceil(step / self.per_row) * self.per_row)

    def ends_row(self, steps: np.ndarray) -> np.ndarray:
        return (steps % self.per_row == 0) | (steps == self.steps)

    def settings_for(self, parameter: str, settings: Mapping[str, float]) -> dict[str, float]:
        """A run's settings, as they hold for the parameter of this name."""
        own = self.optimizer.in_group(self.optimizer.group_of(parameter), settings)
        return (
            own | {"weight_decay": 0.0} if self.spares_bias and parameter.endswith("bias") else own
        )

    def time_columns(self, steps: np.ndarray) -> dict[str, Array]:
        """The first columns of the history, at these steps."""
        epochs = {"epoch": steps / self.per_epoch} if self.per_epoch else {}
        return {"step": steps.astype(float), **epochs} if self.axis == "step" else epochs

    def steps_of(self, history: Mapping[str, Array]) -> np.ndarray:
        """The inverse of `time_columns`."""
        return (history[self.axis] * self.per_tick).round().astype(int)

    def up_to(self, step: int, history: Mapping[str, Array]) -> dict[str, Array]:
        """One run's rows, as far as that step."""
        end = self.steps_of(history).searchsorted(step, "right")
        return {name: values[:end] for name, values in history.items()}

    def on(self, source: Source) -> "Recipe":
        """For as many epochs of other rows, where it counts epochs."""
        size = min(self.batching.size, source.rows or self.batching.size)
        batching = replace(self.batching, size=size)
        recipe = replace(
            self, batching=batching, batches_per_epoch=source.batches_per_epoch(batching)
        )
        if self.axis == "step":
            return recipe

        def scaled(steps: int) -> int:
            return steps // self.per_tick * recipe.per_tick

        counts = {name: scaled(getattr(self, name)) for name in ("steps", "per_unit", "per_row")}
        return replace(recipe, patience=self.patience and scaled(self.patience), **counts)  # type: ignore[arg-type]

    @property
    def per_tick(self) -> int:
        """The steps in one unit of the history's axis."""
        return 1 if self.axis == "step" else self.per_epoch or 1


def batch_size(config: Config, source: Source) -> int:
    wanted = source.own_batch_size or config.train.batch_size or source.rows or 1
    return min(wanted, source.rows or wanted)


def first_batch(config: Config, source: Source) -> Batch:
    """The one that a run of seed 0 begins with."""
    return next(source.training(0, Batching(batch_size(config, source), config.train.shuffle)))
