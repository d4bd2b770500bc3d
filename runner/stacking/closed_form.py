"""A built-in model on a table, whose gradient is written out for a whole stack."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner import usercode
from runner.parts.metrics import Answers, Metric
from runner.parts.networks.network import Network
from runner.sources.source import Source
from runner.stacking.matrix import Matrices, MatrixSource
from runner.stacking.problem import StackedProblem
from runner.stacking.stepper import setting
from runner.tables.table import Array
from runner.training.meaning import Meaning
from runner.training.problem import Columns
from runner.training.recipe import Recipe
from runner.training.scoring import Scores
from runner.training.size import BLOCK_VALUES
from runner.training.state import State, Weights
from runner.training.stopping import GRADIENT_SIZE

_CACHE_VALUES = 2**19  # outputs that stay in the cache while they are worked on
_SHARING_RUNS = 32  # enough to share the cost of reading rows that overflow the cache anyway


@dataclass(frozen=True, kw_only=True)
class ClosedFormProblem(StackedProblem):
    network: Network
    meaning: Meaning
    logs_penalised_loss: bool = False  # as the history column `objective`

    @property
    def train(self) -> MatrixSource:
        source = self.sources["train"]
        assert isinstance(source, MatrixSource)
        return source

    @property
    def row_size(self) -> int:
        return self.network.size

    @property
    def needs_autograd(self) -> bool:
        return self.loss.needs_autograd

    def views(self, theta: Tensor) -> dict[str, Tensor]:
        return self.network.views(theta)

    def batches(self, recipe: Recipe, states: Sequence[State]) -> Iterator[Matrices]:
        return self.train.stacked([s.seed for s in states], recipe.batching, states[0].step)

    def gradient(self, theta: Tensor, batch: Matrices) -> Tensor:
        return self.network.gradient(theta, batch.x, batch.y, self.loss, batch.scale)

    def scores(self, recipe: Recipe, theta: Tensor, source: Source) -> Scores:
        return self.measure(theta, source, self.logged_metrics)

    def rows_per_step(self, recipe: Recipe) -> int:
        return len(self.train.whole.x) if recipe.full_batch else recipe.batching.size

    def rows_scored(self, source: Source) -> int:
        return len(source.whole.x) if isinstance(source, MatrixSource) else 0

    def runs_per_stack(self, recipe: Recipe) -> int:
        return self._runs_per_block(self.rows_per_step(recipe))

    def models(self, recipe: Recipe, seeds: Sequence[int], weights: Sequence[Weights]) -> "Thetas":
        return Thetas(self, self.packed(weights), weights)

    def knows_gradient(self, recipe: Recipe) -> bool:
        """With dropout there is no one gradient, and a whole split may not fit where batches do."""
        return recipe.full_batch and not self.draws

    def completed(
        self,
        row: Columns,
        recipe: Recipe,
        states: list[State],
        weights: Callable[[], list[Weights]],
    ) -> Columns:
        return self.completed_rows(row, recipe, states, self.packed(weights())[None])

    @torch.no_grad()
    def completed_rows(
        self, rows: Columns, recipe: Recipe, states: list[State], theta: Tensor
    ) -> Columns:
        if self.logs_penalised_loss:
            rows = rows | {"objective": self.penalised_loss(rows, recipe, states, theta)}
        if recipe.tolerance and self.knows_gradient(recipe):
            rows = rows | {GRADIENT_SIZE: self._gradient_sizes(recipe, states, theta)}
        return rows

    def penalised_loss(
        self, rows: Columns, recipe: Recipe, states: list[State], theta: Tensor
    ) -> Array:
        """The training loss plus the weight decay's penalty, (T, K)."""
        if not any(state.settings.get("weight_decay") for state in states):
            return rows["train_loss"]
        decay = setting(self, recipe, states, "weight_decay")
        penalty: Array = (decay / 2 * theta.cpu().double().square()).sum(-1).numpy()
        return rows["train_loss"] + penalty * self.unit

    def _gradient_sizes(self, recipe: Recipe, states: list[State], theta: Tensor) -> Array:
        whole = self.train.whole
        blocks = theta.flatten(0, 1).split(self._runs_per_block(len(whole.x)))
        gradient = torch.cat([self.gradient(block, whole) for block in blocks]).view(theta.shape)
        if "weight_decay" in recipe.optimizer.per_run:
            gradient += setting(self, recipe, states, "weight_decay").to(theta) * theta
        return gradient.abs().amax(-1).cpu().numpy() / (whole.scale * self.train.rows)

    @np.errstate(all="ignore")  # diverged runs are full of infinities
    def measure(self, theta: Tensor, source: Source, metrics: Sequence[Metric]) -> Scores:
        """The loss and `metrics` of each row of `theta`."""
        assert isinstance(source, MatrixSource)
        x, y, scale = (source.x, source.y, source.whole.scale) if metrics else source.whole
        found, precise = defaultdict(list), not all(metric.every_row for metric in metrics)
        for z in self.outputs(theta, x):
            with self.repeatable(), torch.no_grad():
                totals = self.loss.total(z, y)
            found["loss"].append(totals.double().cpu().numpy() * (scale * self.unit))
            if metrics:
                answers = self._answers((z.double() if precise else z).cpu().numpy(), source)
                for metric in metrics:
                    found[metric.name].append(metric.score(answers))
        return {name: np.concatenate(values, dtype=np.float64) for name, values in found.items()}

    @torch.no_grad()
    def outputs(self, theta: Tensor, x: Tensor) -> Iterator[Tensor]:
        """The network's outputs on all of `x`, for a block of runs at a time."""
        network = self.network
        sharing = min(len(theta), _SHARING_RUNS, BLOCK_VALUES // (len(x) * network.outputs))
        runs = max(min(len(theta), self._runs_per_block(len(x))), sharing, 1)
        hidden = network.width - network.outputs  # values that can stay in the cache
        rows = max(1, self._cache_values // (runs * hidden)) if hidden else len(x)
        for block in theta.split(runs):
            z = network.forward(block, x[:rows])
            if len(x) > rows:  # each piece is copied at once, or it would pin the freed memory
                first, z = z, z.new_empty(*z.shape[:-1], len(x))
                z[..., :rows] = first
                for start in range(rows, len(x), rows):
                    z[..., start : start + rows] = network.forward(block, x[start : start + rows])
            yield z

    def repeatable(self) -> AbstractContextManager[None]:
        """A user's loss may draw even when it is measured. Those draws are not the run's own."""
        return usercode.seeded(0) if self.draws and self.loss.code else nullcontext()

    def _answers(self, z: np.ndarray, source: MatrixSource) -> Answers:
        if z.ndim == 3:
            return self.meaning.of_classes(z, source.truth)
        return Answers(self.meaning.scaling.own_outputs(z), source.truth, self.classes)

    @property
    def _cache_values(self) -> int:
        return _CACHE_VALUES if self.on_cpu else self.block_values

    def _runs_per_block(self, rows: int) -> int:
        """How many runs to compute at once on this many rows."""
        values = rows * self.network.width
        return max(1, self._cache_values // values, min(_SHARING_RUNS, BLOCK_VALUES // values))


@dataclass
class Thetas:
    """Stored models of a closed-form problem, which are scored in bulk."""

    problem: ClosedFormProblem
    theta: Tensor
    weights: Sequence[Weights]

    def scores(self, source: Source, metrics: Sequence[Metric]) -> Scores:
        return self.problem.measure(self.theta, source, metrics)

    def outputs(self, run: int, x: Tensor) -> Tensor:
        inputs = torch.nn.functional.pad(x.to(self.theta), (0, 1), value=1)
        z = next(self.problem.outputs(self.theta[run : run + 1], inputs))
        return z.reshape(-1, len(x)).T.cpu()

    def state_dict(self, run: int) -> tuple[dict[str, Any], Weights, list[str]]:
        return self.weights[run], {}, []
