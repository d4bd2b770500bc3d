"""One run's optimizer and scheduler in the plain loop: built in, or the user's own objects."""

import copy
import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR, ReduceLROnPlateau

from runner import usercode
from runner.parts import hidden_state
from runner.parts.optimizers import Optimizer
from runner.training.recipe import Recipe
from runner.training.state import Weights


class BuiltIn(torch.optim.Optimizer):
    """A built-in update rule. Torch's schedulers can drive it."""

    def __init__(self, rule: Optimizer, groups: list[dict[str, Any]]) -> None:
        # Optimizer.__init__ would import torch's compiler, which takes over a second.
        self.rule, self.param_groups, self.state = rule, groups, defaultdict(dict)
        self.defaults = {key: groups[0][key] for key in rule.per_run}

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """As in torch, a parameter without a gradient is skipped."""
        for group in self.param_groups:
            parameters = [p for p in group["params"] if p.grad is not None]
            states = [self.state[p] for p in parameters]
            for p, state in zip(parameters, states, strict=True):
                if not state:
                    state |= {slot: torch.zeros_like(p) for slot in self.rule.slots} | {"count": 0}
            slots = {slot: [state[slot] for state in states] for slot in self.rule.slots}
            settings: dict[str, Any] = {key: float(group[key]) for key in self.rule.per_run}
            replace(self.rule, **settings).step(parameters, slots, [s["count"] for s in states])
            for state in states:
                state["count"] += 1


class Optimizers:
    """There are several where the user's function returns several."""

    def __init__(
        self, recipe: Recipe, module: nn.Module, settings: dict[str, float], sign: int
    ) -> None:
        """`sign` is -1 where a higher score is better."""
        self.recipe, self.parameters = recipe, dict(module.named_parameters())
        self.lr, optimizer = settings["lr"], recipe.optimizer
        groups = _groups(recipe, self.parameters, settings)
        own = optimizer.build(module, groups, self.lr)
        self.built_in = None if own else BuiltIn(optimizer, groups)
        self.all: list[Any] = own or [self.built_in]
        self.given_rate = self._groups()[-1]["lr"]
        self.schedulers = [s for each in self.all if (s := recipe.schedule.build(each, sign))]
        self.rates = [group["lr"] for group in self._groups()]
        self.wants_closure = [_needs_closure(each) for each in self.all]

    def step(self, closure: Callable[[], Tensor], count: int) -> None:
        """Take step number `count`, counted from 1."""
        schedule, warmup = self.recipe.schedule, self._warmup
        if count <= warmup or (schedule.varies and not self.schedulers):
            factor = self.recipe.rate_factor(count - 1)
            for group, rate in zip(self._groups(), self.rates, strict=True):
                group["lr"] = rate * factor
        if not any(self.wants_closure):
            closure()
        for k, optimizer in enumerate(self.all):
            self.wants_closure[k] = _stepped(optimizer, closure, self.wants_closure[k])
        for scheduler in self.schedulers if count > warmup else ():
            if (
                not isinstance(scheduler, ReduceLROnPlateau)
                and count % self._period(scheduler) == 0
            ):
                scheduler.step()

    def see(self, score: float, step: int) -> None:
        """The score that ranks the run, at a history row."""
        for scheduler in self.schedulers if step > self._warmup else ():
            if isinstance(scheduler, ReduceLROnPlateau):
                scheduler.step(score)

    def scheduled_rate(self, step: int) -> float | None:
        """What torch's scheduler has made of `optimizer.lr`, if there is one."""
        if not (self.schedulers and self.given_rate):
            return None
        if step < self._warmup:
            return float(self.lr * self.rates[-1] / self.given_rate * self.recipe.rate_factor(step))
        return float(self.lr * self._groups()[-1]["lr"] / self.given_rate)

    def set_mode(self, training: bool) -> None:
        """An optimizer with modes, as a schedule-free one has, moves the weights as they change."""
        for optimizer in self.all:
            if hasattr(optimizer, "train") and hasattr(optimizer, "eval"):
                optimizer.train() if training else optimizer.eval()

    def saved(self) -> tuple[dict[str, Weights], dict[str, Any] | None]:
        """The slots of a built-in rule, and the rest; or None for that if it cannot be stored."""
        slots: dict[str, Weights] = defaultdict(dict)
        rest: dict[str, Any] = {}
        objects = [*self.schedulers] if self.built_in else [*self.all, *self.schedulers]
        if self.built_in:
            for name, p in self.parameters.items():
                for slot, value in self.built_in.state.get(p, {}).items():
                    slots[slot][name] = value if slot == "count" else value.to("cpu", copy=True)
            rest["groups"] = [{k: v for k, v in g.items() if k != "params"} for g in self._groups()]
        if not all(hasattr(each, "state_dict") for each in objects):
            return dict(slots), None
        rest["state_dicts"] = [each.state_dict() for each in objects]
        return dict(slots), copy.deepcopy(rest) if hidden_state.is_storable(rest) else None

    def load(self, slots: dict[str, Weights], rest: dict[str, Any] | None, step: int) -> None:
        """The inverse of `saved`. A stack saves only slots, as it never skips a parameter."""
        rest = copy.deepcopy(rest) or {}
        objects = [*self.schedulers] if self.built_in else [*self.all, *self.schedulers]
        for each, stored in zip(objects, rest.get("state_dicts", ()), strict=False):
            each.load_state_dict(stored)
        for group, stored in zip(self._groups(), rest.get("groups", ()), strict=False):
            group |= stored
        for slot, by_name in slots.items() if self.built_in else ():
            for name, value in by_name.items():
                p = self.parameters[name]
                state = self.all[0].state[p]
                state.setdefault("count", step)
                state[slot] = value if slot == "count" else value.to(p, copy=True)

    def hidden_state(self) -> dict[str, str]:
        found = {} if self.built_in else hidden_state.of(self.all)
        return {f".optimizer{path}": value for path, value in found.items()}

    @property
    def _warmup(self) -> int:
        return self.recipe.schedule.warmup * self.recipe.per_unit

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.all for group in optimizer.param_groups]

    def _period(self, scheduler: Any) -> int:
        """The steps between a scheduler's own. Unless the user says, torch's docs decide."""
        usual = 1 if isinstance(scheduler, OneCycleLR | CyclicLR) else self.recipe.per_unit
        periods = {"step": 1, "epoch": self.recipe.per_epoch, None: usual}
        return periods[getattr(self.recipe.schedule, "interval", None)] or 1


def _groups(
    recipe: Recipe, parameters: Mapping[str, Tensor], settings: dict[str, float]
) -> list[dict[str, Any]]:
    """Those of `optimizer.groups` in their order, and last the other parameters."""
    groups: dict[tuple[int, str], dict[str, Any]] = {}
    for name, parameter in parameters.items():
        own = recipe.settings_for(name, settings)
        key = recipe.optimizer.group_of(name), repr(own)
        groups.setdefault(key, {"params": [], **own})["params"].append(parameter)
    return [groups[key] for key in sorted(groups)]


def _needs_closure(optimizer: Any) -> bool | None:
    """None where its `step` may go without one, until the first step has shown whether it does."""
    closure = usercode.parameters(optimizer.step).get("closure")
    return False if closure is None else closure.default is inspect.Parameter.empty or None


def _stepped(optimizer: Any, closure: Callable[[], Tensor], wants_closure: bool | None) -> bool:
    """As people call it: with a closure only if it cannot do without, like L-BFGS or SAM."""
    if not wants_closure:
        try:
            optimizer.step()
        except Exception:
            if wants_closure is False:
                raise
        else:
            return False
    optimizer.step(closure)
    return True
