"""`loss=custom`: the user's function or class of (output, target)."""

from __future__ import annotations

from dataclasses import dataclass

from runner.parts.loss import LOSSES, Loss, LossChoice, Targets
from runner.parts.part import Own


@LOSSES.add("custom")
@dataclass(frozen=True, kw_only=True)
class OwnLoss(Own, LossChoice):
    classify: bool | None = None

    @property
    def wanted(self) -> Targets:
        if self.classify is None:
            return Targets.EITHER
        return Targets.CLASSES if self.classify else Targets.NUMBERS

    @property
    def ask_for_kind(self) -> str:
        return "loss.classify=false for amounts or loss.classify=true for classes"

    def for_target(self, classes: int | None) -> Loss:
        from runner.parts.function_loss import FunctionLoss  # imports torch

        return FunctionLoss.of(self, self.reduction, classes)
