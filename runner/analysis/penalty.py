"""`optimizer.weight_decay=auto`: which penalty a model needs, judged on its training rows.

A penalty is counted here by its strength: the weight decay times the rows. That is the precision
of a normal prior on each weight, so the strength that suits a sample suits the whole table too.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from runner.analysis.landscape import Landscape
from runner.data.prepared import Data
from runner.tables.table import Array
from runner.training.folds import Folds

_STRENGTHS = np.logspace(8, -2, 21)  # strongest first, half a decade apart
_USUAL_STRENGTH = 1.0  # a weight of about 1 is expected, as in scikit-learn's LogisticRegression
_MOST_DECAY = 100.0  # leaves little but a constant
_LEAST_DECAY = 1e-5  # under less, descent takes over 10,000 steps to the optimum
_CLEAR_GAIN = 0.02  # of the held-out loss; less is not worth giving up the textbook's weights
_COLLINEAR = 1e-4  # the variance along a direction of standardized inputs, in which they agree
# Folds without a surprising row favour ever surer models. This is the loss that one would add.
_SURPRISE = 4.0
_NETWORK_STRENGTH = 3.0  # measured best on average, beside early stopping

_FEWEST_ROWS = 5  # with fewer, folds say nothing
_SAMPLE_ROWS, _LEAST_SAMPLE_ROWS = 20_000, 2000
_SAMPLE_PRODUCTS = 10_000_000  # rows times parameters, which cross-validate in about a second
_AMPLE_ROWS = 1000  # for each parameter; the noise in the weights then costs about 0.1%


@dataclass(frozen=True)
class Penalty:
    decay: float = 0.0  # for a loss that is a mean over rows
    note: str | None = None


def for_network(data: Data) -> Penalty:
    """Folds would multiply a network's training, and early stopping does most of their work."""
    return Penalty(_rounded(_NETWORK_STRENGTH / len(data.y["train"])))


def trial_data(data: Data) -> Data | None:
    """The data, or a sample of its training rows. None if no penalty could be shown to help."""
    rows, parameters = len(data.y["train"]), (len(data.schema.inputs) + 1) * data.schema.outputs
    if rows < _FEWEST_ROWS or rows > max(_SAMPLE_ROWS, _AMPLE_ROWS * parameters):
        return None
    most = min(_SAMPLE_ROWS, max(_LEAST_SAMPLE_ROWS, _SAMPLE_PRODUCTS // parameters))
    if rows <= most:
        return data
    picked = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    x, y = data.x["train"][:, picked], data.y["train"][picked]
    return replace(data, x={"train": x}, y={"train": y})


def for_linear(trial: Landscape, rows: int) -> Penalty:
    """`trial` is of the `trial_data` of a table with so many training rows."""
    share = trial.rows / rows  # a gain on a sample shrinks about this much on all the rows
    collinear = share == 1 and _is_nearly_collinear(trial)
    losses = _held_out_losses(trial, rows, share, stops_early=not collinear)
    weakest = losses[min(losses)]
    strength = _strength(losses, _SURPRISE / trial.rows if trial.problem.loss.flattens else 0)
    best = min(losses.values(), key=np.mean)

    if _is_clearly_worse(weakest, best, _CLEAR_GAIN / share):
        reason = "it predicts held-out rows better"
    elif share == 1 and _separates(trial):
        reason = "without it, some weights would grow without end"
    elif collinear and not _is_clearly_worse(losses[strength], weakest, _CLEAR_GAIN):
        reason = "some columns nearly follow from the others"
    else:
        return Penalty()
    note = f"Cross-validation on the training rows chose the weight decay: {reason}."
    return Penalty(_rounded(strength / rows), f"{note} optimizer.weight_decay=0 turns it off.")


def _held_out_losses(
    trial: Landscape, rows: int, share: float, stops_early: bool
) -> dict[float, Array]:
    """By strength, each fold's loss. It goes down to 0, unless that is bound to be worse."""
    folds, losses = Folds(trial.problem), dict[float, Array]()
    strengths = [s for s in _STRENGTHS.tolist() if _LEAST_DECAY <= s / rows <= _MOST_DECAY]
    for strength in [*strengths, 0.0]:
        losses[strength] = folds.held_out_losses(strength / trial.rows)
        best = min(losses.values(), key=np.mean)
        has_risen = _is_clearly_worse(losses[strength], best, _CLEAR_GAIN / share)
        if stops_early and has_risen and strength <= _USUAL_STRENGTH:
            break
    return losses


def _strength(losses: dict[float, Array], surprise: float) -> float:
    """The nearest to the usual one, among those that are within the noise of the best."""
    strengths = [strength for strength in losses if strength]
    best = min(strengths, key=lambda strength: losses[strength].mean())

    def is_as_good(strength: float) -> bool:
        excess = losses[strength] - losses[best]
        return not excess.mean() > _standard_error(excess) + (surprise if strength > best else 0)

    return min(filter(is_as_good, strengths), key=lambda s: abs(math.log(s / _USUAL_STRENGTH)))


def _is_clearly_worse(losses: Array, others: Array, least_gain: float) -> bool:
    excess = losses - others
    return bool(excess.mean() > max(least_gain * abs(others.mean()), _standard_error(excess)))


def _standard_error(values: Array) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values))


def _separates(trial: Landscape) -> bool:
    """Whether the loss can fall for ever, for all rows or for some."""
    problem, data = trial.problem, trial.data
    if not problem.loss.flattens:
        return False
    if problem.classes:  # the commonest cause is quick to see: a category that lacks a class
        members = data.x["train"][data.schema.indicators]
        if not (members @ (data.y["train"][:, None] == np.arange(problem.classes))).all():
            return True
    solution = trial.solution(0.0)
    return solution.theta is None and math.isfinite(solution.objective)


def _is_nearly_collinear(trial: Landscape) -> bool:
    """Columns that are exactly collinear do no harm, since whitening treats them as one."""
    if len(trial.data.schema.inputs) >= trial.rows:
        return True
    spectra = trial.spectra
    return spectra is not None and spectra.standardized.least < _COLLINEAR * spectra.whitened.least


def _rounded(decay: float) -> float:
    return float(f"{decay:.2g}")
