"""Says how a run went, from its history and from what is known of its optimum."""

from dataclasses import dataclass

import numpy as np

from runner.analysis.landscape import Spectra, Spectrum
from runner.analysis.optimum import Solution
from runner.config.schema import Config
from runner.parts.loss import Loss
from runner.parts.optimizers import Optimizer
from runner.tables.table import Array
from runner.training.state import Stop


@dataclass(frozen=True)
class Evidence:
    config: Config
    optimizer: Optimizer  # with `momentum=auto` decided
    loss: Loss
    history: dict[str, Array]
    row: int  # of the saved weights
    stop: Stop
    steps_per_epoch: int
    baseline: float  # a constant predictor's training loss
    floor: float  # the least penalised loss, or NaN
    solution: Solution
    spectra: Spectra | None
    near_optimum: bool  # in the weights, where the optimum is unique
    max_stable_lr: float | None
    scores: dict[str, float | None]  # of the saved weights, by names such as val_auc
    constant_scores: dict[str, float]

    def at_end(self, column: str) -> float:
        return float(self.history[column][self.row]) if column in self.history else np.nan

    @property
    def tolerance(self) -> float:
        return max(1e-3 * abs(self.floor), 1e-5 * abs(self.baseline))

    @property
    def stopped_well(self) -> bool:
        """Whether early stopping ended a healthy descent, and not one that had gone wrong."""
        losses = self.history["train_loss"]
        return self.stop == Stop.PATIENCE and self.row > 0 and losses[-1] <= 2 * losses[self.row]

    @property
    def rescaling(self) -> tuple[list[str], Spectrum] | None:
        """The overrides that would cure badly scaled inputs, and their spectrum afterwards."""
        if self.spectra is None or self.spectra.trained.condition < 200:
            return None
        config, spectra = self.config, self.spectra
        overrides = [] if config.dataset.standardize else ["dataset.standardize=true"]
        after = spectra.standardized
        whitens = config.model.linear and self.optimizer.penalty == 0
        if whitens and (config.dataset.whiten or after.condition >= 200):
            overrides += [] if config.dataset.whiten else ["dataset.whiten=true"]
            after = spectra.whitened
        helps = overrides and 10 * after.condition < spectra.trained.condition
        return (overrides, after) if helps else None


def diagnose(e: Evidence) -> tuple[str, list[str]]:
    """The first diagnosis that applies, and a few sentences that explain it."""
    name, sentence = _first_that_applies(e)
    lines = [sentence]
    if e.solution.separable and name != "separated":
        lines.append("The classes are separable, at least in part, so no finite optimum exists.")
    elif e.solution.theta is not None and name != "diverged":
        penalty = ", penalty included" if e.optimizer.penalty else ""
        lines.append(f"The gap to the optimum of {e.floor:.6g} is {e.at_end('gap'):.3g}{penalty}.")
    elif e.solution.reason:
        lines.append(e.solution.reason)
    if e.max_stable_lr and e.loss.quadratic:
        lines.append(f"Rates above {e.max_stable_lr:.3g} diverge.")
    elif e.max_stable_lr:
        lines.append(f"A safe bound on the rate is {e.max_stable_lr:.3g}; more may also work.")
    return name, lines


def _first_that_applies(e: Evidence) -> tuple[str, str]:
    epochs = e.history["epoch"]
    if e.stop == Stop.DIVERGED:
        return "diverged", f"The loss blew up by epoch {epochs[-1]:,.0f}: the steps are too large."
    if _overfits(e):
        best = np.nanargmin(e.history["val_loss"])
        return "overfitting", (
            f"The validation loss was lowest at epoch {epochs[best]:,.0f} "
            f"({e.history['val_loss'][best]:.4g}) and has risen to {e.at_end('val_loss'):.4g}."
        )
    if found := _arrived(e):
        return found
    if e.stopped_well and "val_loss" in e.history:
        return "still_improving", "Early stopping kept the best weights, short of the optimum."
    if e.rescaling and e.spectra:
        return "badly_scaled", (
            f"The inputs' condition number is {e.spectra.trained.condition:.2g}: "
            "a rate that is safe in one direction crawls in another."
        )
    if _oscillates(e):
        return (
            "oscillating",
            "The loss bounces instead of falling: the steps are too large to settle.",
        )
    if e.at_end("train_loss") >= e.history["train_loss"][0]:
        return "still_improving", "The loss has not fallen yet."
    recent = e.history["train_loss"][-max(2, len(epochs) // 10) :]
    if np.ptp(recent) <= 1e-7 * abs(recent[0]):
        return "still_improving", "The loss has stalled, although there is more to gain."
    return "still_improving", "The loss was still falling when training ended."


def _overfits(e: Evidence) -> bool:
    if "val_loss" not in e.history:
        return False
    # As fractions of their starts, which makes sums over splits of different sizes comparable.
    val, train = (e.history[name] / e.history[name][0] for name in ("val_loss", "train_loss"))
    if not np.isfinite(val[0] + train[0]):
        return False
    best, row = np.nanargmin(val), e.row
    lately = min(val[row], np.median(val[row - (row - best) // 10 : row + 1]))
    risen = lately > 1.2 * val[best] + 0.02 * e.baseline / e.history["train_loss"][0]
    return bool(risen and train[row] < train[best] and lately > 1.5 * train[row])


def _arrived(e: Evidence) -> tuple[str, str] | None:
    if e.solution.separable:
        endless = "so no finite optimum exists: the weights would grow without end."
        if e.at_end("train_accuracy") == 1:
            return (
                "separated",
                f"Every training row is on the right side. The classes are separable, {endless}",
            )
        if e.floor > 0 and (e.stop == Stop.SEPARATED or e.at_end("gap") < e.tolerance):
            return "separated", f"Some classes or categories separate perfectly, {endless}"
    elif e.solution.theta is not None:
        if e.at_end("gap") <= e.tolerance and e.near_optimum:
            return "converged", "Training reached the optimum."
    elif e.stopped_well:
        watched = "validation loss" if "val_loss" in e.history else "loss"
        kept = e.at_end("epoch")
        return (
            "converged",
            f"The {watched} has levelled off; the weights are those of epoch {kept:,.0f}.",
        )
    elif e.stop == Stop.TOLERANCE or _is_level(e):
        return "converged", "The loss has levelled off. Whether a lower one exists is unknown."
    return None


def _is_level(e: Evidence) -> bool:
    losses = e.history["train_loss"]
    tenth = max(2, len(losses) // 10)
    if len(losses) < 3 * tenth:
        return False
    last, before = losses[-tenth:], losses[-2 * tenth : -tenth]
    small = max(1e-3 * abs(last.mean()), 1e-5 * abs(e.baseline))
    change = abs(before.mean() - last.mean())
    # A tiny rate is flat too, but falls as fast at the end as it did all along.
    return bool(
        change <= small and last.std() <= 10 * small and 50 * change < losses[0] - last.mean()
    )


def _oscillates(e: Evidence) -> bool:
    losses = e.history["gap" if "gap" in e.history else "train_loss"]
    tail = losses[-max(6, len(losses) // 5) :]
    if len(tail) < 4 or losses[-1] > 2 * losses[0]:
        return bool(losses[-1] > losses[0])
    if e.stop == Stop.PATIENCE and not e.stopped_well:
        return bool(losses[-1] > losses[e.row])
    steps, half = np.diff(tail), len(tail) // 2
    rounding = 1e-6 * abs(e.at_end("train_loss"))
    fall = tail[:half].mean() - tail[-half:].mean()
    if np.mean(steps > rounding) >= 0.2 and fall < 2 * np.abs(steps).mean() + tail[-half:].std():
        return True
    # A cycle of two steps looks flat when every second epoch is logged.
    moved = abs(losses[0] - losses[-1]) > 1000 * rounding
    return bool(e.loss.straight_slopes and moved and abs(fall) <= rounding)
