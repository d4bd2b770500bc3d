"""The user's own loss: a function of (output, target), or an objective of (model, batch)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from runner.parts.loss import LOSSES, Loss, LossChoice, Targets
from runner.parts.part import Own

if TYPE_CHECKING:
    from runner.parts.function_loss import FunctionLoss

Outputs = Literal["amounts", "logits", "log_probabilities", "probabilities"]


@LOSSES.add("custom")
@dataclass(frozen=True, kw_only=True)
class OwnLoss(Own, LossChoice):
    reduction: Literal["mean", "sum", "batchmean"] = "mean"  # type: ignore[assignment]
    outputs: Outputs | None = None
    classify: bool | None = None
    per_class: bool = False

    @property
    def wanted(self) -> Targets:
        return self.built.declared

    @property
    def ask_for_kind(self) -> str:
        return "loss.outputs=amounts for amounts or loss.outputs=logits for classes"

    def for_target(self, classes: int | None) -> Loss:
        return self.built.for_target(classes)

    @cached_property
    def built(self) -> FunctionLoss:
        from runner.parts.function_loss import FunctionLoss  # imports torch

        by_classify: dict[bool | None, Outputs] = {True: "logits", False: "amounts"}
        guessed = by_classify.get(self.classify)
        return FunctionLoss.of(self, self.reduction, self.outputs, guessed, self.per_class)


@LOSSES.add("objective")
@dataclass(frozen=True, kw_only=True)
class OwnObjective(Own, LossChoice):
    reduction: Literal["mean"] = "mean"

    takes_model = True

    @property
    def wanted(self) -> Targets:
        return Targets.UNKNOWN

    def for_target(self, classes: int | None) -> Loss:
        from runner.parts.function_loss import ObjectiveLoss  # imports torch

        return ObjectiveLoss.of(self)
