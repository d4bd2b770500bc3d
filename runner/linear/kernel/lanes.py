"""Stand-ins for tensors, whose methods write LLVM instructions.

A value is a vector register, with a run in each lane. Lanes never meet, so a run's numbers do not
depend on the other runs of its stack.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

from llvmlite import ir

Operand: TypeAlias = "Lanes | float"

_FUSED = ("contract",)  # lets a product and a sum be one instruction
_LOG_2_HEAD = 0.693359375  # so short that its multiples are exact
_LOG_2_TAIL = -2.1219444005469057e-4


@dataclass(frozen=True)
class FloatFormat:
    number: ir.Type
    bits: int
    fraction_bits: int
    most_exponent: int
    terms: int  # of the exponential's series, after which the rest is below rounding


FLOAT_FORMATS = {
    "float32": FloatFormat(ir.FloatType(), 32, 23, 127, 7),
    "float64": FloatFormat(ir.DoubleType(), 64, 52, 1023, 13),
}


class Vectors:
    """Writes the instructions for one kind of vector."""

    def __init__(self, builder: ir.IRBuilder, precision: FloatFormat, lanes: int) -> None:
        self.builder, self.precision, self.lanes = builder, precision, lanes
        self.type = ir.VectorType(precision.number, lanes)

    def constant(self, number: float) -> ir.Value:
        return ir.Constant(self.type, [float(number)] * self.lanes)

    def spread(self, numbers: list[ir.Value]) -> "Lanes":
        """Each of them in every lane."""
        builder, index = self.builder, ir.IntType(32)
        first_lane = ir.Constant(ir.VectorType(index, self.lanes), None)
        firsts = [builder.insert_element(self.constant(0), number, index(0)) for number in numbers]
        return Lanes(self, [builder.shuffle_vector(each, each, first_lane) for each in firsts])

    def sqrt(self, x: ir.Value) -> ir.Value:
        module, name = self.builder.module, f"llvm.sqrt.v{self.lanes}f{self.precision.bits}"
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(self.type, [self.type]), name)
        return self.builder.call(module.globals[name], [x])

    def shifted_into_exponent(self, x: ir.Value) -> ir.Value:
        whole = ir.VectorType(ir.IntType(self.precision.bits), self.lanes)
        by = ir.Constant(whole, [self.precision.fraction_bits] * self.lanes)
        return self.builder.bitcast(self.builder.shl(self.builder.bitcast(x, whole), by), self.type)


class Lanes:
    """Stands for a (K, P) tensor with P values, or with one for a (K, 1) tensor or a row's output.

    It has the methods that the parts use. A part that uses another one trains in torch.
    """

    def __init__(self, vectors: Vectors, values: list[ir.Value]) -> None:
        self.vectors, self.values = vectors, values

    def __add__(self, other: Operand) -> "Lanes":
        return self._map(lambda a, b: self._builder.fadd(a, b, flags=_FUSED), other)

    def __sub__(self, other: Operand) -> "Lanes":
        return self._map(lambda a, b: self._builder.fsub(a, b, flags=_FUSED), other)

    def __mul__(self, other: Operand) -> "Lanes":
        return self._map(lambda a, b: self._builder.fmul(a, b, flags=_FUSED), other)

    def __truediv__(self, other: Operand) -> "Lanes":
        return self._map(self._builder.fdiv, other)

    def __rsub__(self, other: float) -> "Lanes":
        return -self + other

    def __rtruediv__(self, other: float) -> "Lanes":
        return self._map(lambda a, b: self._builder.fdiv(b, a), other)

    def __neg__(self) -> "Lanes":
        return self._map(self._builder.fneg)

    def __gt__(self, other: Operand) -> "Lanes":
        return self._where(">", other, 1.0, 0.0)

    __radd__, __rmul__ = __add__, __mul__

    def square(self) -> "Lanes":
        return self * self

    def sqrt(self) -> "Lanes":
        return self._map(self.vectors.sqrt)

    def sum(self, dim: int, keepdim: bool) -> "Lanes":
        """Over the parameters."""
        return reduce(Lanes.__add__, self.unbind())

    def unbind(self) -> list["Lanes"]:
        return [Lanes(self.vectors, [value]) for value in self.values]

    def norm(self, dim: int, keepdim: bool) -> "Lanes":
        return self.square().sum(dim, keepdim).sqrt()

    def copy_(self, other: "Lanes") -> "Lanes":
        self.values = other.values
        return self

    def add_(self, other: Operand) -> "Lanes":
        return self.copy_(self + other)

    def sub_(self, other: Operand) -> "Lanes":
        return self.copy_(self - other)

    def mul_(self, other: Operand) -> "Lanes":
        return self.copy_(self * other)

    def div_(self, other: Operand) -> "Lanes":
        return self.copy_(self / other)

    def addcmul_(self, one: "Lanes", other: "Lanes", value: float = 1) -> "Lanes":
        return self.add_(one * value * other)

    def addcdiv_(self, one: "Lanes", other: "Lanes", value: float = 1) -> "Lanes":
        return self.add_(one * value / other)

    def lerp_(self, end: "Lanes", weight: "Lanes") -> "Lanes":
        return self.add_((end - self) * weight)

    def square_(self) -> "Lanes":
        return self.copy_(self.square())

    def sqrt_(self) -> "Lanes":
        return self.copy_(self.sqrt())

    def sign_(self) -> "Lanes":
        return self.copy_((self > 0) - (-self > 0))

    def clamp_(self, min: float | None = None, max: float | None = None) -> "Lanes":
        """NaN stays NaN."""
        if min is not None:
            self.copy_(self._where("<", min, min, self))
        if max is not None:
            self.copy_(self._where(">", max, max, self))
        return self

    def exp_(self) -> "Lanes":
        power, excess = self._exponential()
        return self.copy_(power * excess + power)

    def expm1_(self) -> "Lanes":
        power, excess = self._exponential()
        return self.copy_(power * excess + (power - 1))

    def sigmoid_(self) -> "Lanes":
        return self.copy_(1 / ((-self).exp_() + 1))

    def _exponential(self) -> tuple["Lanes", "Lanes"]:
        """2 ** n and e ** r - 1, where this is n log 2 + r, with n whole and r small."""
        precision = self.vectors.precision
        furthest = (precision.most_exponent - 2) * math.log(2)  # keeps the result a normal number
        x = Lanes(self.vectors, self.values).clamp_(-furthest, furthest)
        # Beside a number this large there is no room for a fraction, so adding it rounds. The sum's
        # lowest bits are then the exponent of 2 ** n as a float stores it.
        large = 1.5 * 2**precision.fraction_bits + precision.most_exponent
        rounded = x * (1 / math.log(2)) + large
        n = rounded - large
        r = x - n * _LOG_2_HEAD - n * _LOG_2_TAIL
        series: Any = 1 / math.factorial(precision.terms)
        for k in range(precision.terms - 1, 0, -1):
            series = r * series + 1 / math.factorial(k)
        return rounded._map(self.vectors.shifted_into_exponent), r * series

    def _where(self, relation: str, other: Operand, then: Operand, otherwise: Operand) -> "Lanes":
        def chosen(a: ir.Value, b: ir.Value, yes: ir.Value, no: ir.Value) -> ir.Value:
            return self._builder.select(self._builder.fcmp_ordered(relation, a, b), yes, no)

        return self._map(chosen, other, then, otherwise)

    def _map(self, write: Callable[..., ir.Value], *others: Operand) -> "Lanes":
        """A single value is broadcast, as in torch."""
        columns = [
            each.values if isinstance(each, Lanes) else [self.vectors.constant(each)]
            for each in (self, *others)
        ]
        width = max(map(len, columns))
        wide = (column * width if len(column) == 1 else column for column in columns)
        return Lanes(self.vectors, [write(*values) for values in zip(*wide, strict=True)])

    @property
    def _builder(self) -> ir.IRBuilder:
        return self.vectors.builder
