"""Writes one function in LLVM's language, and compiles it for this processor."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from llvmlite import binding, ir

INDEX = ir.IntType(64)

_ADDRESS = ir.IntType(8).as_pointer()  # pointers have types, as llvmlite needs before 0.45
_NAME = "kernel"
_KEPT_KERNELS = 32

Values = list[ir.Value]


class Function:
    """It takes two whole numbers, and then the addresses of matrices."""

    def __init__(self, matrices: int) -> None:
        kind = ir.FunctionType(ir.VoidType(), [INDEX, INDEX, *[_ADDRESS] * matrices])
        function = ir.Function(ir.Module(), kind, _NAME)
        self.numbers, self.matrices = function.args[:2], function.args[2:]
        self.builder = ir.IRBuilder(function.append_basic_block())

    def repeat(
        self,
        begin: ir.Value,
        end: ir.Value,
        body: Callable[[ir.Value, Values], Values],
        carried: Values,
    ) -> Values:
        """`for i in range(begin, end): carried = body(i, carried)`, which runs at least once."""
        builder = self.builder
        before, loop = builder.block, builder.append_basic_block()
        builder.branch(loop)
        builder.position_at_end(loop)
        firsts = [begin, *carried]
        index, *current = variables = [builder.phi(value.type) for value in firsts]
        carried = body(index, current)
        following = builder.add(index, INDEX(1))
        for variable, first, later in zip(variables, firsts, [following, *carried], strict=True):
            variable.add_incoming(first, before)
            variable.add_incoming(later, builder.block)
        after = builder.append_basic_block()
        builder.cbranch(builder.icmp_signed("<", following, end), loop, after)
        builder.position_at_end(after)
        return carried

    def row(self, matrix: ir.Value, kind: ir.Type, row: ir.Value, width: int) -> ir.Value:
        """The address of a row."""
        first = self.builder.bitcast(matrix, kind.as_pointer())
        return self.builder.gep(first, [self.builder.mul(row, INDEX(width))])

    def load(self, matrix: ir.Value, kind: ir.Type, row: ir.Value, width: int) -> Values:
        places = self._places(matrix, kind, row, width)
        return [self.builder.load(place, align=1) for place in places]

    def store(self, matrix: ir.Value, row: ir.Value, values: Values) -> None:
        places = self._places(matrix, values[0].type, row, len(values))
        for value, place in zip(values, places, strict=True):
            self.builder.store(value, place, align=1)

    def _places(self, matrix: ir.Value, kind: ir.Type, row: ir.Value, width: int) -> Values:
        first = self.row(matrix, kind, row, width)
        return [self.builder.gep(first, [INDEX(i)]) for i in range(width)]


@dataclass(frozen=True)
class Kernel:
    run: Callable[..., None]
    engine: binding.ExecutionEngine  # owns the code


@lru_cache(_KEPT_KERNELS)
def compiled(writer: Callable[[], Function]) -> Kernel | None:
    """None if a part uses an operation that `Lanes` lacks, or if LLVM refuses the code."""
    try:
        return _compile(writer())
    except Exception:
        return None


def _compile(function: Function) -> Kernel:
    function.builder.ret_void()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
    )
    module = binding.parse_assembly(str(function.builder.module))
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    addresses = [ctypes.c_void_p] * len(function.matrices)
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, *addresses)
    return Kernel(signature(engine.get_function_address(_NAME)), engine)
