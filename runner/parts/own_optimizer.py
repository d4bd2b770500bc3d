"""The user's own optimizer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from runner import usercode
from runner.errors import UserError
from runner.keys import Size
from runner.parts.optimizers import OPTIMIZERS, Optimizer, Slots, Tensors
from runner.parts.part import Own

if TYPE_CHECKING:
    from torch import Tensor, nn


@OPTIMIZERS.add("custom")
@dataclass(frozen=True, kw_only=True)
class OwnOptimizer(Own, Optimizer):
    """A `torch.optim` class, or a function that gives some. It has no rule for a stack."""

    # Its YAML file lists these so that they need no +. Null keeps the class's own default.
    momentum: Size | None = None
    nesterov: bool | None = None
    weight_decay: Size | None = None

    per_run = ("lr", "clip")
    slots = ()
    settles = False  # unknown, so not assumed

    def build(self, module: nn.Module, groups: list[dict[str, Any]], lr: float) -> list[Any]:
        names = list(usercode.parameters(self.located("optimizer")))
        takes_only_model = names[:1] == ["model"]
        if takes_only_model and self.groups:
            raise UserError(f"{self.target} makes its own groups. Remove optimizer.groups.")
        own = [{key: value for key, value in g.items() if key != "clip"} for g in groups]
        parameters = [] if takes_only_model else [own if self.groups else list(module.parameters())]
        ours = self._listed | ({"model": module} if "model" in names else {})
        try:
            built = self.call("optimizer", *parameters, lr=lr, **ours)
        except (TypeError, ValueError) as error:
            raise UserError(f"optimizer._target_={self.target}: {error}. Change that.") from error
        optimizers = list(built) if isinstance(built, list | tuple) else [built]
        if not optimizers or not all(hasattr(each, "param_groups") for each in optimizers):
            raise UserError(f"{self.target} must give a torch optimizer, or a list of them.")
        return optimizers

    def update(
        self, theta: Tensor, gradient: Tensor, slots: Tensors, each: Tensors, count: Tensor | int
    ) -> None:
        raise TypeError(f"{self.target} takes its own steps; see `build`.")

    def step(self, parameters: list[Tensor], slots: Slots, taken: list[int]) -> None:
        raise TypeError(f"{self.target} takes its own steps; see `build`.")

    @property
    def penalty(self) -> float | None:
        """Classes decay in different ways, so it is known only where there is no decay."""
        taken = usercode.parameters(self.located("optimizer"))
        default = taken["weight_decay"].default if "weight_decay" in taken else 0
        return None if self.groups or self._listed.get("weight_decay", default) else 0.0

    @property
    def _listed(self) -> dict[str, Any]:
        listed = {key: getattr(self, key) for key in ("momentum", "nesterov", "weight_decay")}
        return {key: value for key, value in listed.items() if value is not None}
