"""One run in a plain torch loop: a real module, autograd, and an optimizer that stays alive.

This is how users' code runs wherever a stack would not give its own numbers.
"""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from runner import usercode
from runner.errors import UserError
from runner.parts import hidden_state
from runner.parts.optimizers import Optimizer
from runner.training.problem import Batch, Problem
from runner.training.recipe import Recipe
from runner.training.state import State
from runner.training.steps import Steps, coefficients, slots_like, with_largest_settings


class PlainSteps(Steps):
    def __init__(self, problem: Problem, recipe: Recipe, state: State) -> None:
        """A run whose objects hold more than can be stored takes its steps again, to get there."""
        device = state.theta.device
        origin = state if state.restorable else State.from_plain(state.memory["replay_from"])
        self.origin = origin.to_plain()
        super().__init__(problem, recipe, origin.to(device))
        self.network, self.clip = problem.network, float(state.settings["clip"])
        with usercode.seeded(int(state.seed)):
            self.module = self.network.new_module()
            self.network.write(origin.theta[0].to(device), self.module)
            kind = _TorchRule if recipe.optimizer.code else _BuiltInRule
            self.rule = kind(recipe.optimizer, self.module, self.state)
        self.held = self._hidden_state()
        if not state.restorable:
            self._replay(state)
        self.state = state

    def step(self, batch: Batch, count: int, wants_norm: bool) -> Tensor | None:
        norm = None

        def closure() -> Tensor:
            nonlocal norm
            self.module.zero_grad()
            with torch.enable_grad():
                z = self.network.call(self.module, batch.x)
                loss = self.problem.loss.total(z[None], batch.y)[0] * batch.scale
                loss.backward()
            if wants_norm:
                slopes = [p.grad.to_dense() for p in self.module.parameters() if p.grad is not None]
                norm = nn.utils.get_total_norm(slopes)[None]
            if self.clip < torch.inf:
                nn.utils.clip_grad_norm_(self.module.parameters(), self.clip)
            return loss.detach()

        self.rule.step(closure)
        return norm

    def scale_rate(self, factor: float) -> None:
        self.rule.scale_rate(factor)

    def parameters(self) -> Tensor:
        return self.network.read(self.module)[None]

    def save(self) -> None:
        state, memory = self.state, self.rule.memory()
        state.theta, state.slots = self.parameters(), self.rule.slots
        changed = hidden_state.changes(self.held, self._hidden_state())
        unstored = set(changed) - self.network.views(state.theta[0]).keys()
        replays = unstored or memory is None or not state.restorable
        state.memory = {"replay_from": self.origin} if replays else memory or {}

    def _hidden_state(self) -> dict[str, str]:
        return hidden_state.of(self.module) | self.rule.hidden_state()

    def _replay(self, goal: State) -> None:
        while self.state.step < goal.step:
            self.take(min(goal.step, self.state.step + self.batches.per_epoch))
        if (self.parameters() - goal.theta).norm() > 1e-3 * goal.theta.norm():
            code = self.recipe.optimizer.code or self.network.code
            raise UserError(
                f"{code} keeps state that cannot be stored, and taking its steps again does not "
                "lead to the stored weights. Start a new run."
            )


class _BuiltInRule:
    """A built-in update, parameter by parameter. As in torch, one with no gradient is skipped."""

    def __init__(self, optimizer: Optimizer, module: nn.Module, state: State) -> None:
        self.optimizer, self.module = with_largest_settings(optimizer, state), module
        learned = [p for p in module.parameters() if p.requires_grad]
        sizes = [p.numel() for p in learned]
        self.slots = slots_like(learned[0].new_empty(1, sum(sizes)), optimizer, state)
        pieces = {name: slot[0].split(sizes) for name, slot in self.slots.items()}
        self.slots_of = {
            p: {name: pieces[name][i].view(p.shape) for name in pieces}
            for i, p in enumerate(learned)
        }
        counts = state.memory.get("counts", [state.step] * len(learned))
        self.counts, self.stored = dict(zip(learned, counts, strict=True)), len(learned)
        self.each = {
            name: v[0, 0] for name, v in coefficients(optimizer, state, learned[0]).items()
        }
        self.rate = self.each["lr"]

    def step(self, closure: Callable[[], Tensor]) -> None:
        closure()
        with torch.no_grad():
            for p in self.module.parameters():
                if p.grad is None:
                    continue
                if p not in self.counts:  # it was frozen until now
                    self.counts[p] = 0
                    self.slots_of[p] = {name: torch.zeros_like(p) for name in self.slots}
                self.counts[p] += 1
                gradient = p.grad.to_dense()
                self.optimizer.update(p, gradient, self.slots_of[p], self.each, self.counts[p])

    def scale_rate(self, factor: float) -> None:
        self.each["lr"] = self.rate * factor

    def memory(self) -> dict[str, Any] | None:
        return {"counts": list(self.counts.values())} if len(self.counts) == self.stored else None

    def hidden_state(self) -> dict[str, str]:
        return {".frozen": repr([p.requires_grad for p in self.module.parameters()])}


class _TorchRule:
    """The user's `torch.optim` class."""

    def __init__(self, optimizer: Any, module: nn.Module, state: State) -> None:
        self.rate = float(state.settings["lr"])
        self.slots: dict[str, Tensor] = {}
        frozen_last = sorted(module.parameters(), key=lambda p: not p.requires_grad)
        self.inner: torch.optim.Optimizer = optimizer.build(frozen_last, self.rate)
        self.rates = [group["lr"] for group in self.inner.param_groups]
        if "optimizer" in state.memory:
            stored, fresh = copy.deepcopy(state.memory["optimizer"]), self.inner.state_dict()
            for group, own in zip(stored["param_groups"], fresh["param_groups"], strict=True):
                group["params"] = own["params"]
            self.inner.load_state_dict(stored)
        closure = usercode.parameters(self.inner.step).get("closure")
        self.needs_closure = closure is not None and closure.default is inspect.Parameter.empty
        self.may_want_closure = closure is not None
        self.wants_closure = False

    def step(self, closure: Callable[[], Any]) -> None:
        """As people call it: with a closure only if it cannot do without, like L-BFGS or SAM."""
        if not self.needs_closure:
            closure()
        if not (self.needs_closure or self.wants_closure):
            try:
                self.inner.step()
            except Exception:
                if not self.may_want_closure:
                    raise
                self.wants_closure = True
            self.may_want_closure = False
        if self.needs_closure or self.wants_closure:
            self.inner.step(closure)

    def scale_rate(self, factor: float) -> None:
        for group, rate in zip(self.inner.param_groups, self.rates, strict=True):
            group["lr"] = rate * factor

    def memory(self) -> dict[str, Any] | None:
        if not hasattr(self.inner, "state_dict"):  # it wraps an optimizer without being one
            return None
        stored = self.inner.state_dict()
        return {"optimizer": copy.deepcopy(stored)} if _is_storable(stored) else None

    def hidden_state(self) -> dict[str, str]:
        return {f".optimizer{path}": value for path, value in hidden_state.of(self.inner).items()}


def _is_storable(value: object) -> bool:
    """Whether `torch.load` reads it back without running code."""
    if isinstance(value, Mapping):
        return type(value) is dict and all(map(_is_storable, (*value, *value.values())))
    if type(value) in (list, tuple):
        return all(map(_is_storable, value))  # type: ignore[call-overload]
    return isinstance(value, Tensor) or type(value) in (bool, int, float, str, type(None))
