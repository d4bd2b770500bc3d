"""Matches the model and loss to the target, and refuses pairings that make no sense."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runner import limits
from runner.errors import UserError, listing
from runner.parts.class_losses import OnProbabilities
from runner.parts.loss import Loss, LossChoice, Targets
from runner.parts.models import Model
from runner.tables.table import MOST_CODES, Array, Column, Label, as_label


@dataclass(frozen=True)
class Pairing:
    model: Model  # the model and loss, with `auto` decided
    loss: Loss
    classes: list[Label] | None
    y: Array  # numbers for regression, else positions in `classes`
    notes: list[str]
    explained: bool = True  # false where the target is neither amounts nor classes

    @property
    def outputs(self) -> int:
        return self.loss.outputs(len(self.classes) if self.classes else None)


def pair(target: Column, model: Model, choice: LossChoice, of_array: bool = False) -> Pairing:
    """`target` has no missing values. `of_array`: the user's code gets its numbers as given."""
    distinct = np.unique(target.values)
    are_whole = not np.any(distinct % 1)
    if of_array and choice.wanted is Targets.CLASSES and are_whole and target.positive is None:
        ignored = choice.for_target(None).ignored
        if distinct[distinct != ignored].min(initial=1) >= 0:
            return _with_class_ids(target, model, choice, ignored)
    unexplained = choice.wanted is Targets.UNKNOWN and of_array and model.code
    are_shares = choice.wanted is Targets.TWO_CLASSES and not are_whole
    if unexplained or (are_shares and (choice.code or (of_array and model.code))):
        loss = loss_for(model, choice, None)
        return Pairing(model.for_target(None), loss, None, target.values, [], explained=False)
    if len(distinct) < 2 and choice.wanted not in (Targets.NUMBERS, Targets.COUNTS):
        raise UserError(
            f"The target '{target.name}' has only one value. Choose another dataset.target."
        )
    if _holds_classes(target, distinct, model, choice):
        return _classification(target, distinct, model, choice)
    return _regression(target, distinct, model, choice)


def loss_for(model: Model, choice: LossChoice, classes: int | None) -> Loss:
    """A model for classes keeps its sigmoid or softmax under a loss that would not apply one."""
    loss, gives_logits = choice.for_target(classes), model.for_target(classes).targets.are_classes
    if gives_logits and not loss.takes_logits and not loss.code:
        return OnProbabilities(name=loss.name, reduction=loss.reduction, inner=loss)
    return loss if model.code else loss.for_built_in(gives_logits)


def _with_class_ids(target: Column, model: Model, choice: LossChoice, ignored: int) -> Pairing:
    """As in torch, an id is the number of its output, and a class may be absent."""
    ids = target.values[target.values != ignored]
    count = max(2, int(ids.max(initial=0)) + 1)
    limits.CLASSES.check(count, "Return the rows as a Dataset, which may have any number.")
    loss = loss_for(model, choice, count)
    return Pairing(model.for_target(count), loss, list(range(count)), target.values, [])


def _holds_classes(target: Column, distinct: Array, model: Model, loss: LossChoice) -> bool:
    if loss.wanted.are_classes or model.targets.are_classes:
        return True
    if loss.wanted not in (Targets.EITHER, Targets.UNKNOWN):
        return False
    if target.labels:
        return True
    if model.targets is Targets.NUMBERS:
        return False
    counts_up = distinct[0] in (0, 1) and np.all(np.diff(distinct) == 1)
    if (counts_up or target.maybe_codes) and 3 <= len(distinct) <= MOST_CODES:
        values = listing(map(as_label, distinct.tolist()))
        raise UserError(
            f"'{target.name}' holds {values}: amounts or class codes? Add {loss.ask_for_kind}."
        )
    return len(distinct) == 2


def _regression(target: Column, distinct: Array, model: Model, choice: LossChoice) -> Pairing:
    name = f"'{target.name}'"
    if target.labels and len(distinct) > 2:
        raise UserError(
            f"loss={choice.name} needs numbers, but {name} holds text. Use loss=cross_entropy."
        )
    if target.positive is not None:
        raise UserError("dataset.positive needs classes, but this is a regression. Remove it.")
    loss = loss_for(model, choice, None)
    if loss.targets is Targets.COUNTS and distinct[0] < 0:
        raise UserError(
            f"loss={loss.name} needs {loss.targets.value}, but {name} holds {distinct[0]:g}. "
            "Use loss=mse."
        )
    notes = [f"{name}: {text} counts as {i}." for i, text in enumerate(target.labels or ())]
    if loss.name != choice.name:
        notes.insert(0, f"{name} holds numbers: regression with {loss}.")
    return Pairing(model.for_target(None), loss, None, target.values, notes)


def _classification(target: Column, distinct: Array, model: Model, choice: LossChoice) -> Pairing:
    name, count = f"'{target.name}'", len(distinct)
    if count > 2 and not target.labels and np.any(distinct % 1):
        asker = f"loss={choice.name}" if choice.wanted.are_classes else f"model={model.name}"
        raise UserError(
            f"{asker} needs classes, but the target {name} is continuous. "
            "Use model=linear loss=mse, or a dataset with classes."
        )
    if choice.wanted in (Targets.TWO_CLASSES, Targets.SIGNS) and count > 2:
        raise UserError(
            f"loss={choice.name} needs two classes, but {name} has {count:,} values. "
            "Use loss=cross_entropy for classes, or model=linear loss=mse for numbers."
        )
    if choice.wanted is Targets.COUNTS:
        raise UserError(f"loss={choice.name} is not for classes. Use model=linear, or loss=bce.")
    limits.CLASSES.check(count, "Choose another dataset.target.")

    labels: Sequence[Label] | None = (False, True) if target.boolean else target.labels
    y = np.searchsorted(distinct, target.values).astype(float)
    if target.positive == distinct[0]:  # the positive class comes last
        distinct, y = distinct[::-1], 1 - y
    classes = [labels[int(v)] if labels else as_label(v) for v in distinct.tolist()]

    loss, notes = loss_for(model, choice, count), []
    if loss.name != choice.name and count == 2:
        notes = [f"{name} has two values: classification with {loss}; {classes[1]} is positive."]
    elif loss.name != choice.name:
        notes = [f"{name} has {count} classes: softmax with {loss}."]
    return Pairing(model.for_target(count), loss, classes, y, notes)
