"""Many whole steps of a linear model with one output. Each lane is a run."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

from llvmlite import ir

from runner.linear.kernel.function import INDEX, Function, Values
from runner.linear.kernel.lanes import FLOAT_FORMATS, Lanes, Vectors
from runner.parts.loss import Loss
from runner.parts.optimizers import Optimizer
from runner.stacking.stepper import clip


@dataclass(frozen=True)
class LinearWriter:
    """Its kernel takes the first step to take, the one to stop before, and these matrices:

    state      (1 + slots, P, L)  the parameters and the optimizer's slots, changed in place
    each       (rows, L)          the coefficients, one after another
    x, y       (N, P) and (N,)
    order      positions of rows
    spans      for each step: where its rows begin and end in `order`, and its snapshot
    factors    for each step: the factors on the loss and on the rate, and its count
    snapshots  (T, P, L)          each keeps the parameters after the last step that names it
    """

    loss: Loss
    optimizer: Optimizer
    coefficients: tuple[tuple[str, int], ...]  # each one's name, and its rows: 1 or P
    size: int  # P
    precision: str
    lanes: int  # L

    def __call__(self) -> Function:
        function = Function(matrices=8)
        state, each, x, y, order, spans, factors, snapshots = function.matrices
        vectors = Vectors(function.builder, FLOAT_FORMATS[self.precision], self.lanes)

        def by_run(matrix: ir.Value, row: int, width: int) -> Any:
            return Lanes(vectors, function.load(matrix, vectors.type, INDEX(row), width))

        def for_all_runs(matrix: ir.Value, row: ir.Value, width: int) -> Any:
            return vectors.spread(function.load(matrix, vectors.precision.number, row, width))

        def take_step(step: ir.Value, nothing: Values) -> Values:
            begin, end, snapshot = function.load(spans, INDEX, step, 3)
            scale, factor, count = for_all_runs(factors, step, 3).unbind()
            theta = by_run(state, 0, self.size)
            slots = {n: by_run(state, i, self.size) for i, n in enumerate(self.optimizer.slots, 1)}
            rows = iter(by_run(each, 0, sum(width for _, width in self.coefficients)).values)
            own: Any = {n: Lanes(vectors, list(islice(rows, w))) for n, w in self.coefficients}
            own["lr"] = own["lr"] * factor

            def add_row(position: ir.Value, total: Values) -> Values:
                (row,) = function.load(order, INDEX, position, 1)
                inputs = for_all_runs(x, row, self.size)
                z = (theta * inputs).sum(1, keepdim=True)
                slope: Any = self.loss.slope(z, for_all_runs(y, row, 1))
                return (Lanes(vectors, total) + slope * inputs).values

            total = function.repeat(begin, end, add_row, [vectors.constant(0)] * self.size)
            gradient: Any = Lanes(vectors, total) * (scale * self.loss.gain)
            clip(self.optimizer, gradient, own)
            self.optimizer.update(theta, gradient, slots, own, count)
            for i, changed in enumerate([theta, *slots.values()]):
                function.store(state, INDEX(i), changed.values)
            function.store(snapshots, snapshot, theta.values)
            return nothing

        first, stop = function.numbers
        function.repeat(first, stop, take_step, [])
        return function
