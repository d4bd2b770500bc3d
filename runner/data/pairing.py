"""Matches the model and loss to the target, and refuses pairings that make no sense."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runner import limits
from runner.config.schema import LossConfig, ModelConfig
from runner.errors import UserError, listing
from runner.tables.table import Array, Column, Label, as_label

_CLASS_LOSSES = ("bce", "cross_entropy")


@dataclass(frozen=True)
class Pairing:
    model: str
    loss: str
    classes: list[Label] | None
    y: Array  # numbers for regression, else positions in `classes`
    notes: list[str]

    @property
    def outputs(self) -> int:
        if self.classes is None or (len(self.classes) == 2 and self.loss != "cross_entropy"):
            return 1
        return len(self.classes)


def pair(target: Column, model: ModelConfig, loss: LossConfig) -> Pairing:
    """`target` has no missing values."""
    distinct = np.unique(target.values)
    name = f"'{target.name}'"
    if len(distinct) < 2 and (loss.name == "auto" or loss.name in _CLASS_LOSSES):
        raise UserError(f"The target {name} has only one value. Choose another dataset.target.")
    if not _classify(target, distinct, model, loss):
        if target.labels and len(distinct) > 2:
            raise UserError(
                f"loss={loss.name} needs numbers, but {name} holds text. Use loss=cross_entropy."
            )
        if target.positive is not None:
            raise UserError("dataset.positive needs classes, but this is a regression. Remove it.")
        chosen = "mse" if loss.name == "auto" else loss.name
        notes = [f"{name} holds numbers: regression with {chosen}."] if loss.name == "auto" else []
        notes += [f"{name}: {text} counts as {i}." for i, text in enumerate(target.labels or ())]
        return Pairing(_name(model, "linear"), chosen, None, target.values, notes)

    asker = f"loss={loss.name}" if loss.name in _CLASS_LOSSES else f"model={model.name}"
    if len(distinct) > 2 and not target.labels and np.any(distinct % 1):
        raise UserError(
            f"{asker} needs classes, but the target {name} is continuous. "
            "Use model=linear loss=mse, or a dataset with classes."
        )
    if loss.name == "bce" and len(distinct) > 2:
        raise UserError(
            f"loss=bce needs two classes, but {name} has {len(distinct):,} values. "
            "Use loss=cross_entropy for classes, or model=linear loss=mse for numbers."
        )
    limits.CLASSES.check(len(distinct), "Choose another dataset.target.")
    labels: Sequence[Label] | None = (False, True) if target.boolean else target.labels
    y = np.searchsorted(distinct, target.values).astype(float)
    if target.positive == distinct[0]:  # the positive class comes last
        distinct, y = distinct[::-1], 1 - y
    classes = [labels[int(v)] if labels else as_label(v) for v in distinct.tolist()]
    chosen, notes = loss.name, []
    if loss.name == "auto" and len(classes) == 2:
        chosen = "bce"
        notes = [f"{name} has two values: classification with bce; {classes[1]} is positive."]
    elif loss.name == "auto":
        chosen = "cross_entropy"
        notes = [f"{name} has {len(classes)} classes: softmax with cross_entropy."]
    return Pairing(_name(model, "logistic"), chosen, classes, y, notes)


def _classify(target: Column, distinct: Array, model: ModelConfig, loss: LossConfig) -> bool:
    if loss.name in _CLASS_LOSSES or model.name == "logistic":
        return True
    if loss.classify is not None:
        return loss.classify
    if loss.name not in ("auto", "custom"):
        return False
    if target.labels:
        return True
    if model.name == "linear":
        return False
    codes = distinct[0] in (0, 1) and np.all(np.diff(distinct) == 1)
    if (codes or target.maybe_codes) and 3 <= len(distinct) <= 10:
        fix = (
            "loss=mse for amounts or loss=cross_entropy for classes"
            if loss.name == "auto"
            else "loss.classify=false for amounts or loss.classify=true for classes"
        )
        values = listing(map(as_label, distinct.tolist()))
        raise UserError(f"'{target.name}' holds {values}: amounts or class codes? Add {fix}.")
    return len(distinct) == 2


def _name(model: ModelConfig, automatic: str) -> str:
    return automatic if model.name == "auto" else model.name
