"""What runs share, built from a config: the data, the problem and its landscape."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from runner.analysis import penalty, scores
from runner.analysis.landscape import Landscape
from runner.analysis.penalty import Penalty
from runner.analysis.scene import Scene, frame_epochs
from runner.config.schema import Config
from runner.data.load import Loader
from runner.data.prepared import Data
from runner.parts.optimizers import Optimizer
from runner.runs import same_data
from runner.store.plan import PlannedRun
from runner.tables.table import Array
from runner.training import inputs
from runner.training.building import build_problem, whitens
from runner.training.problem import Problem
from runner.training.recipe import Recipe
from runner.training.tuning import Bound


@dataclass(frozen=True)
class Setup:
    data: Data
    problem: Problem
    landscape: Landscape
    chosen: Penalty | None = None  # by `weight_decay=auto`

    @classmethod
    def of(cls, config: Config, data: Data, chosen: Penalty | None = None) -> "Setup":
        problem = build_problem(config, data)
        if chosen and chosen.decay and penalty.spares_bias(config, data):
            problem = replace(problem, spares_bias=True)
        return cls(data, problem, Landscape(problem, data), chosen)

    @property
    def notes(self) -> list[str]:
        note = self.chosen and self.chosen.note
        return [*self.data.notes, note] if note else self.data.notes

    def recipe(self, config: Config) -> Recipe:
        """With `weight_decay=auto` and `momentum=auto` decided."""
        frames = frame_epochs(config.train) if config.plot.animate else frozenset()
        recipe = Recipe(config.optimizer, config.scheduler, config.train, frames)
        if self.chosen:
            summed = recipe.batch_size(self.problem) if self.problem.loss.reduction == "sum" else 1
            optimizer = config.optimizer.with_penalty(self.chosen.decay * summed)
            recipe = replace(recipe, optimizer=optimizer)
        return replace(recipe, optimizer=self._decided(recipe))

    def bound(self, recipe: Recipe) -> Bound:
        """What the curvature says about the rate of full-batch steps on a linear model."""
        steepest = self._steepest(recipe)
        if steepest is None:
            return Bound()
        exact = self.problem.loss.quadratic and recipe.schedule.is_constant
        separable = self.landscape.solution(recipe.optimizer.penalty).separable
        return Bound(recipe.optimizer.stable_rate(steepest), binding=exact or separable)

    def own_weights(self, theta: Tensor | np.ndarray) -> Array:
        """A linear model's (..., P) as trained -> (..., C, D + 1) in the data's own units."""
        values = np.asarray(theta.cpu() if isinstance(theta, Tensor) else theta).astype(float)
        shape = (*values.shape[:-1], self.data.schema.outputs, -1)
        return self.problem.scaling.own_weights(values.reshape(shape))

    @cached_property
    def scene(self) -> tuple[Scene, Tensor]:
        """With the inputs at which it needs outputs: a grid, if the model can take one."""
        problem = self.problem
        if not problem.scaling.keeps_type:
            scene, x = self._scene(plot_inputs=True)
            if inputs.accepted(problem.network, x):
                return scene, x
        return self._scene(plot_inputs=False)

    @cached_property
    def probe(self) -> Tensor | None:
        """Made-up inputs, whose outputs later show whether a user's module is still the same."""
        return inputs.made_up(self.problem.network) if self.problem.network.code else None

    @cached_property
    def constant_scores(self) -> dict[str, float]:
        return scores.of_constant_guess(self.problem)

    @cached_property
    def input_sizes(self) -> Array:
        """The root mean square of each input in the data's own units, then 1 for the bias."""
        columns = (np.asarray(column, float) for column in self.data.x["train"])
        return np.array([*(math.sqrt(x @ x / len(x)) for x in columns), 1])

    def _scene(self, plot_inputs: bool) -> tuple[Scene, Tensor]:
        scene, x = Scene.of(self.data, plot_inputs)
        problem, data = self.problem, self.data
        tensor = inputs.as_tensor(x, data.model, data.schema, problem.scaling, problem.precision)
        return scene, tensor.to(problem.train.x.device)

    def _decided(self, recipe: Recipe) -> Optimizer:
        optimizer, loss, steepest = recipe.optimizer, self.problem.loss, self._steepest(recipe)
        condition = None
        if steepest is not None and math.isnan(optimizer.settings.get("momentum", 0)):
            solution = self.landscape.solution(optimizer.penalty)
            decay = optimizer.penalty or 0
            flattest = solution.curvature if solution.curvature > 0 else decay  # a bound, unsolved
            if solution.separable:
                condition = math.inf
            elif flattest:
                condition = max(1, (steepest + decay) / flattest)
        bounded = self.problem.network.linear and loss.max_curvature is not None
        return optimizer.decided(condition, flattens=bounded and not loss.quadratic)

    def _steepest(self, recipe: Recipe) -> float | None:
        curvature = self.problem.loss.max_curvature
        full_batch = recipe.steps_per_epoch(self.problem) == 1
        if not (curvature and full_batch and self.problem.network.linear):
            return None
        spectra = self.landscape.spectra
        return None if spectra is None else curvature * spectra.trained.most


class Setups:
    """Keeps the last setup, which the next stack usually shares."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self._threads = torch.get_num_threads()  # the launch's; training changes them
        self._last: tuple[str, Setup] | None = None

    def get(self, config: Config, chosen: Penalty | None = None) -> Setup:
        """`chosen` is what `weight_decay=auto` chose for this config before, if anything."""
        key = setup_key(config)
        if self._last is None or self._last[0] != key or chosen not in (None, self._last[1].chosen):
            self._last = None  # frees its memory first
            data = self.loader.load(config)
            if config.optimizer.wants_penalty:
                self._last = key, _with_penalty(config, data, chosen)
            else:
                self._last = key, Setup.of(config, data)
        return self._last[1]

    def for_runs(self, runs: Sequence[PlannedRun]) -> Setup:
        """Also fingerprints the user's data, and refuses data that no longer matches.

        The runs keep an automatic weight decay, so that they go on with it wherever they resume.
        """
        config = runs[0].config
        if config.dataset.part.users_rows:
            same_data.check(runs, self.loader, self._threads)
        kept = next((Penalty(**run.penalty) for run in runs if run.penalty), None)
        setup = self.get(config, kept)
        for run in runs:
            run.penalty = asdict(setup.chosen) if setup.chosen else None
        return setup


def _with_penalty(config: Config, data: Data, chosen: Penalty | None) -> Setup:
    """The penalty comes first, since it decides how the inputs are scaled."""

    def penalised(decay: float) -> Config:
        return replace(config, optimizer=config.optimizer.with_penalty(decay))

    if chosen is None and not data.model.linear:
        chosen = penalty.for_network(data)
    if chosen is None and (rows := penalty.trial_data(data)):
        trial = Setup.of(penalised(1.0), rows, Penalty(1.0))
        chosen = penalty.for_linear(trial.landscape, len(data.y["train"]))
        if chosen.decay and rows is data:
            return replace(trial, chosen=chosen)
    chosen = chosen or Penalty()
    return Setup.of(penalised(chosen.decay), data, chosen)


def setup_key(config: Config) -> str:
    """Equal for configs that share a setup."""
    parts = config.dataset, config.model, config.loss, config.metrics, config.rank_by
    scaling = whitens(config), config.optimizer.wants_penalty, config.train.decay_bias
    return repr((parts, scaling, config.train.dtype, config.train.device))
