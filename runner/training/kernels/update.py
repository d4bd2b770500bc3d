"""An optimizer's update in one pass over memory, where torch makes one for each operation."""

from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from torch import Tensor

from runner.parts.optimizers import Optimizer
from runner.training import cost
from runner.training.kernels.function import INDEX, Function, Values, compiled
from runner.training.kernels.lanes import PRECISIONS, Lanes, Vectors
from runner.training.problem import Problem
from runner.training.recipe import Recipe
from runner.training.state import State
from runner.training.steps import StackedSteps, with_needed_terms


@dataclass(frozen=True)
class UpdateWriter:
    """Each lane is a parameter. Its kernel takes the number of runs, the step's count, and then
    theta, the gradient, each slot and each coefficient. All of those have a row for each run.
    """

    optimizer: Optimizer
    coefficients: tuple[str, ...]
    size: int  # of a row of theta
    trainable: int  # of a row of the gradient and the slots
    precision: str
    lanes: int

    def __call__(self) -> Function:
        widths = [self.size, *[self.trainable] * (1 + len(self.optimizer.slots))]
        function = Function(matrices=len(widths) + len(self.coefficients))
        number = PRECISIONS[self.precision].number

        def update_run(run: ir.Value, nothing: Values) -> Values:
            wide = zip(function.matrices, widths, strict=False)
            rows = [function.row(matrix, number, run, width) for matrix, width in wide]
            each = [function.load(m, number, run, 1) for m in function.matrices[len(widths) :]]

            def update_from(first: ir.Value, step: int, lanes: int) -> Values:
                places = [function.row(row, number, first, step) for row in rows]
                self._update(function, lanes, places, each)
                return nothing

            whole, rest = divmod(self.trainable, self.lanes)
            if whole:
                function.repeat(
                    INDEX(0), INDEX(whole), lambda i, _: update_from(i, self.lanes, self.lanes), []
                )
            if rest:
                update_from(INDEX(whole), self.lanes, rest)
            return nothing

        function.repeat(INDEX(0), function.numbers[0], update_run, [])
        return function

    def _update(self, function: Function, lanes: int, places: Values, each: list[Values]) -> None:
        """One vector of parameters, with their gradient and slots at `places`."""
        precision = PRECISIONS[self.precision]
        vectors = Vectors(function.builder, precision, lanes, are_runs=False)
        loaded: Any = [Lanes(vectors, function.load(p, vectors.type, INDEX(0), 1)) for p in places]
        theta, gradient, *slots = loaded
        own: Any = dict(zip(self.coefficients, map(vectors.spread, each), strict=True))
        count: Any = vectors.spread(
            [function.builder.sitofp(function.numbers[1], precision.number)]
        )
        named = dict(zip(self.optimizer.slots, slots, strict=True))
        self.optimizer.update(theta, gradient, named, own, count)
        for place, changed in zip([places[0], *places[2:]], [theta, *slots], strict=True):
            function.store(place, INDEX(0), changed.values)


class FusedSteps(StackedSteps):
    """Torch gives the gradient, and a kernel the update."""

    def __init__(self, problem: Problem, recipe: Recipe, state: State) -> None:
        super().__init__(problem, recipe, state)
        sizes = self.network.size, self.network.trainable
        precision = str(self.theta.dtype).removeprefix("torch.")
        optimizer, lanes = with_needed_terms(self.optimizer), cost.kernel_lanes(problem)
        self.kernel = compiled(UpdateWriter(optimizer, tuple(self.each), *sizes, precision, lanes))
        self.addresses = [t.data_ptr() for t in (*self.slots.values(), *self.each.values())]

    def update(self, gradient: Tensor, count: int) -> None:
        if self.kernel is None:
            super().update(gradient, count)
            return
        gradient = gradient.to(self.theta.dtype).contiguous()
        moving = self.theta.data_ptr(), gradient.data_ptr()
        self.kernel.run(len(gradient), count, *moving, *self.addresses)
