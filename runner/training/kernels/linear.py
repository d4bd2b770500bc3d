"""The kernel of a linear model with one output: many steps of one vector of runs."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from llvmlite import binding, ir

from runner.parts.loss import Loss
from runner.parts.optimizers import Optimizer
from runner.training.kernels.lanes import PRECISIONS, Lanes, Vectors
from runner.training.steps import descend

_INDEX = ir.IntType(64)
_KEPT_KERNELS = 32


@dataclass(frozen=True)
class Shape:
    """All that a kernel's code depends on."""

    loss: Loss
    optimizer: Optimizer  # its values tell only which terms are needed
    coefficients: tuple[str, ...]
    size: int  # P
    precision: str
    lanes: int  # L


@dataclass(frozen=True)
class Kernel:
    """`run` takes the number of steps S, and then the addresses of these arrays:

    state      (1 + slots, P, L)  the parameters and the optimizer's slots, changed in place
    each       (coefficients, L)
    x, y       (N, P) and (N,)
    order      positions of rows
    spans      (S, 3) for each step: where its rows begin and end in `order`, and its snapshot
    numbers    (S, 3) for each step: the factors on the loss and on the rate, and its count
    snapshots  (T, P, L)          each keeps the parameters after the last step that names it
    """

    run: Callable[..., None]
    engine: binding.ExecutionEngine  # owns the code


@lru_cache(_KEPT_KERNELS)
def kernel(shape: Shape) -> Kernel | None:
    """None if the loss or the optimizer uses an operation that `Lanes` lacks."""
    try:
        source = str(_Writer(shape).module)
    except (AttributeError, TypeError):
        return None
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(source), machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * 8)
    return Kernel(signature(engine.get_function_address("steps")), engine)


class _Writer:
    def __init__(self, shape: Shape) -> None:
        self.shape, self.module = shape, ir.Module()
        kind = ir.FunctionType(ir.VoidType(), [_INDEX, *[ir.PointerType()] * 8])
        function = ir.Function(self.module, kind, "steps")
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.vectors = Vectors(self.builder, PRECISIONS[shape.precision], shape.lanes)
        steps, self.state, self.each, self.x, self.y, *rest = function.args
        self.order, self.spans, self.numbers, self.snapshots = rest
        self._repeat(_INDEX(0), steps, self._step, [])
        self.builder.ret_void()

    def _step(self, step: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
        shape, size = self.shape, self.shape.size
        begin, end, snapshot = self._load(self.spans, _INDEX, step, 3)
        scale, factor, count = (
            self.vectors.spread(n) for n in self._numbers(self.numbers, step, 3)
        )
        theta, *slots = (self._lanes(self.state, i, size) for i in range(1 + len(self._slots)))
        each = {name: self._lanes(self.each, i, 1) for i, name in enumerate(shape.coefficients)}
        each["lr"] = each["lr"] * factor

        gradient = self._gradient(theta, begin, end) * (scale * shape.loss.gain)
        operands: Any = theta, gradient, dict(zip(self._slots, slots, strict=True)), each, count
        descend(shape.optimizer, *operands)

        for i, changed in enumerate([theta, *slots]):
            self._store(changed, self.state, _INDEX(i))
        self._store(theta, self.snapshots, snapshot)
        return []

    def _gradient(self, theta: Lanes, begin: ir.Value, end: ir.Value) -> Lanes:
        """Summed over the rows, and without the loss's gain."""

        def add_row(position: ir.Value, total: list[ir.Value]) -> list[ir.Value]:
            (row,) = self._load(self.order, _INDEX, position, 1)
            inputs = map(self.vectors.spread, self._numbers(self.x, row, self.shape.size))
            x = Lanes(self.vectors, [each.values[0] for each in inputs])
            y: Any = self.vectors.spread(*self._numbers(self.y, row, 1))
            z: Any = (theta * x).sum(1, keepdim=True)
            slope: Any = self.shape.loss.slope(z, y)
            return (Lanes(self.vectors, total) + slope * x).values

        zeros = [self.vectors.constant(0)] * self.shape.size
        return Lanes(self.vectors, self._repeat(begin, end, add_row, zeros))

    def _repeat(
        self,
        begin: ir.Value,
        end: ir.Value,
        body: Callable[[ir.Value, list[ir.Value]], list[ir.Value]],
        carried: list[ir.Value],
    ) -> list[ir.Value]:
        """`for i in range(begin, end): carried = body(i, carried)`, which runs at least once."""
        builder = self.builder
        before, loop = builder.block, builder.append_basic_block()
        builder.branch(loop)
        builder.position_at_end(loop)
        firsts = [begin, *carried]
        index, *current = variables = [builder.phi(value.type) for value in firsts]
        carried = body(index, current)
        following = builder.add(index, _INDEX(1))
        for variable, first, later in zip(variables, firsts, [following, *carried], strict=True):
            variable.add_incoming(first, before)
            variable.add_incoming(later, builder.block)
        after = builder.append_basic_block()
        builder.cbranch(builder.icmp_signed("<", following, end), loop, after)
        builder.position_at_end(after)
        return carried

    @property
    def _slots(self) -> tuple[str, ...]:
        return self.shape.optimizer.slots

    def _numbers(self, array: ir.Value, row: ir.Value, width: int) -> list[ir.Value]:
        return self._load(array, self.vectors.precision.number, row, width)

    def _lanes(self, array: ir.Value, row: int, width: int) -> Lanes:
        return Lanes(self.vectors, self._load(array, self.vectors.type, _INDEX(row), width))

    def _load(self, array: ir.Value, kind: ir.Type, row: ir.Value, width: int) -> list[ir.Value]:
        places = self._places(array, kind, row, width)
        return [self.builder.load(place, typ=kind, align=1) for place in places]

    def _store(self, lanes: Lanes, array: ir.Value, row: ir.Value) -> None:
        places = self._places(array, self.vectors.type, row, len(lanes.values))
        for value, place in zip(lanes.values, places, strict=True):
            self.builder.store(value, place, align=1)

    def _places(self, array: ir.Value, kind: ir.Type, row: ir.Value, width: int) -> list[ir.Value]:
        """The addresses in one row of a matrix."""
        first = self.builder.gep(array, [self.builder.mul(row, _INDEX(width))], source_etype=kind)
        return [self.builder.gep(first, [_INDEX(i)], source_etype=kind) for i in range(width)]
