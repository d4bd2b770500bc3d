"""The options of the `model` group. Their arithmetic is in networks/."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from runner import limits, usercode
from runner.errors import UserError
from runner.keys import Counts, Fraction, Matrix, Number, Numbers, Size
from runner.parts.loss import Targets
from runner.parts.part import Own, Part, Registry

if TYPE_CHECKING:
    from torch import nn

    from runner.parts.networks.network import Network


@dataclass(frozen=True, kw_only=True)
class Model(Part, ABC):
    linear: ClassVar[bool]  # if so, it has weights in the data's own units and an exact optimum
    # What it is for. A model for classes ends in a sigmoid or softmax under any loss.
    targets: ClassVar[Targets]

    @abstractmethod
    def module(self, inputs: int, outputs: int) -> nn.Module:
        """A new one, drawn from the global generators."""

    def network(self, inputs: int, outputs: int) -> Network | None:
        """The same model for a whole stack, if its gradient is written out."""
        return None

    def takes(self, argument: str) -> bool:
        """Whether `module` has a use for `in_features` or `out_features`."""
        return True

    def for_rows(self, shape: tuple[int, ...], outputs: int) -> nn.Module:
        """As `module`, for rows of any shape. A built-in model takes them flat."""
        from torch import nn

        module = self.module(math.prod(shape), outputs)
        if self.code or len(shape) == 1:
            return module
        return nn.Sequential(nn.Flatten() if shape else nn.Unflatten(0, (-1, 1)), module)

    def for_target(self, classes: int | None) -> Model:
        """The model for a target with so many classes, or with None for numbers."""
        return self

    def check(self, inputs: int, outputs: int) -> None:
        """Refuse keys that do not fit this many inputs and outputs, before torch is imported."""

    def place(self, own_weights: np.ndarray) -> np.ndarray | None:
        """A linear model's start (C, D + 1), with the values that the user gave put in."""
        return None


MODELS = Registry[Model]("model")


@dataclass(frozen=True)
class Init:
    weight: Number | Numbers | Matrix | None = None
    bias: Number | Numbers | None = None
    distribution: Literal["torch", "normal", "uniform", "zeros"] = "torch"
    scale: Size = 1.0


@MODELS.add("linear")
@dataclass(frozen=True, kw_only=True)
class Linear(Model):
    init: Init = Init()

    linear = True
    targets = Targets.NUMBERS

    def module(self, inputs: int, outputs: int) -> nn.Module:
        import torch

        drawn_by_torch = self.init.distribution == "torch"
        with torch.random.fork_rng([], enabled=not drawn_by_torch):
            layer = torch.nn.Linear(inputs, outputs, dtype=torch.float32)
        draw = {"normal": torch.randn, "uniform": torch.rand, "zeros": torch.zeros}
        for values in (layer.weight.data, layer.bias.data):
            if not drawn_by_torch:
                values.copy_(draw[self.init.distribution](values.shape, dtype=torch.float32))
            values *= self.init.scale
        return layer

    def network(self, inputs: int, outputs: int) -> Network:
        from runner.parts.networks.linear import LinearNetwork

        return LinearNetwork(inputs, outputs)

    def check(self, inputs: int, outputs: int) -> None:
        if self.init.weight is not None:
            _check_shape("weight", self.init.weight, (outputs, inputs))
        if isinstance(self.init.bias, list):  # one number serves every class
            _check_shape("bias", self.init.bias, (outputs,))

    def place(self, own_weights: np.ndarray) -> np.ndarray | None:
        if self.init.weight is None and self.init.bias is None:
            return None
        placed = own_weights.copy()
        if self.init.weight is not None:
            placed[:, :-1] = np.reshape(self.init.weight, placed[:, :-1].shape)
        if self.init.bias is not None:
            placed[:, -1] = self.init.bias
        return placed


@MODELS.add("logistic")
@dataclass(frozen=True, kw_only=True)
class Logistic(Linear):
    targets = Targets.CLASSES


@MODELS.add("auto")
@dataclass(frozen=True, kw_only=True)
class AutoModel(Linear):
    targets = Targets.EITHER

    def for_target(self, classes: int | None) -> Model:
        if classes:
            return Logistic(name="logistic", init=self.init)
        return Linear(name="linear", init=self.init)


@MODELS.add("mlp")
@dataclass(frozen=True, kw_only=True)
class Mlp(Model):
    hidden: Counts = (32,)
    activation: Literal["relu", "tanh", "sigmoid", "gelu", "silu"] = "relu"
    dropout: Fraction = 0.0

    linear = False
    targets = Targets.EITHER

    def module(self, inputs: int, outputs: int) -> nn.Module:
        from torch import float32, nn

        from runner.parts.networks.mlp import ACTIVATIONS

        module = nn.Sequential()
        for sizes in pairwise([inputs, *self.hidden, outputs]):
            if len(module):
                module.append(ACTIVATIONS[self.activation].module())
                if self.dropout:
                    module.append(nn.Dropout(self.dropout))
            module.append(nn.Linear(*sizes, dtype=float32))
        return module

    def network(self, inputs: int, outputs: int) -> Network:
        from runner.parts.networks.mlp import MlpNetwork

        return MlpNetwork([inputs, *self.hidden, outputs], self.activation, self.dropout)

    def check(self, inputs: int, outputs: int) -> None:
        layers = pairwise([inputs, *self.hidden, outputs])
        limits.PARAMETERS.check(sum((a + 1) * b for a, b in layers), "Lower model.hidden.")

    def __str__(self) -> str:
        dropout = f" dropout={self.dropout:g}" if self.dropout else ""
        return f"{self.name} [{','.join(map(str, self.hidden))}] {self.activation}{dropout}"


@MODELS.add("custom")
@dataclass(frozen=True, kw_only=True)
class OwnModel(Own, Model):
    linear = False
    targets = Targets.EITHER

    def module(self, inputs: int, outputs: int) -> nn.Module:
        sizes = {"in_features": inputs, "out_features": outputs}
        options = {name: size for name, size in sizes.items() if self.takes(name)}
        return self.call("model", **options)

    def takes(self, argument: str) -> bool:
        taken = usercode.parameters(self.located("model"))
        return argument in taken and argument not in self.options


def _check_shape(key: str, given: object, needed: tuple[int, ...]) -> None:
    """Axes of length 1 may be left out."""
    shape, wanted = np.array(given).shape, tuple(n for n in needed if n > 1)
    if tuple(n for n in shape if n > 1) != wanted:
        example = str(np.zeros(wanted or 1, int).tolist()).replace(" ", "")[:60]
        raise UserError(
            f"model.init.{key} has shape {shape or (1,)}, but the model needs shape "
            f"{wanted or (1,)}. Write it like model.init.{key}={example}"
        )
