"""Finds out what a user's module is like by calling it."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_DRAWS = 12  # of parameters, enough that a free output takes both signs
_LARGE, _HUGE = 30.0, 3000.0  # sizes of parameters; a squashing function is saturated at either
_CASTS = (Tensor.long, Tensor.int, Tensor.to, Tensor.type)
_READING = (Tensor.item, Tensor.tolist, Tensor.__bool__, Tensor.__float__, Tensor.__index__)


class Effort(TorchFunctionMode):
    """Counts the work of the torch calls that are made within it."""

    def __init__(self, inputs: Tensor) -> None:
        self.inputs = inputs
        self.calls = 0
        self.values = 0  # that the calls return
        self.products = 0  # of a weight and an input
        self.reads_ids = False  # whether one casts some of the inputs to whole numbers

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        returned = function(*arguments, **options or {})
        output = returned[0] if isinstance(returned, tuple) and returned else returned
        if isinstance(output, Tensor):
            self.calls += 1
            self.values += output.numel()
            if function in _CASTS and output.dtype in (torch.int32, torch.int64):
                cast = arguments[0]
                self.reads_ids |= cast.is_floating_point() and bool(
                    torch.isin(cast, self.inputs).all()
                )
            given = [item for a in arguments for item in (a if isinstance(a, list) else [a])]
            for weight in given:
                if isinstance(weight, nn.Parameter) and weight.dim() > 1:
                    self.products += output.numel() * weight[0].numel()
        return returned


class Conduct(TorchFunctionMode):
    """Notes what a forward pass does that a stack must imitate, or cannot."""

    def __init__(self) -> None:
        self.dropout_orders: list[tuple[int, ...]] = []  # of each input's axes in memory
        self.reads_values = False  # into Python, where they may decide what is computed
        self.hooks_slopes = False

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function is nn.functional.dropout and options["training"]:
            x = arguments[0]
            self.dropout_orders.append(tuple(sorted(range(x.dim()), key=x.stride, reverse=True)))
        self.reads_values |= function in _READING
        self.hooks_slopes |= function is Tensor.register_hook
        return function(*arguments, **options or {})


def kept_values(call: Callable[[], object]) -> int:
    """How many values autograd keeps for the backward pass. It sees within fused layers too."""
    sizes = {}

    def note(tensor: Tensor) -> Tensor:
        if not tensor.is_mkldnn:
            storage = tensor.untyped_storage()
            sizes[storage.data_ptr()] = storage.nbytes() // 4
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        call()
    return sum(sizes.values())


@torch.no_grad()
def output_range(
    forward: Callable[[Tensor, Tensor], Tensor], start: Tensor, trainable: int, x: Tensor
) -> tuple[float, float]:
    """An end of the range is a bound if far larger parameters do not move it."""

    def reach(size: float) -> tuple[float, float]:
        outputs = []
        for _ in range(_DRAWS):
            theta = start.clone()
            theta[:trainable].normal_(0, size)
            outputs.append(forward(theta[None], x).flatten())
        z = torch.cat(outputs)
        z = z[~z.isnan()]
        return (float(z.min()), float(z.max())) if len(z) else (-math.inf, math.inf)

    try:
        (low, high), (lower, higher) = reach(_LARGE), reach(_HUGE)
    except (ValueError, RuntimeError, IndexError):  # the module refuses such parameters
        return -math.inf, math.inf
    # A range that overflowed is wider than it looks.
    return (
        min(low, lower) if lower >= low - abs(low) - 1 and lower > -(_HUGE**2) else -math.inf,
        max(high, higher) if higher <= high + abs(high) + 1 and higher < _HUGE**2 else math.inf,
    )
