"""The step: a gradient and an update, for every run of a stack at once."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from runner import usercode
from runner.parts.optimizers import Optimizer, Tensors
from runner.sources.datasets import Batches
from runner.stacking.problem import StackedProblem
from runner.tables.table import Array
from runner.training.modules import values_of
from runner.training.problem import Columns
from runner.training.recipe import Recipe
from runner.training.state import State, Weights
from runner.training.stepper import Stepper

SNAPSHOT_VALUES = 2**23  # of parameters, that one chunk may set aside to be measured
_CLIP_GUARD = 1e-6  # against dividing by 0, as in torch's clip_grad_norm_


class Snapshots(NamedTuple):
    """The runs at T history rows."""

    steps: np.ndarray
    theta: Tensor  # (T, K, P)
    gradient_norms: list[Tensor]  # each (K,), if the problem logs them


class _Block(NamedTuple):
    """Some runs' rows of a stack's tensors."""

    theta: Tensor
    learned: Tensor
    slots: Tensors
    each: Tensors


class StackedStepper(Stepper):
    problem: StackedProblem

    def __init__(self, problem: StackedProblem, recipe: Recipe, states: list[State]) -> None:
        super().__init__(problem.for_stack(states[0].seed), recipe, states)
        weights, self.draws = [state.weights for state in states], states[0].draws
        if not (self.step and (self.draws or not problem.draws)):
            seeds = list(dict.fromkeys(state.seed for state in states))
            started = dict(zip(seeds, problem.objective.start(seeds), strict=True))
            values = {seed: values_of(model.module) for seed, (model, _) in started.items()}
            weights = weights if self.step else [values[state.seed] for state in states]
            self.draws = started[seeds[0]][1] if problem.draws else None
        self.theta = self.problem.packed(weights)
        self.slots = {
            slot: problem.packed([s.slots.get(slot, {}) for s in states], problem.size.parameters)
            for slot in recipe.optimizer.slots
        }
        self.optimizer, self.each = coefficients(problem, recipe, states, self.theta)
        self.rate = self.each["lr"].clone()
        places = np.array_split(range(len(states)), problem.block_count(recipe, len(states)))
        self.blocks = [self._block(slice(runs[0], runs[-1] + 1)) for runs in places]
        self.batches = self.problem.batches(recipe, states)
        self.norms = torch.full((len(states),), torch.nan)

    def take(self, stop: int) -> Snapshots:
        """The hot loop. It only updates the parameters, and copies them at each history row."""
        recipe, counts = self.recipe, np.arange(self.step + 1, stop + 1)
        ends_row, logs_norm = recipe.ends_row(counts), self.problem.logs_gradient_norm
        scheduled, thetas, norms = not recipe.schedule.is_constant, [], []
        for count, is_row in zip(counts.tolist(), ends_row.tolist(), strict=True):
            if scheduled:
                torch.mul(self.rate, recipe.rate_factor(count - 1), out=self.each["lr"])
            self._step(count, wants_norm=logs_norm and (is_row or count == 1))
            if is_row:
                thetas.append(self.theta.clone())
                norms.append(self.norms)
        return Snapshots(counts[ends_row], torch.stack(thetas) if thetas else self.theta[:0], norms)

    def _step(self, count: int, wants_norm: bool) -> None:
        gradients = self.problem.gradients([b.theta for b in self.blocks], next(self.batches))
        norms = []
        for block, gradient in zip(self.blocks, gradients, strict=True):
            if wants_norm:
                norms.append(gradient.norm(dim=1))
            clip(self.optimizer, gradient, block.each)
            self.optimizer.update(block.learned, gradient, block.slots, block.each, count)
        if wants_norm:
            self.norms = torch.cat(norms)

    def advance(self, stop: int) -> Columns | None:
        problem, recipe = self.problem, self.recipe
        rows = max(1, SNAPSHOT_VALUES // self.theta.numel())
        seconds = problem.step_seconds(recipe, len(self.states))
        stop = min(stop, self.chunk_end(seconds, rows * recipe.per_row))
        # Inference mode makes each call to torch cheaper.
        with (
            usercode.drawing_from(self.draws) if self.draws else nullcontext(),
            nullcontext() if problem.needs_autograd else torch.inference_mode(),
        ):
            snapshots = self.take(stop)
            self.step, self.draws = stop, self.draws and usercode.draws()
        return self._measured(snapshots) if len(snapshots.steps) else None

    def measure(self) -> Columns:
        return self._measured(
            Snapshots(np.array([self.step]), self.theta[None].clone(), [self.norms])
        )

    def gradient_norms(self) -> Array:
        return self.norms.double().cpu().numpy()

    def weights_at(self, rows: Sequence[int], runs: Sequence[int]) -> list[Weights]:
        return self.problem.unpacked(self.measured[list(rows), list(runs)])

    def save(self) -> None:
        self.problem.verify(self.theta)
        slots = {name: self.problem.unpacked(slot) for name, slot in self.slots.items()}
        last = self.batches.digest() if isinstance(self.batches, Batches) else None
        weights = self.problem.unpacked(self.theta)
        for k, state in enumerate(self.states):
            at_row = state.kept_step == self.step and state.kept
            state.weights = state.kept if at_row else weights[k]
            state.slots = {name: by_run[k] for name, by_run in slots.items()}
            state.step, state.draws, state.last_batch = self.step, self.draws, last

    def without_stopped(self) -> "StackedStepper":
        self.save()
        running = [state for state in self.states if not state.stop]
        return type(self)(self.problem, self.recipe, running)

    def _block(self, runs: slice) -> _Block:
        slots, each = ({k: v[runs] for k, v in d.items()} for d in (self.slots, self.each))
        theta = self.theta[runs]
        return _Block(theta, theta[:, : self.problem.size.parameters], slots, each)

    def _measured(self, snapshots: Snapshots) -> Columns:
        """All the rows of a chunk in bulk."""
        problem, recipe, self.measured = self.problem, self.recipe, snapshots.theta
        problem.verify(self.theta)
        scores = {
            split: problem.scores(recipe, snapshots.theta.flatten(0, 1), source)
            for split, source in problem.measured(recipe).items()
        }
        rows = self.columns(snapshots.steps, scores)
        if problem.logs_gradient_norm:
            rows["gradient_norm"] = torch.stack(snapshots.gradient_norms).double().cpu().numpy()
        return problem.completed_rows(rows, recipe, self.states, snapshots.theta)


def clip(optimizer: Optimizer, gradient: Tensor, each: Tensors) -> None:
    """Shorten each run's gradient, in place, to its `optimizer.clip`."""
    if optimizer.clip:
        norm = gradient.norm(dim=1, keepdim=True)
        gradient.mul_((each["clip"] / (norm + _CLIP_GUARD)).clamp_(max=1))


def coefficients(
    problem: StackedProblem, recipe: Recipe, states: Sequence[State], like: Tensor
) -> tuple[Optimizer, Tensors]:
    """What the update needs of the runs' settings: each (K, 1), or (K, P) where groups differ.

    The optimizer's own values become 1 or 0, by whether any run has that term, such as momentum.
    """
    settings = {key: setting(problem, recipe, states, key) for key in recipe.optimizer.per_run}
    terms: dict[str, Any] = {
        key: float(values.nan_to_num(posinf=0).any()) for key, values in settings.items()
    }
    exact = recipe.optimizer.coefficients(settings)
    return replace(recipe.optimizer, **terms), {k: v.to(like, copy=True) for k, v in exact.items()}


def setting(problem: StackedProblem, recipe: Recipe, states: Sequence[State], key: str) -> Tensor:
    """(K, 1), or (K, trainable) if it differs by parameter. In float64."""
    values = torch.tensor([[state.settings[key]] for state in states], dtype=torch.float64)
    if not (recipe.optimizer.groups or recipe.spares_bias) or key not in ("lr", "weight_decay"):
        return values
    wide = values.repeat(1, problem.row_size)
    for name, view in problem.views(wide).items():
        own = [recipe.settings_for(name, state.settings)[key] for state in states]
        view.movedim(0, -1).copy_(wide.new_tensor(own))
    return values if (wide == values).all() else wide[:, : problem.size.parameters]
