"""What is known of a problem beyond its curves. Only a linear model has much to tell."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from runner.linear.landscape import Landscape, Spectra
from runner.linear.optimum import Solution
from runner.linear.problem import LinearProblem
from runner.parts.optimizers import Optimizer
from runner.tables.table import Array
from runner.training.recipe import Recipe
from runner.training.state import Weights

# How near their limit separable classes stop, as a share of a constant guess's loss. Where only
# some rows separate, the rest must still be fitted well.
_WHOLLY_SEPARATED, _PARTLY_SEPARATED = 0.01, 1e-4
_NEAR = 0.01  # of the largest contribution to the outputs, that a weight's error may move them by


@dataclass(frozen=True)
class Bound:
    """What the curvature says about the rate."""

    rate: float | None = None
    binding: bool = False  # whether a higher rate is never wanted
    ends_at_optimum: bool = False  # at any good rate, so that validation rows cannot choose one


@dataclass
class Facts:
    """Of any model: at most, how well its inputs are scaled."""

    landscape: Landscape | None = None

    @property
    def spectra(self) -> Spectra | None:
        return self.landscape.spectra if self.landscape else None

    def solution(self, recipe: Recipe) -> Solution:
        return Solution()

    def bound(self, recipe: Recipe) -> Bound:
        return Bound()

    def decided(self, recipe: Recipe) -> Optimizer:
        """With a number for `momentum=auto`."""
        return recipe.optimizer.decided(None, flattens=False)

    def floor_and_goal(self, recipe: Recipe) -> tuple[float, float]:
        """The least penalised loss, and a loss at which separable classes may stop."""
        return math.nan, math.nan

    def optimum_score(self, recipe: Recipe) -> float | None:
        """The score that ranks runs, for the optimum's weights on the validation rows."""
        return None

    def is_near_optimum(self, recipe: Recipe, weights: Weights) -> bool:
        return True

    def parameters(
        self, recipe: Recipe, weights: Weights, shown: Callable[[float], float]
    ) -> dict[str, Any]:
        """The fields of a `Result` that hold weights. `shown` rounds a number."""
        return {}

    def in_own_units(self, weights: Weights) -> Weights | None:
        """With the scaling folded in, if the model can take it in."""
        return None


@dataclass
class LinearFacts(Facts):
    landscape: Landscape
    problem: LinearProblem = None  # type: ignore[assignment]

    def solution(self, recipe: Recipe) -> Solution:
        return self.landscape.solution(recipe.optimizer.penalty)

    def bound(self, recipe: Recipe) -> Bound:
        to_optimum = bool(recipe.tolerance and not recipe.patience)
        steepest = self._steepest(recipe)
        if steepest is None:
            return Bound(ends_at_optimum=to_optimum)
        exact = self.problem.loss.quadratic and recipe.schedule.is_constant
        binding = exact or self.solution(recipe).separable
        return Bound(recipe.optimizer.stable_rate(steepest), binding, to_optimum)

    def decided(self, recipe: Recipe) -> Optimizer:
        optimizer, loss, steepest = recipe.optimizer, self.problem.loss, self._steepest(recipe)
        condition = None
        if steepest is not None and math.isnan(optimizer.settings.get("momentum", 0)):
            solution, decay = self.solution(recipe), optimizer.penalty or 0
            flattest = solution.curvature if solution.curvature > 0 else decay  # a bound, unsolved
            if solution.separable:
                condition = math.inf
            elif flattest:
                condition = max(1, (steepest + decay) / flattest)
        return optimizer.decided(condition, loss.max_curvature is not None and not loss.quadratic)

    def floor_and_goal(self, recipe: Recipe) -> tuple[float, float]:
        solution = self.solution(recipe)
        floor = float(solution.objective * self.problem.unit)  # a stored state holds no NumPy
        if not solution.separable:
            return floor, math.nan
        share = _PARTLY_SEPARATED if floor else _WHOLLY_SEPARATED
        return floor, floor + share * self.problem.loss_scale

    def optimum_score(self, recipe: Recipe) -> float | None:
        problem, best = self.problem, self.solution(recipe).theta
        if best is None or "val" not in problem.sources:
            return None
        theta = torch.from_numpy(best).reshape(1, -1).to(problem.train.x)
        metrics = [metric for metric in problem.metrics if metric.name == problem.rank_by]
        return float(problem.measure(theta, problem.sources["val"], metrics)[problem.rank_by][0])

    def is_near_optimum(self, recipe: Recipe, weights: Weights) -> bool:
        problem, solution = self.problem, self.solution(recipe)
        if solution.theta is None or not solution.unique:
            return True
        found, best = problem.own_weights_of(weights), problem.own_weights(solution.theta.ravel())
        outputs_are_targets = problem.loss.power is not None  # or else logits or logarithms
        spread = problem.train.truth.std() if outputs_are_targets else 1
        return weights_are_near(found, best, self._input_sizes, spread)

    def parameters(
        self, recipe: Recipe, weights: Weights, shown: Callable[[float], float]
    ) -> dict[str, Any]:
        """Beside the best and the true ones, where those are known."""
        problem, solution = self.problem, self.solution(recipe)
        truth = self.landscape.data.source.truth

        def by_input(own: Array) -> dict[str, Any]:
            columns = [list(map(shown, column)) for column in own.T.tolist()]
            *values, bias = (column if len(column) > 1 else column[0] for column in columns)
            return {"weights": dict(zip(problem.schema.inputs, values, strict=True)), "bias": bias}

        found = by_input(problem.own_weights_of(weights))
        if solution.theta is not None:
            best = by_input(problem.own_weights(solution.theta.ravel()))
            found["optimum"] = {"train_loss": solution.loss * problem.unit, **best}
        if truth and problem.meaning.scaling.link == "identity":
            found["truth"] = by_input(np.append(*truth)[None].astype(float))
        return found

    def in_own_units(self, weights: Weights) -> Weights:
        own = torch.from_numpy(self.problem.own_weights_of(weights))
        return {"weight": own[:, :-1].clone(), "bias": own[:, -1].clone()}

    @cached_property
    def _input_sizes(self) -> Array:
        """The root mean square of each input in the data's own units, then 1 for the bias."""
        columns = (np.asarray(column, float) for column in self.landscape.data.x["train"])
        return np.array([*(math.sqrt(x @ x / len(x)) for x in columns), 1])

    def _steepest(self, recipe: Recipe) -> float | None:
        curvature = self.problem.loss.max_curvature
        spectra = self.spectra if curvature and recipe.full_batch else None
        return curvature * spectra.trained.most if curvature and spectra else None


def weights_are_near(weights: Array, best: Array, input_sizes: Array, spread: float) -> bool:
    """Each weight counts by how far it moves the outputs, whose usual size is `spread`.

    A small gap does not show this: along a flat direction, weights far apart have the same loss.
    """
    if len(weights) > 1:  # a softmax ignores a shift common to all classes, and `best` has none
        weights = weights - weights.mean(0)
    largest = max((abs(best) * input_sizes).max(), spread)
    return bool((abs(weights - best) * input_sizes).max() <= _NEAR * largest)
