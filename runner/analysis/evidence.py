"""What is known of a run when it ends: the facts from which its diagnosis and advice follow."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from runner.analysis import curves
from runner.analysis.curves import NEGLIGIBLE, NOISE, QUICK_FALL, SETTLED
from runner.config.schema import Config
from runner.linear.landscape import Spectra, Spectrum
from runner.linear.optimum import Solution
from runner.parts.loss import Loss
from runner.parts.optimizers import Optimizer
from runner.tables.table import Array
from runner.training.state import Stop

_ROUNDED_ZERO = 1e-20  # of a constant guess's loss: the square of float64's rounding, with room
_BEYOND_BEST = 0.1  # of what a score has gained: the error left, where its limit is unknown
_BADLY_SCALED = 200  # a condition number at which plain descent needs about 1,000 steps
_WORTH_RESCALING = 10  # times lower, that the condition number must become

Values = TypeVar("Values", float, Array)


class Rescaling(NamedTuple):
    overrides: list[str]
    spectrum: Spectrum  # of the inputs afterwards


@dataclass(frozen=True)
class Evidence:
    config: Config
    optimizer: Optimizer  # with `auto` decided
    loss: Loss
    rows: dict[str, int]  # by split
    can_split: bool  # whether `dataset.val` could hold training rows out
    steps_per_unit: int  # of the budget: an epoch, or a step
    restless: bool  # whether steps at a constant rate never shrink to nothing

    history: dict[str, Array]
    times: Array  # of its rows, in the unit of the budget
    row: int  # of the saved weights
    stop: Stop

    rank_by: str
    sign: int  # that makes a lower `rank_by` better
    scores: dict[str, float | None]  # of the saved weights, by names such as val_auc
    constant_scores: dict[str, float]  # of a constant guess, where one is known
    least_losses: dict[str, float]  # of perfect answers, by split

    solution: Solution
    floor: float  # the least penalised loss, or NaN
    optimum_score: float | None  # `rank_by` of the optimum's weights, on the validation rows
    near_optimum: bool  # in the weights, where the optimum is unique
    spectra: Spectra | None
    max_stable_lr: float | None

    @property
    def validated(self) -> bool:
        return "val_loss" in self.history

    def at_end(self, column: str) -> float:
        return float(self.history[column][self.row]) if column in self.history else math.nan

    def moment(self, row: int) -> str:
        """Such as "epoch 12"."""
        axis = self.config.train.axis
        return f"{axis} {self.history[axis][row]:,.0f}"

    def error(self, split: str, metric: str, score: Values) -> Values:
        """The score on a scale where perfect answers have 0, and a constant guess has 1.

        Where no constant guess is known, the untrained model stands in for it.
        """
        name, sign = f"{split}_{metric}", 1 if metric == "loss" else self.sign
        perfect = self.least_losses[split] if metric == "loss" else float(sign < 0)
        if self.constant_scores:
            constant = self.constant_scores[name]
        else:
            constant, perfect = self.history[name][0], self._beyond_best(metric, sign, perfect)
        return 1 + sign * (score - constant) / (abs(constant - perfect) or 1)

    def _beyond_best(self, metric: str, sign: int, perfect: float) -> float:
        """A score that passes `perfect`, as a negative loss does, has no known limit.

        A level a little beyond its best then stands in. Test rows have no say in it.
        """
        splits = ("train", "val") if self.validated else ("train",)
        costs = sign * np.array([self.history[f"{split}_{metric}"] for split in splits])
        best = costs[np.isfinite(costs)].min(initial=math.inf)
        if best >= sign * perfect:
            return perfect
        return float(sign * (best - _BEYOND_BEST * (costs[:, 0].min() - best)))

    @cached_property
    def objective(self) -> Array:
        """The training loss as an `error`, with the penalty where that is known."""
        losses = self.history["train_loss"]
        if "gap" in self.history and self.optimizer.penalty:
            losses = self.history["gap"] + self.floor
        return self.error("train", "loss", losses)

    def curve(self, split: str) -> Array:
        """The score that ranks the run, as an `error`. The loss, where that is undefined."""
        errors = self.error(split, self.rank_by, self.history[f"{split}_{self.rank_by}"])
        if np.isnan(errors).any():
            return self.error(split, "loss", self.history[f"{split}_loss"])
        return errors

    def no_better_than_constant(self, *splits: str) -> str | None:
        """The first of `splits` on which a constant guess scores as well as the saved weights."""
        for split in splits if self.constant_scores else ():
            score = self.scores.get(f"{split}_{self.rank_by}")
            if score is not None and 1 - self.error(split, self.rank_by, score) <= NEGLIGIBLE:
                return split
        return None

    @property
    def validation_gains(self) -> bool:
        return curves.is_gaining(self.curve("val"), self.row)

    @property
    def optimum_is_better(self) -> bool:
        """Whether the optimum is known, and beats the saved weights on any validation rows."""
        if not self.validated or self.optimum_score is None:
            return self.solution.theta is not None
        score = self.scores.get(f"val_{self.rank_by}")
        return score is None or not self.sign * score < self.sign * self.optimum_score  # or NaN

    @property
    def gap_is_closed(self) -> bool:
        least = self.least_losses["train"]
        of_optimum = SETTLED * abs(self.floor - least)
        of_constant = NEGLIGIBLE * abs(self.constant_scores["train_loss"] - least)
        gap = self.at_end("gap")
        if gap <= of_optimum or not gap <= of_constant:
            return gap <= of_optimum
        # Beside a close fit's optimum even this gap is large. An exact fit's loss falls for ever.
        far_above = not self.fits_exactly and gap > QUICK_FALL * (self.floor - least)
        return not (far_above and curves.recent_fall(self.objective) > QUICK_FALL)

    @property
    def fits_exactly(self) -> bool:
        return abs(self.floor) < _ROUNDED_ZERO * abs(self.constant_scores["train_loss"])

    @property
    def rate_is_far_too_low(self) -> bool:
        return curves.is_nearly_straight(self.objective, self.history["lr"])

    @property
    def is_sure_to_converge(self) -> bool:
        """Whether every error is known to shrink, however much momentum makes it ripple."""
        return self.loss.quadratic and self.at_end("lr") < (self.max_stable_lr or 0)

    @property
    def is_untrained(self) -> bool:
        losses = self.history["train_loss"]
        return bool((losses[: self.row + 1] == losses[0]).all())

    @property
    def loss_has_doubled(self) -> bool:
        """Since the saved weights, on the training rows. That is more than a descent's noise."""
        kept, last = self.objective[[self.row, -1]]
        return bool(last - kept > abs(kept) + NOISE)

    @cached_property
    def rescaling(self) -> Rescaling | None:
        """What would cure badly scaled inputs."""
        spectra, dataset = self.spectra, self.config.dataset
        if spectra is None or spectra.trained.condition < _BADLY_SCALED:
            return None
        overrides, after = [], spectra.standardized
        if not dataset.standardize:
            overrides.append("dataset.standardize=true")
        can_whiten = self.config.model.linear and self.optimizer.penalty == 0
        if can_whiten and (dataset.whiten or after.condition >= _BADLY_SCALED):
            after = spectra.whitened
            if not dataset.whiten:
                overrides.append("dataset.whiten=true")
        if overrides and _WORTH_RESCALING * after.condition < spectra.trained.condition:
            return Rescaling(overrides, after)
        return None
