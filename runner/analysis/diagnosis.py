"""Says how a run went: first whether its model is of any use, then how its training ended."""

from typing import Literal, NamedTuple

import numpy as np

from runner.analysis import curves
from runner.analysis.evidence import Evidence
from runner.training.state import Stop

Name = Literal[
    "diverged",
    "overfitting",
    "converged",
    "separated",
    "untrained",
    "stopped_early",
    "no_better_than_constant",
    "badly_scaled",
    "oscillating",
    "plateaued",
    "still_improving",
]

# Training has done all that it was going to.
COMPLETE: tuple[Name, ...] = ("converged", "separated", "stopped_early", "no_better_than_constant")

_OVERFIT = 1.5  # the validation error over the training error; less may be the luck of the split
_BARELY_TRAINED = 0.9  # of the untrained loss, where no constant guess tells what is poor
_NEARLY_ZERO = 0.01  # of the highest rate
_ROWS = {"val": "validation", "test": "test", "train": "training"}


class Diagnosis(NamedTuple):
    name: Name
    explanation: list[str]
    beats_constant: bool | None  # if not, the explanation opens with that


class _Finding(NamedTuple):
    name: Name
    sentence: str


def diagnose(e: Evidence) -> Diagnosis:
    name, sentence = _how_training_ended(e)
    lines = [sentence, *_about_the_optimum(e, name), *_about_the_rate(e)]
    if name == "diverged" or not e.constant_scores:
        return Diagnosis(name, lines, None)

    split = e.no_better_than_constant("val", "test", "train")
    if split is None:
        return Diagnosis(name, lines, True)
    score = f"{split}_{e.rank_by}"
    opening = (
        f"No better than a constant guess on the {_ROWS[split]} rows: "
        f"{score} is {e.scores[score]:.4g}, and the guess has {e.constant_scores[score]:.4g}."
    )
    if name in COMPLETE:  # which would read as success
        name = "no_better_than_constant"
    return Diagnosis(name, [opening, *lines], False)


def _how_training_ended(e: Evidence) -> _Finding:
    """The first that applies."""
    ended = _diverged, _overfitting, _at_optimum, _untrained, _kept_the_best, _level
    for check in (*ended, _badly_scaled, _oscillating, _validation_plateau, _training_plateau):
        if finding := check(e):
            return finding
    return _Finding("still_improving", _progress(e))


def _diverged(e: Evidence) -> _Finding | None:
    if e.stop != Stop.DIVERGED:
        return None
    return _Finding("diverged", f"The loss blew up by {e.moment(-1)}: the steps are too large.")


def _overfitting(e: Evidence) -> _Finding | None:
    if not e.validated or e.row == 0:
        return None
    val, train, row = e.curve("val"), e.curve("train"), e.row
    best = 1 + int(np.argmin(val[1 : row + 1]))  # untrained weights are no result
    low = max(val[best], train[best])  # a validation error below the training error is luck
    if e.rank_by == "loss":  # and so is one below the penalised loss, as when weights overshoot
        low = max(low, e.objective[best])
    still_fitting = e.objective[row] < e.objective[best]
    far_apart = val[row] > _OVERFIT * train[row]
    has_risen = curves.has_risen(val[best : row + 1], low, e.rows["val"])
    if not (has_risen and still_fitting and far_apart):
        return None
    scores = e.history[f"val_{e.rank_by}"]
    return _Finding(
        "overfitting",
        f"The validation {e.rank_by} was best at {e.moment(best)} "
        f"({scores[best]:.4g}) and has worsened to {scores[row]:.4g}.",
    )


def _at_optimum(e: Evidence) -> _Finding | None:
    if e.solution.theta is not None and e.gap_is_closed and e.near_optimum:
        return _Finding("converged", "Training reached the optimum.")
    if not e.solution.separable or e.row < len(e.objective) - 1:
        return None
    endless = "so no finite optimum exists: the weights would grow without end."
    if e.at_end("train_accuracy") == 1:
        all_right = "Every training row is on the right side."
        return _Finding("separated", f"{all_right} The classes are separable, {endless}")
    if e.floor > 0 and (e.stop == Stop.SEPARATED or e.gap_is_closed):
        return _Finding("separated", f"Some classes or categories separate perfectly, {endless}")
    return None


def _untrained(e: Evidence) -> _Finding | None:
    if not e.is_untrained:
        return None
    return _Finding("untrained", "No step changed the loss, so this is the model as it started.")


def _kept_the_best(e: Evidence) -> _Finding | None:
    """Early stopping went back to better weights, and not because training had gone wrong."""
    if e.row == len(e.objective) - 1 or e.loss_has_doubled:
        return None
    moment, later = e.moment(e.row), "epoch" if e.config.train.axis == "epoch" else "evaluation"
    if e.validated and (e.stop != Stop.NOT_YET or not e.validation_gains):
        return _Finding(
            "stopped_early",
            f"It stopped at the best validation {e.rank_by}: the weights are those of {moment}, "
            f"and no later {later} did better.",
        )
    if e.stop == Stop.PATIENCE and not _has_target(e):
        return _Finding(
            "converged", f"The {e.rank_by} has levelled off; the weights are those of {moment}."
        )
    return None


def _level(e: Evidence) -> _Finding | None:
    if _has_target(e) or e.loss_has_doubled:
        return None
    if not e.constant_scores and e.objective[e.row] > _BARELY_TRAINED:  # as when its units die
        return None
    if e.stop == Stop.TOLERANCE or (curves.is_level(e.objective) and not e.rate_is_far_too_low):
        sentence = "The loss has levelled off. Whether a lower one exists is unknown."
        return _Finding("converged", sentence)
    return None


def _has_target(e: Evidence) -> bool:
    """Whether the least loss is known, so that levelling off above it is no success."""
    return e.solution.theta is not None or e.solution.separable


def _badly_scaled(e: Evidence) -> _Finding | None:
    if not (e.rescaling and e.spectra):
        return None
    return _Finding(
        "badly_scaled",
        f"The inputs' condition number is {e.spectra.trained.condition:.2g}: "
        "a rate that is safe in one direction crawls in another.",
    )


def _oscillating(e: Evidence) -> _Finding | None:
    floor = e.error("train", "loss", e.floor) if "gap" in e.history else 0.0
    bounces = curves.bounces(e.objective, floor, may_cycle=not e.loss.smooth)
    if not (e.loss_has_doubled or (bounces and not e.is_sure_to_converge)):
        return None
    sentence = "The loss bounces instead of falling: the steps are too large to settle."
    return _Finding("oscillating", sentence)


def _validation_plateau(e: Evidence) -> _Finding | None:
    if not e.validated:
        return None
    val = e.curve("val")
    fall = curves.recent_fall(val) or curves.recent_fall(e.history["val_loss"])  # to break a tie
    if fall > 0 and (e.rate_is_far_too_low or e.validation_gains or not curves.is_level(val)):
        return None
    best, scores = 1 + int(np.argmin(val[1:])), e.history[f"val_{e.rank_by}"]
    return _Finding(
        "plateaued",
        f"The validation {e.rank_by} has stopped improving: it was best at "
        f"{e.moment(best)} ({scores[best]:.4g}), and ended at {scores[-1]:.4g}.",
    )


def _training_plateau(e: Evidence) -> _Finding | None:
    if e.objective[e.row] >= e.objective[0] and not e.is_sure_to_converge:
        return _Finding("plateaued", "The loss has not fallen.")
    falls = e.validated or e.is_sure_to_converge or curves.recent_fall(e.objective) > 0
    if falls and e.stop != Stop.STALLED:
        return None
    return _Finding(
        "plateaued", "The loss has stopped falling, although there may be more to gain."
    )


def _progress(e: Evidence) -> str:
    if e.validated and not e.validation_gains and not e.rate_is_far_too_low:
        return f"The validation {e.rank_by} was still improving, but by little."
    if e.history["lr"][-1] < _NEARLY_ZERO * e.history["lr"].max():
        return "The loss fell until the schedule had taken the rate to nearly 0."
    if curves.recent_fall(e.objective) > 0:
        return "The loss was still falling when training ended."
    if e.validated:
        return f"The validation {e.rank_by} was still improving when training ended."
    return "The loss ripples, but at this rate every error shrinks in the end."


def _about_the_optimum(e: Evidence, name: Name) -> list[str]:
    if name == "stopped_early":  # on purpose, so the optimum of the training loss is no aim
        return []
    if e.solution.separable and name != "separated":
        return ["The classes are separable, at least in part, so no finite optimum exists."]
    if e.solution.theta is None or name == "diverged":
        return [e.solution.reason] if e.solution.reason else []
    penalty = ", penalty included" if e.optimizer.penalty else ""
    optimum = 0 if e.fits_exactly else e.floor
    lines = [f"The gap to the optimum of {optimum:.6g} is {e.at_end('gap'):.3g}{penalty}."]
    if name != "converged" and not e.optimum_is_better:
        lines.append("The optimum does no better than these weights on the validation rows.")
    return lines


def _about_the_rate(e: Evidence) -> list[str]:
    if not e.max_stable_lr:
        return []
    if e.loss.quadratic:
        return [f"Rates above {e.max_stable_lr:.3g} diverge."]
    return [f"A safe bound on the rate is {e.max_stable_lr:.3g}; more may also work."]
