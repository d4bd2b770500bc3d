"""The overrides to try next."""

import math

import numpy as np

from runner import limits
from runner.analysis.diagnosis import Evidence
from runner.analysis.landscape import Spectrum
from runner.training.state import Stop

_LEAST_STEPS = 1000
_MANY_STEPS = 20_000  # past which a better rate is tried before more epochs
_MOST_GROWTH = 100  # in epochs, from one piece of advice


def advise(diagnosis: str, e: Evidence) -> list[str]:
    if diagnosis == "overfitting":
        return [f"train.patience={_patience(e)}"]
    if diagnosis in ("converged", "separated") or (e.stopped_well and "val_loss" in e.history):
        stuck = e.solution.theta is None and e.at_end("train_loss") > 0.99 * e.baseline
        return ["optimizer.lr=auto"] if stuck and e.config.optimizer.lr != "auto" else []

    config, train = e.config, e.config.train
    overrides, spectrum = e.rescaling or ([], e.spectra.trained if e.spectra else None)
    rate: float | str
    steps = train.epochs * e.steps_per_epoch
    if e.max_stable_lr and e.loss.quadratic and spectrum:
        rate, epochs = _from_curvature(e, spectrum)
    elif diagnosis == "diverged" or (steps >= _MANY_STEPS and config.optimizer.lr != "auto"):
        rate, epochs = "auto", train.epochs
    else:
        rate, epochs = "auto", max(4 * train.epochs, math.ceil(_LEAST_STEPS / e.steps_per_epoch))
    epochs = max(train.epochs, min(epochs, limits.EPOCHS.most))
    if rate != config.optimizer.lr:
        overrides = [*overrides, f"optimizer.lr={rate}"]
    if epochs > train.epochs:
        overrides = [*overrides, f"train.epochs={epochs}"]

    # Noisy gradients, and steps that do not shrink with the gradient, need a falling rate.
    restless = e.steps_per_epoch > 1 or e.loss.straight_slopes or not e.optimizer.settles
    if config.scheduler.varies or restless or (diagnosis == "oscillating" and rate == "auto"):
        overrides = [*overrides, *config.scheduler.falling_over(epochs)]
    if e.stop == Stop.PATIENCE and "val_loss" not in e.history:
        overrides = [*overrides, "train.patience=null"]
    return overrides


def _from_curvature(e: Evidence, spectrum: Spectrum) -> tuple[float, int]:
    """A rate well inside the stable range, and enough epochs at it for the slowest direction."""
    optimizer = e.optimizer
    limit = optimizer.stable_rate(e.loss.gain * spectrum.most)
    assert limit is not None
    rate = float(f"{limit * (0.5 if spectrum.condition < 10 else 0.75):.2g}")
    shrink = max(
        optimizer.contraction(rate * (e.loss.gain * value + (optimizer.penalty or 0))) or 0
        for value in (spectrum.least, spectrum.most)
    )
    needed = 10 / -math.log(min(max(shrink, 0.1), 1 - 1e-12))  # errors shrink by e ** 10
    most = _MOST_GROWTH * max(e.config.train.epochs, 100)
    return rate, _rounded_up(min(needed, most))


def _patience(e: Evidence) -> int:
    """Long enough to outlast every pause on the way to the lowest validation loss."""
    losses, epochs = e.history["val_loss"], e.history["epoch"]
    records = epochs[np.append(True, losses[1:] < np.fmin.accumulate(losses)[:-1])]
    return _rounded_up(max(np.diff(records, prepend=0).max(), 10))


def _rounded_up(count: float) -> int:
    unit = 10 ** math.floor(math.log10(count))
    return int(math.ceil(count / unit) * unit)
