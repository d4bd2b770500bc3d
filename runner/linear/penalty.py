"""`optimizer.weight_decay=auto`: which penalty a model needs, judged on its training rows.

A penalty is counted here by its strength: the weight decay times the rows. That is the precision
of a normal prior on each weight, so the strength that suits a sample suits the whole table too.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from runner.config.schema import Config
from runner.data.prepared import Data
from runner.data.splits import inner_folds
from runner.linear.folds import Fit, Folds
from runner.linear.landscape import Landscape
from runner.tables.table import Array

_STRENGTHS = np.logspace(8, -2, 21)  # strongest first, half a decade apart
_USUAL_STRENGTH = 0.7  # expects weights of about 1, much as scikit-learn's LogisticRegression does
_MOST_DECAY = 100.0  # under more, the model is nearly a constant
_LEAST_DECAY = 1e-5  # under less, descent takes over 10,000 steps to the optimum
_CLEAR_GAIN = 0.02  # of the held-out loss; less is not worth giving up the textbook's weights
_SURE_GAIN = 0.3  # needs no test, which a huge loss in one fold would fail by its own spread
_COLLINEAR = 1e-4  # the variance along a direction of standardized inputs, in which they agree
# Folds without an outlier favour ever more confident models. This is the loss that one would add.
_OUTLIER_LOSS = 4.0
_UNBOUNDED_MOVE = 2.0  # how far a weight moves in most folds, once the weakest penalty is lifted

_FEWEST_ROWS = 5  # with fewer, folds say nothing
_SAMPLE_ROWS, _LEAST_SAMPLE_ROWS = 20_000, 2000
_SAMPLE_PRODUCTS = 10_000_000  # rows times parameters, which cross-validate in about a second
_AMPLE_ROWS = 1000  # for each parameter; the noise in the weights then costs about 0.1%


@dataclass(frozen=True)
class Penalty:
    decay: float = 0.0  # for a loss that is a mean over rows
    note: str | None = None


def spares_bias(config: Config, data: Data) -> bool:
    """In built-in models, unless a class has no training rows: its bias would fall without end."""
    classes = data.schema.classes
    lacks_class = classes and len(np.unique(data.y["train"])) < len(classes)
    return not (lacks_class or data.model.code or config.train.decay_bias)


def for_network(rows: int | None) -> Penalty:
    """Folds would multiply a network's training, and early stopping does most of their work."""
    return Penalty(_rounded(_USUAL_STRENGTH / rows) if rows else 0.0)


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
    given = data.given and {"train": data.given["train"][picked]}
    places = {"train": data.rows["train"][picked]}
    return replace(data, x={"train": x}, y={"train": y}, rows=places, given=given)


def for_linear(trial: Landscape, rows: int) -> Penalty:
    """`trial` is of the `trial_data` of a table with so many training rows."""
    # A sample's gain shrinks in proportion on all the rows, and its faults may be only its own.
    least_gain, is_whole = _CLEAR_GAIN * rows / trial.rows, trial.rows == rows
    collinear = is_whole and _is_nearly_collinear(trial)
    fits = _fits(trial, rows, math.inf if collinear else least_gain)
    strength = _strength(fits, _OUTLIER_LOSS / trial.rows if trial.problem.loss.flattens else 0)

    weakest, best = fits[min(fits)], min(fits.values(), key=_mean_loss)
    does_harm = _is_clearly_worse(fits[_best_strength(fits)], weakest, least_gain)
    if collinear and does_harm and not _is_wide(trial):
        return Penalty()  # the target depends on the columns' small differences
    if _is_clearly_worse(weakest, best, least_gain):
        reason = "it predicts held-out rows better"
    elif is_whole and _separates(trial, fits):
        reason = "without it, some weights would run off, as they do where classes separate"
    elif collinear and not does_harm:
        reason = "some columns nearly follow from the others"
    else:
        return Penalty()
    note = f"Cross-validation on the training rows chose the weight decay: {reason}."
    return Penalty(_rounded(strength / rows), f"{note} optimizer.weight_decay=0 turns it off.")


def _fits(trial: Landscape, rows: int, stop_rise: float) -> dict[float, Fit]:
    """By strength, down to 0 unless the loss has risen so far that less is bound to be worse."""
    data, classes = trial.data, trial.data.y["train"] if trial.problem.classes else None
    given = inner_folds(data.source, data.rows["train"], classes)
    folds, fits = Folds(trial.problem, given), dict[float, Fit]()
    strengths = [s for s in _STRENGTHS.tolist() if _LEAST_DECAY <= s / rows <= _MOST_DECAY]
    for strength in [*strengths, 0.0]:
        fits[strength] = folds.fit(strength / trial.rows)
        best = min(fits.values(), key=_mean_loss)
        if strength <= _USUAL_STRENGTH and _is_clearly_worse(fits[strength], best, stop_rise):
            break
    return fits


def _strength(fits: dict[float, Fit], outlier_loss: float) -> float:
    """As near the usual one as the strengths within the noise of the best allow."""
    best = _best_strength(fits)
    as_good = []
    for strength in filter(None, fits):
        excess = fits[strength].losses - fits[best].losses
        if not excess.mean() > _standard_error(excess) + (outlier_loss if strength > best else 0):
            as_good.append(strength)
    return float(np.clip(_USUAL_STRENGTH, min(as_good), max(as_good)))


def _best_strength(fits: dict[float, Fit]) -> float:
    """Of those above 0."""
    return min(filter(None, fits), key=lambda strength: _mean_loss(fits[strength]))


def _mean_loss(fit: Fit) -> float:
    return float(fit.losses.mean())


def _is_clearly_worse(fit: Fit, other: Fit, least_gain: float) -> bool:
    excess = fit.losses - other.losses
    size = abs(_mean_loss(other))
    doubt = min(_standard_error(excess), _SURE_GAIN * size)
    return bool(excess.mean() > max(least_gain * size, doubt))


def _standard_error(values: Array) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values))


def _separates(trial: Landscape, fits: dict[float, Fit]) -> bool:
    """Whether the loss falls for ever or nearly so, for all rows or for some."""
    problem, data = trial.problem, trial.data
    if not problem.loss.flattens:
        return False
    if problem.classes:  # the commonest cause is quick to see: a category that lacks a class
        members = data.x["train"][data.schema.indicators]
        if not (members @ (data.y["train"][:, None] == np.arange(problem.classes))).all():
            return True
    free, held = (fits[strength].weights for strength in sorted(fits)[:2])
    return bool(np.median(abs(free - held).max(axis=(1, 2))) > _UNBOUNDED_MOVE)


def _is_nearly_collinear(trial: Landscape) -> bool:
    """Columns that are exactly collinear do no harm, since whitening treats them as one."""
    if _is_wide(trial):
        return True
    spectra = trial.spectra
    return spectra is not None and spectra.standardized.least < _COLLINEAR * spectra.whitened.least


def _is_wide(trial: Landscape) -> bool:
    """Whether there are enough inputs to fit any targets exactly."""
    return len(trial.data.schema.inputs) >= trial.rows


def _rounded(decay: float) -> float:
    return float(f"{decay:.2g}")
