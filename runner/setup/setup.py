"""What the runs of one dataset, model and loss share."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from runner import steppers
from runner.analysis.scene import Scene, frame_steps
from runner.config.schema import Config
from runner.data.encoding import Schema
from runner.data.scaling import Scaling
from runner.linear.facts import Facts
from runner.linear.penalty import Penalty
from runner.parts.loss import Loss
from runner.parts.models import Model
from runner.setup.first_batch import FirstBatch
from runner.stacking import check
from runner.stacking.problem import StackedProblem
from runner.training.objective import prepared
from runner.training.problem import Problem
from runner.training.recipe import Recipe
from runner.training.state import State


@dataclass(frozen=True, kw_only=True)
class Setup:
    problem: Problem
    first_batch: FirstBatch | None  # where the user's code has been seen on one
    # For the stored model:
    model: Model  # this and the loss have `auto` decided
    loss: Loss
    schema: Schema
    scaling: Scaling
    as_given: bool  # whether the module gets the data untouched
    scene: tuple[Scene, Tensor] | None = None  # with the inputs at which it needs outputs
    # For the result:
    notes: list[str]
    dropped: int = 0
    incomplete: int = 0
    rows_checksum: int
    roles: np.ndarray | None  # each row's split
    constant_scores: dict[str, float] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)
    chosen: Penalty | None = None  # by `weight_decay=auto`
    spares_bias: bool = False

    def recipe(self, config: Config) -> Recipe:
        """With `weight_decay=auto` and `momentum=auto` decided."""
        recipe = Recipe.of(config, self.problem.train, self.problem.least_rows)
        optimizer = config.optimizer
        if self.chosen:
            summed = recipe.batching.size if self.loss.reduction == "sum" else 1
            optimizer = optimizer.with_penalty(self.chosen.decay * summed)
        frames = frame_steps(recipe) if config.plot.animate and self.scene else frozenset()
        recipe = replace(recipe, optimizer=optimizer, frames=frames, spares_bias=self.spares_bias)
        if steppers.why_plain(self.problem, recipe):  # whose steps go parameter by parameter
            return replace(recipe, optimizer=Facts().decided(recipe))
        return replace(recipe, optimizer=self.facts.decided(recipe))

    @cached_property
    def sample(self) -> Tensor | None:
        """A few rows of inputs, if the user's module is known to take one tensor."""
        if not (self.first_batch and self.model.code and self.problem.objective.gives_outputs):
            return None
        x = self.first_batch.batch[0]
        dtype = self.problem.objective.factory.dtype
        return prepared(x[:2], torch.device("cpu"), dtype) if isinstance(x, Tensor) else None

    def first_state(self, recipe: Recipe, seed: int) -> State:
        floor, goal = self.facts.floor_and_goal(recipe)
        return State(seed, recipe.optimizer.settings, floor=floor, goal=goal)

    def stackable(self, recipe: Recipe, alone: bool = False) -> tuple[Problem, str | None]:
        """The problem for several runs at once, and why they take plain steps if they do."""
        problem, reason = self.problem, steppers.why_plain(self.problem, recipe)
        may_keep_features = problem.size.is_mostly_frozen and not recipe.precision
        if isinstance(problem, StackedProblem) or ((reason or alone) and not may_keep_features):
            return problem, reason
        if not steppers.stacking_pays(problem, recipe):
            large = f"a step of {self.model} is large enough to be quicker by itself"
            return problem, reason or large
        if recipe.batching not in self._vmapped:
            assert self.first_batch
            batch = self.first_batch.batch
            self._vmapped[recipe.batching] = check.vmapped_or_why_not(problem, recipe, batch)
        found = self._vmapped[recipe.batching]
        if isinstance(found, str):
            return problem, reason or found
        return (replace(problem, objective=found.objective) if reason else found), reason

    @cached_property
    def _vmapped(self) -> dict[object, Problem | str]:
        return {}
