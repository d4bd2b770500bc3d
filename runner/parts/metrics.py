"""Scores that do not depend on the loss that a run trained with."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from runner.parts.part import Part, Registry
from runner.tables.table import Array

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Scale:
    """How to show and compare a metric's values. Results store it, so reports need no code."""

    title: str
    higher_is_better: bool
    unit: str  # values compare only where this is equal


@dataclass(frozen=True)
class Answers:
    """What K runs say about N rows, beside the truth."""

    z: Array  # predictions (K, N); or logits, (K, N) for two classes and else (K, C, N)
    y: np.ndarray  # (N,): numbers, or positions among the classes
    classes: int | None
    columns: int = 1  # the amounts of one row of the data, which lie side by side among the N

    @cached_property
    def predicted(self) -> np.ndarray:
        """(K, N) classes."""
        return self.z > 0 if self.z.ndim == 2 else self.z.argmax(1)

    @cached_property
    def log_probabilities(self) -> Array:
        """(K, C, N)"""
        z = np.stack([np.zeros_like(self.z), self.z], 1) if self.z.ndim == 2 else self.z
        z = z - z.max(1, keepdims=True)
        return z - np.log(np.exp(z).sum(1, keepdims=True))

    @cached_property
    def is_class(self) -> np.ndarray:
        """(C, N)"""
        return self.y == np.arange(self.classes or 0)[:, None]

    @cached_property
    def confusion(self) -> np.ndarray:
        """(K, C, C) counts, by actual and then predicted class."""
        assert self.classes
        runs, cells = len(self.z), self.classes**2
        cell = np.arange(runs)[:, None] * cells + self.y.astype(int) * self.classes + self.predicted
        return np.bincount(cell.ravel(), minlength=runs * cells).reshape(runs, self.classes, -1)


def probabilities(z: Array) -> Array:
    """(C, N), from one run's logits: one a row (N,), or one for each class (C, N)."""
    return np.exp(Answers(z[None], np.empty(0), None).log_probabilities[0])


@dataclass(frozen=True, kw_only=True)
class Metric(Part, ABC):
    for_numbers: ClassVar[Scale | None]  # None where it does not apply
    for_classes: ClassVar[Scale | None]
    every_row: ClassVar[bool]  # whether history always has it, or only when it ranks the runs
    power: ClassVar[int | None] = None  # to which it is a mean over rows, if it is to any

    @abstractmethod
    def score(self, answers: Answers) -> Array:
        """(K,)"""

    def of(self, answers: Answers | None, outputs: "Tensor", target: "Tensor") -> Array:
        """From K runs' outputs, and the answers that they stand for if that is known."""
        assert answers
        return self.score(answers)

    def pooled(self, scores: Array, rows: np.ndarray) -> Array:
        """(K,), from the scores (pieces, K) of pieces with so many rows."""
        if self.power is None:
            return scores[0] * np.nan
        return np.asarray(np.average(scores**self.power, 0, rows) ** (1 / self.power))

    def scale(self, classes: int | None) -> Scale | None:
        return self.for_classes if classes else self.for_numbers


METRICS = Registry[Metric]("metric")


@METRICS.add("accuracy")
class Accuracy(Metric):
    for_numbers = None
    for_classes = Scale("accuracy", True, "share of rows")
    every_row = True
    power = 1

    def score(self, answers: Answers) -> Array:
        right = answers.predicted == answers.y.astype(answers.predicted.dtype)
        hits = right.view(np.uint8).sum(-1, dtype=np.uint32)  # quicker than summing booleans
        return np.asarray(hits / len(answers.y))


@METRICS.add("auc")
class Auc(Metric):
    """The chance that a positive row outscores a negative one. Each class meets all the rest."""

    for_numbers = None
    for_classes = Scale("AUC", True, "share of pairs")
    every_row = False

    def score(self, answers: Answers) -> Array:
        logs, is_class = answers.log_probabilities, answers.is_class
        if answers.classes == 2:
            return np.array([self._area(run[1] - run[0], is_class[1]) for run in logs])
        present = np.flatnonzero(is_class.any(1))
        return np.mean([[self._area(run[c], is_class[c]) for c in present] for run in logs], 1)

    @staticmethod
    def _area(scores: Array, positive: np.ndarray) -> float:
        yes, no = np.sort(scores[positive]), np.sort(scores[~positive])
        if not len(yes) or not len(no):
            return np.nan
        twice_the_wins = no.searchsorted(yes, "left").sum() + no.searchsorted(yes, "right").sum()
        return float(twice_the_wins / (2 * len(yes) * len(no)))  # a tie counts as half


@METRICS.add("log_loss")
class LogLoss(Metric):
    for_numbers = None
    for_classes = Scale("log loss", False, "nats")
    every_row = False
    power = 1

    def score(self, answers: Answers) -> Array:
        classes, rows = answers.y.astype(int), np.arange(len(answers.y))
        return -answers.log_probabilities[:, classes, rows].mean(-1)


class _FromConfusion(Metric):
    """Of the positive class. With more classes, the mean over those that occur or are predicted."""

    for_numbers = None
    every_row = False

    def score(self, answers: Answers) -> Array:
        counts = answers.confusion
        hits, actual, predicted = counts.diagonal(0, 1, 2), counts.sum(2), counts.sum(1)
        shares = hits / np.maximum(self.out_of(actual, predicted), 0.5)  # 0 of 0 counts as 0
        occur = actual + predicted > 0
        return shares[:, 1] if answers.classes == 2 else shares.mean(1, where=occur)

    @abstractmethod
    def out_of(self, actual: np.ndarray, predicted: np.ndarray) -> np.ndarray: ...


@METRICS.add("precision")
class Precision(_FromConfusion):
    for_classes = Scale("precision", True, "share of predicted rows")

    def out_of(self, actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return predicted


@METRICS.add("recall")
class Recall(_FromConfusion):
    for_classes = Scale("recall", True, "share of actual rows")

    def out_of(self, actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return actual


@METRICS.add("f1")
class F1(_FromConfusion):
    for_classes = Scale("F1", True, "share of actual and predicted rows")

    def out_of(self, actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return (actual + predicted) / 2


@METRICS.add("r2")
class RSquared(Metric):
    for_numbers = Scale("R²", True, "share of variance")
    for_classes = None
    every_row = False

    def score(self, answers: Answers) -> Array:
        """With several outputs, the mean over those that vary."""
        errors = np.square(answers.z - answers.y).reshape(len(answers.z), -1, answers.columns)
        spread = answers.y.reshape(-1, answers.columns).var(0)
        shares = errors.mean(1)[:, spread > 0] / spread[spread > 0]
        return 1 - shares.mean(1) if spread.any() else np.full(len(errors), np.nan)


@METRICS.add("rmse")
class Rmse(Metric):
    for_numbers = Scale("RMSE", False, "target")
    for_classes = Scale("RMSE", False, "probability")
    every_row = False
    power = 2

    def score(self, answers: Answers) -> Array:
        if answers.classes:
            errors = np.exp(answers.log_probabilities) - answers.is_class
            return np.sqrt(np.square(errors).mean((1, 2)))
        return np.sqrt(np.square(answers.z - answers.y).mean(-1))


@METRICS.add("mae")
class Mae(Metric):
    for_numbers = Scale("MAE", False, "target")
    for_classes = None
    every_row = False
    power = 1

    def score(self, answers: Answers) -> Array:
        return np.abs(answers.z - answers.y).mean(-1)


class Confusion(Metric):
    """Counts by actual and then predicted class, (K, C, C). They are shown, and rank nothing."""

    for_numbers = for_classes = None
    every_row = False

    def score(self, answers: Answers) -> Array:
        return answers.confusion


def metric_name(given: str) -> str:
    """A user's metric is named after their function, and gets a prefix if that name is taken."""
    module, _, name = given.rpartition(".")
    return f"own_{name}" if module and name in (*METRICS, "loss") else name
