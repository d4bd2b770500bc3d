"""Scores that do not depend on the loss that a run trained with."""

import numpy as np

from runner.tables.table import Array


def probabilities(z: Array) -> Array:
    """(C, N), from one logit a row (N,) or one for each class (C, N)."""
    return np.exp(log_probabilities(z))


def log_probabilities(z: Array) -> Array:
    z = np.stack([np.zeros_like(z), z]) if z.ndim == 1 else z
    z = z - z.max(0)
    return z - np.log(np.exp(z).sum(0))


def predicted_classes(z: Array) -> np.ndarray:
    return (z > 0).astype(int) if z.ndim == 1 else z.argmax(0)


def regression(z: Array, y: Array) -> dict[str, float]:
    squared, variance = np.mean((z - y) ** 2), y.var()
    return {"rmse": np.sqrt(squared), "r2": 1 - squared / variance if variance else np.nan}


def classification(z: Array, y: Array) -> dict[str, float]:
    """`rmse` is that of the probabilities, which makes classifiers comparable with regressions."""
    logs, actual = log_probabilities(z), y.astype(int)
    is_class = actual == np.arange(len(logs))[:, None]
    if len(logs) == 2:
        area = auc(logs[1] - logs[0], is_class[1])
    else:  # each class against the rest
        areas = [auc(*pair) for pair in zip(logs, is_class, strict=True) if pair[1].any()]
        area = float(np.mean(areas))
    return {
        "auc": area,
        "log_loss": -logs[is_class].mean(),
        "rmse": np.sqrt(np.mean((np.exp(logs) - is_class) ** 2)),
    }


def auc(scores: Array, positive: np.ndarray) -> float:
    """The chance that a positive row outscores a negative one, with ties as half."""
    yes, no = np.sort(scores[positive]), np.sort(scores[~positive])
    if not len(yes) or not len(no):
        return np.nan
    wins = no.searchsorted(yes, "left").sum() + no.searchsorted(yes, "right").sum()
    return float(wins / (2 * len(yes) * len(no)))


def confusion(z: Array, y: Array, classes: int) -> list[list[int]]:
    pairs = y.astype(int) * classes + predicted_classes(z)
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes).tolist()


def constant_guess(y: dict[str, Array], classifies: bool) -> dict[str, float]:
    """Scores, on each split, of always guessing the training rows' mean or commonest class."""
    if classifies:
        commonest = np.bincount(y["train"].astype(int)).argmax()
        return {f"{split}_accuracy": np.mean(values == commonest) for split, values in y.items()}
    return {
        f"{split}_{name}": score
        for split, values in y.items()
        for name, score in regression(y["train"].mean(), values).items()
    }
