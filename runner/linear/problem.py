"""A linear model on a table. Its history has the gap to the optimum, and the weights."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from runner.data.encoding import Schema
from runner.data.scaling import Scaling, is_cheap_to_factor, triangle
from runner.parts.models import Model
from runner.stacking.closed_form import ClosedFormProblem
from runner.stacking.matrix import Matrices, MatrixSource
from runner.tables.table import Array
from runner.training.problem import Columns
from runner.training.recipe import Recipe
from runner.training.state import State, Weights

_LOGGED_PARAMETERS = 32  # models up to this size have their weights in the history
_COMPRESSED_FROM = 500  # rows; with fewer, a step's fixed cost is all that counts
_KERNEL_PARAMETERS = 32  # at most, since its code has instructions for each
_KERNEL_INPUTS = 4096  # of a batch, for each run; with more, torch's products are quicker
_KERNEL_SECONDS = 0.1  # to load LLVM and compile


@dataclass(frozen=True, kw_only=True)
class LinearProblem(ClosedFormProblem):
    schema: Schema

    logs_gradient_norm = False

    def own_weights(self, theta: Tensor | np.ndarray) -> Array:
        """(..., P) as trained -> (..., C, D + 1) in the data's own units."""
        values = np.asarray(theta.cpu() if isinstance(theta, Tensor) else theta).astype(float)
        matrices = values.reshape(*values.shape[:-1], self.network.outputs, -1)
        return self.meaning.scaling.own_weights(matrices)

    def own_weights_of(self, weights: Weights) -> Array:
        return self.own_weights(torch.column_stack([weights["weight"], weights["bias"]]).flatten())

    def knows_gradient(self, recipe: Recipe) -> bool:
        return not self.draws

    def compiling_pays(self, recipe: Recipe, runs: int) -> bool:
        """Whether a kernel would save more time than compiling it takes."""
        small = self.network.outputs == 1 and self.row_size <= _KERNEL_PARAMETERS
        if not (small and self.on_cpu) or self.loss.needs_autograd:
            return False
        rows = self.rows_per_step(recipe)
        in_torch = recipe.expected_steps * (
            self.size.fixed_seconds + runs * self.size.seconds(rows)
        )
        return rows * self.row_size <= _KERNEL_INPUTS * runs and in_torch > _KERNEL_SECONDS

    @np.errstate(all="ignore")  # diverged runs are full of infinities
    def completed_rows(
        self, rows: Columns, recipe: Recipe, states: list[State], theta: Tensor
    ) -> Columns:
        rows = super().completed_rows(rows, recipe, states, theta)
        floors = [state.floor for state in states]
        rows["gap"] = (self.penalised_loss(rows, recipe, states, theta) - floors).clip(min=0)
        if self.row_size <= _LOGGED_PARAMETERS:
            own, schema = self.own_weights(theta), self.schema
            names = [*(f"weight/{name}" for name in schema.inputs), "bias"]
            for c in range(schema.outputs):
                suffix = f"/{schema.classes[c]}" if schema.classes and schema.outputs > 1 else ""
                rows |= {name + suffix: own[..., c, d] for d, name in enumerate(names)}
        return rows


def placed(
    model: Model, inputs: int, outputs: int, scaling: Scaling, dtype: torch.dtype
) -> nn.Module:
    """A new linear module, with any start that `model.init` gives in the data's own units."""
    module = model.module(inputs, outputs).to(dtype)
    weight, bias = module.parameters()
    drawn = torch.column_stack([weight, bias]).detach().double().numpy()
    start = model.place(scaling.own_weights(drawn))
    if start is not None:
        trained = torch.from_numpy(scaling.trained_weights(start)).to(dtype)
        weight.data, bias.data = trained[:, :-1].contiguous(), trained[:, -1].contiguous()
    return module


def is_compressible(columns: int, rows: int) -> bool:
    return rows > max(_COMPRESSED_FROM, 4 * columns) and is_cheap_to_factor(columns, rows)


def compressed(source: MatrixSource, exact: Matrices) -> MatrixSource:
    """A linear model's squared loss sees only the Gram matrix, which D + 2 rows can carry."""
    rows = torch.from_numpy(triangle(exact.x.T.numpy(), exact.y[None].numpy()).T.copy())
    few = Matrices(rows[:-1].T, rows[-1], exact.scale)
    return replace(
        source, whole=Matrices(few.x.to(source.x), few.y.to(source.y), few.scale), exact=few
    )
