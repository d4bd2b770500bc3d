"""The overrides to try next. They aim at the validation score, and never look at the test rows.

Advice comes to an end because it only moves one way. It adds epochs while they pay, up to a limit,
and each of its other changes is made at most once for a given number of epochs. Where the budget
is `train.steps`, read steps for epochs.
"""

import math
from dataclasses import replace

import numpy as np

from runner.analysis import curves
from runner.analysis.diagnosis import COMPLETE, Name
from runner.analysis.evidence import Evidence
from runner.linear.landscape import Spectrum
from runner.training.state import Stop

_LEAST_STEPS = 1000  # enough for a well-scaled problem at a good rate
_MANY_STEPS = 20_000  # past which a better rate is tried before more epochs
_MOST_STEPS = 1_000_000  # these take minutes, and a history can still hold a row for each
_GROWTH = 4  # in epochs, so that all the earlier tries cost a third of the last

_MEMORISED = 0.25  # validation above training error; few validation rows vary that much by chance

_VALIDATION_SHARE = 0.2  # of the rows that are not test rows, as in five-fold cross-validation
_LEAST_ROWS_TO_SPLIT = 50  # of which that share is ten; fewer would stop a run at random

_LEAST_PATIENCE = 10  # epochs; a validation score often rises for a few before it falls again
_LEAST_PATIENT_ROWS = 5  # the same for a history in steps, whose rows are further apart
_PATIENCE_SHARE = 0.1  # of the epochs, where the rate is new and its pauses are unknown

# For a squared loss, whose curvature says how quickly each rate closes the gap.
_SHARE_OF_LIMIT = 0.5  # of the stable rate: one step then closes the steepest direction
_E_FOLDS = 10  # reductions by the factor e, which leave an error of 5e-5
_AS_GOOD = 1.5  # times the epochs of the better rate, within which the user's own rate stays


def advise(diagnosis: Name, e: Evidence) -> list[str]:
    if diagnosis == "overfitting":
        return [f"train.patience={_patience_needed(e, e.config.train.budget)}"]
    learned = e.no_better_than_constant("val", "train") is None
    if diagnosis in COMPLETE:
        return _after_complete_training(e, learned)
    if e.validated and not (e.optimum_is_better and _optimum_beats_constant(e)):
        return _towards_best_validation(diagnosis, e, learned)
    return _towards_least_loss(diagnosis, e)


def _after_complete_training(e: Evidence, learned: bool) -> list[str]:
    """More of the same would not help."""
    if e.solution.separable or (e.solution.theta is not None and e.gap_is_closed):
        return _penalty(e) if e.validated and (_has_memorised(e) or not learned) else []
    if learned:
        return []
    overrides = [*_rescaling(e), *_rate(e, "auto")]
    return [*overrides, *_early_stopping(e, e.config.train.budget)] if overrides else []


def _has_memorised(e: Evidence) -> bool:
    return bool(e.curve("val")[e.row] - e.curve("train")[e.row] > _MEMORISED)


def _penalty(e: Evidence) -> list[str]:
    """It moves a linear model's optimum, which no rate can."""
    unpenalised = e.optimizer.penalty == 0 and not e.config.optimizer.wants_penalty
    takes_penalty = e.optimizer.with_penalty(1).penalty == 1
    if unpenalised and takes_penalty:
        return ["optimizer.weight_decay=auto", *_rate(e, "auto")]
    return []


def _optimum_beats_constant(e: Evidence) -> bool:
    """Whether it is known, and beats a constant guess on the validation rows."""
    return e.optimum_score is not None and e.error("val", e.rank_by, e.optimum_score) < 1


def _towards_best_validation(diagnosis: Name, e: Evidence, learned: bool) -> list[str]:
    """Training on may overfit here, so early stopping goes with any change."""
    config = e.config
    gains = e.validation_gains and diagnosis != "plateaued"
    epochs = _more_epochs(diagnosis, e) if gains else config.train.budget
    if learned and _can_keep_rate(diagnosis, e):
        # The same steps and then more, with the best weights kept, cannot end worse.
        overrides = _epochs(e, epochs)
        if overrides and config.optimizer.lr == "auto" and config.scheduler.is_constant:
            overrides = [f"optimizer.lr={e.at_end('lr'):.3g}", *overrides]
    else:
        if config.optimizer.lr != "auto" or diagnosis == "untrained":
            epochs = _more_epochs(diagnosis, e)
        overrides = [*_rescaling(e), *_rate(e, "auto"), *_epochs(e, epochs)]
    if not overrides:
        return []
    if config.scheduler.varies:
        overrides += config.scheduler.falling_over(epochs)
    return [*overrides, *_early_stopping(e, epochs)]


def _can_keep_rate(diagnosis: Name, e: Evidence) -> bool:
    """Whether the descent is healthy, or a better one would only reach a worse optimum sooner."""
    if e.rate_is_far_too_low:
        return False
    val_has_peaked = e.solution.theta is not None and not e.validation_gains
    return diagnosis in ("still_improving", "plateaued") or val_has_peaked


def _towards_least_loss(diagnosis: Name, e: Evidence) -> list[str]:
    config = e.config
    rate: float | str = "auto"
    if e.max_stable_lr and e.loss.quadratic and e.spectra:
        spectrum = e.rescaling.spectrum if e.rescaling else e.spectra.trained
        rate, epochs = _from_curvature(e, spectrum)
    elif config.optimizer.lr != "auto" or diagnosis == "untrained" or _more_would_help(e):
        epochs = _more_epochs(diagnosis, e)
    else:
        epochs = config.train.budget
    overrides = [*_rescaling(e), *_rate(e, rate), *_epochs(e, epochs)]

    needs_falling_rate = e.restless or (diagnosis == "oscillating" and rate == "auto")
    if config.scheduler.varies:  # it falls already, and only has to fit the other changes
        needs_falling_rate = bool(overrides)
    if needs_falling_rate:
        overrides += config.scheduler.falling_over(epochs)
    if e.validated:
        return overrides
    can_split = e.can_split and e.rows["train"] >= _LEAST_ROWS_TO_SPLIT
    if overrides and not config.model.linear and can_split:
        return [*overrides, *_holding_out(e, epochs)]
    return [*overrides, "train.patience=null"] if e.stop == Stop.PATIENCE else overrides


def _holding_out(e: Evidence, epochs: int) -> list[str]:
    """A network that is trained ever longer will overfit, and only validation rows can tell."""
    share = _VALIDATION_SHARE * (1 - (e.config.dataset.test or 0))
    patience = _rounded_up(max(_least_patience(e, epochs), _PATIENCE_SHARE * epochs))
    stopping = [] if e.config.train.patience else [f"train.patience={patience}"]
    return [f"dataset.val={share:.1g}", *stopping]


def _more_would_help(e: Evidence) -> bool:
    return e.solution.theta is not None or curves.is_gaining(e.objective, e.row)


def _more_epochs(diagnosis: Name, e: Evidence) -> int:
    planned, rate_is_new = e.config.train.budget, e.config.optimizer.lr != "auto"
    least = math.ceil(_LEAST_STEPS / e.steps_per_unit)
    if e.stop == Stop.STALLED:  # a falling rate comes with this, and must not take for ever to fall
        return _rounded_up(max(_GROWTH * e.times[-1], least))
    if diagnosis == "diverged" or (diagnosis == "untrained" and planned and not rate_is_new):
        return planned
    if e.stop != Stop.NOT_YET or (rate_is_new and planned * e.steps_per_unit >= _MANY_STEPS):
        return planned
    return _within_limits(e, max(_GROWTH * planned, least))


def _from_curvature(e: Evidence, spectrum: Spectrum) -> tuple[float, int]:
    """A rate well inside the stable range, and enough epochs at it for the slowest direction."""
    limit = e.optimizer.stable_rate(e.loss.gain * spectrum.most)
    assert limit is not None
    rate, own = float(f"{_SHARE_OF_LIMIT * limit:.2g}"), e.config.optimizer.lr
    needed = _epochs_needed(e, spectrum, rate)
    if own != "auto" and 0 < own < limit:
        needed_by_own = _epochs_needed(e, spectrum, own)
        if needed_by_own <= _AS_GOOD * needed:
            rate, needed = own, needed_by_own
    most = max(_MANY_STEPS, _GROWTH * e.config.train.budget)
    if rate == own and not e.rescaling:  # these epochs have just proved too few
        if not _more_would_help(e):
            return rate, e.config.train.budget
        needed = max(needed, 2 * e.config.train.budget)
    return rate, _within_limits(e, _rounded_up(min(needed, most)))


def _epochs_needed(e: Evidence, spectrum: Spectrum, rate: float) -> float:
    extremes = spectrum.least, spectrum.most
    curvatures = [e.loss.gain * value + (e.optimizer.penalty or 0) for value in extremes]
    shrinking = max(e.optimizer.contraction(rate * curvature) or 0 for curvature in curvatures)
    return _E_FOLDS / (1 - shrinking) if shrinking < 1 else math.inf  # as -log(x) > 1 - x


def _within_limits(e: Evidence, epochs: int) -> int:
    """Never fewer than the run had."""
    return max(e.config.train.budget, min(epochs, _MOST_STEPS // e.steps_per_unit))


def _rescaling(e: Evidence) -> list[str]:
    return e.rescaling.overrides if e.rescaling else []


def _rate(e: Evidence, rate: float | str) -> list[str]:
    return [] if rate == e.config.optimizer.lr else [f"optimizer.lr={rate}"]


def _epochs(e: Evidence, epochs: int) -> list[str]:
    train = e.config.train
    stays = epochs == train.budget or e.config.scheduler.ends_by_itself
    return [] if stays else [f"{train.budget_key}={epochs}"]


def _early_stopping(e: Evidence, epochs: int) -> list[str]:
    if not e.validated or e.config.train.patience:
        return []
    patience = max(_patience_needed(e, epochs), _PATIENCE_SHARE * epochs)
    return [f"train.patience={_rounded_up(patience)}"]


def _patience_needed(e: Evidence, epochs: int) -> int:
    """A patience that outlasts every pause on the way to the best validation score."""
    errors, times = e.curve("val")[1:], e.times[1:]
    best_before = np.fmin.accumulate(np.append(np.inf, errors))[:-1]
    pauses = np.diff(times[errors < best_before], prepend=0)
    return _rounded_up(pauses.max(initial=_least_patience(e, epochs)))


def _least_patience(e: Evidence, epochs: int) -> float:
    """For a run of so many epochs. Only its history rows can show a gain."""
    train = e.config.train
    if train.axis == "epoch":
        return _LEAST_PATIENCE
    steps_per_row = train.eval_every or replace(train, steps=epochs).interval
    return max(_LEAST_PATIENCE, _LEAST_PATIENT_ROWS * steps_per_row / e.steps_per_unit)


def _rounded_up(count: float) -> int:
    """To one significant digit."""
    unit = 10 ** math.floor(math.log10(count))
    return int(math.ceil(count / unit) * unit)
