"""The step: a gradient and an update, for every run of a stack at once."""

from abc import ABC, abstractmethod
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from runner import limits, usercode
from runner.errors import UserError
from runner.parts.optimizers import Optimizer, Tensors
from runner.training.batches import Batches
from runner.training.problem import Batch, Problem
from runner.training.recipe import Recipe
from runner.training.state import State

_CLIP_GUARD = 1e-6  # against dividing by 0, as in torch's clip_grad_norm_


class Snapshot(NamedTuple):
    """The runs at a history row."""

    epoch: int
    theta: Tensor  # (K, P)
    gradient_norm: Tensor | None  # (K,), of the step that led here, before clipping


class Steps(ABC):
    """Moves `state` forward, in place. All of its runs are running."""

    def __init__(self, problem: Problem, recipe: Recipe, state: State) -> None:
        self.problem, self.recipe, self.state = problem, recipe, state
        self.batches = Batches(problem, recipe, state.seed.tolist())

    @abstractmethod
    def step(self, batch: Batch, count: int, wants_norm: bool) -> Tensor | None:
        """Take step number `count`, counted from 1. Returns the gradient's norm if it is wanted."""

    @abstractmethod
    def scale_rate(self, factor: float) -> None: ...

    @abstractmethod
    def parameters(self) -> Tensor:
        """A copy, (K, P)."""

    @abstractmethod
    def save(self) -> None:
        """Bring the state up to date."""

    def take(self, stop: int) -> list[Snapshot]:
        """The hot loop, up to step `stop`. It only updates the parameters and takes snapshots."""
        recipe, state, per_epoch = self.recipe, self.state, self.batches.per_epoch
        total, counts = recipe.total_steps(self.problem), range(state.step + 1, stop + 1)
        ends_rows = recipe.ends_row(self.problem, np.array(counts)).tolist()
        batches = self.batches.between(state.step, stop)
        scheduled, logs_norm = not recipe.schedule.is_constant, not self.problem.network.linear
        snapshots, factor = [], -1.0
        with usercode.drawing_from(state.draws) if state.draws else nullcontext():
            for count, batch, ends_row in zip(counts, batches, ends_rows, strict=True):
                if scheduled:
                    previous, factor = factor, recipe.schedule.factor(count - 1, total, per_epoch)
                    if factor != previous:
                        self.scale_rate(factor)
                norm = self.step(batch, count, ends_row and logs_norm)
                if ends_row:
                    snapshots.append(Snapshot(count // per_epoch, self.parameters(), norm))
            state.step, state.draws = stop, state.draws and usercode.draws()
        return snapshots

    def first_norm(self) -> Tensor | None:
        """Take the first step, for its gradient's norm."""
        with usercode.drawing_from(self.state.draws) if self.state.draws else nullcontext():
            return self.step(next(self.batches.between(0, 1)), 1, wants_norm=True)


class StackedSteps(Steps):
    def __init__(self, problem: Problem, recipe: Recipe, state: State) -> None:
        super().__init__(problem, recipe, state)
        self.network, self.loss = problem.network, problem.loss
        self.optimizer = with_largest_settings(recipe.optimizer, state)
        self.theta = state.theta = state.theta.contiguous()
        self.learned = self.theta[:, : self.network.trainable]
        self.slots = state.slots = slots_like(self.learned, self.optimizer, state)
        self.each = coefficients(self.optimizer, state, self.theta, problem.decayed)
        self.rate = self.each["lr"].clone()
        state.memory = {}

    def step(self, batch: Batch, count: int, wants_norm: bool) -> Tensor | None:
        gradient = self.network.gradient(self.theta, batch.x, batch.y, self.loss, batch.scale)
        norm = gradient.norm(dim=1) if wants_norm else None
        clip(self.optimizer, gradient, self.each)
        self.optimizer.update(self.learned, gradient, self.slots, self.each, count)
        return norm

    def take(self, stop: int) -> list[Snapshot]:
        needs_autograd = self.network.code or self.loss.needs_autograd
        # Inference mode makes each call to torch cheaper.
        with nullcontext() if needs_autograd else torch.inference_mode():
            return super().take(stop)

    def scale_rate(self, factor: float) -> None:
        torch.mul(self.rate, factor, out=self.each["lr"])

    def parameters(self) -> Tensor:
        return self.theta.clone()

    def save(self) -> None:
        """The state holds the very tensors that the steps change."""


def clip(optimizer: Optimizer, gradient: Tensor, each: Tensors) -> None:
    """Shorten each run's gradient, in place, to its `optimizer.clip`."""
    if optimizer.clip:
        norm = gradient.norm(dim=1, keepdim=True)
        gradient.mul_((each["clip"] / (norm + _CLIP_GUARD)).clamp_(max=1))


def check_recipe(problem: Problem, recipe: Recipe) -> None:
    """Refuse, before training, what the first step would fail on."""
    if recipe.batch_size(problem) < problem.habits.least_rows:
        raise UserError(
            f"{problem.network.code} cannot train on one row at a time, as batch norm cannot. "
            "Raise train.batch_size."
        )
    if not problem.network.linear:
        activations = recipe.batch_size(problem) * problem.network.width
        limits.ACTIVATIONS.check(activations, "Lower train.batch_size, or use a smaller model.")
    with usercode.seeded(0) if recipe.optimizer.code else nullcontext():
        recipe.optimizer.check(problem.network.new_module)
    recipe.rate_factor(problem, recipe.total_steps(problem))


def with_largest_settings(optimizer: Optimizer, state: State) -> Optimizer:
    """Its values then tell whether any run has a term, such as momentum or decay."""
    largest: dict[str, Any] = {key: float(values.max()) for key, values in state.settings.items()}
    largest["clip"] = largest["clip"] if state.settings["clip"].isfinite().any() else None
    return replace(optimizer, **largest)


def with_needed_terms(largest: Optimizer) -> Optimizer:
    """Its values are 0 or 1, so that it is equal for all the stacks that need the same terms."""
    terms: dict[str, Any] = {key: float(bool(getattr(largest, key))) for key in largest.per_run}
    return replace(largest, **terms)


def coefficients(
    optimizer: Optimizer, state: State, like: Tensor, decayed: Tensor | int = 1
) -> Tensors:
    """Each (K, 1) or (K, P), in the type and on the device of `like`."""
    exact = optimizer.coefficients(state.settings)
    each = {name: values.to(like, copy=True)[:, None] for name, values in exact.items()}
    return each | {"weight_decay": each["weight_decay"] * decayed}


def slots_like(learned: Tensor, optimizer: Optimizer, state: State) -> dict[str, Tensor]:
    """Copies of the state's slots, or zeros before the first step."""
    zero = torch.zeros(())
    return {
        n: learned.new_empty(learned.shape).copy_(state.slots.get(n, zero)) for n in optimizer.slots
    }
