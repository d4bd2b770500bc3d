"""Every use of torch's private names. A new release of torch is checked here.

None is needed for a right answer. A name is looked up only when it is used, and where one is
missing the caller falls back: a stack to the plain loop, and oneDNN to torch's default product.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

SCHEDULERS_MARK = "_opt_called"  # a scheduler sets it on its optimizer, only to warn by
WEIGHT_NORM = getattr(torch, "_weight_norm", None)


# Beneath torch.vmap, whose own wrapper costs more than a small module's whole step.


@contextmanager
def vmap_level(runs: int) -> Iterator[int]:
    """All runs draw the same random numbers."""
    level = torch._C._functorch._vmap_increment_nesting(runs, "same")
    try:
        yield level
    finally:
        torch._C._functorch._vmap_decrement_nesting()


def hide_axis(tensor: Tensor, axis: int, level: int) -> Tensor:
    return torch._C._functorch._add_batch_dim(tensor, axis, level)


def show_axis(tensor: Tensor, axis: int, level: int, runs: int) -> Tensor:
    return torch._C._functorch._remove_batch_dim(tensor, level, runs, axis)


def hides_axis(tensor: Tensor) -> bool:
    return torch._C._functorch.is_batchedtensor(tensor)


@cache
def opened(function: Any) -> Callable[..., Any]:
    """A function of `nn.functional` that shows a `TorchFunctionMode` its calls, and not itself."""
    names = function.__globals__ | {"has_torch_function": lambda tensors: False}
    return FunctionType(function.__code__, names, argdefs=function.__defaults__)


def written_out(function: Any, *arguments: Any) -> Any:
    """A recurrent layer such as `torch.gru`, in the small steps that vmap can batch."""
    return getattr(torch.ops.aten, function.__name__).input.decompose(*arguments)


# Modules.


def holder_of(layer: nn.Module, key: str) -> dict[str, Any]:
    """The dict in which a layer keeps a parameter or buffer. Any tensor can be put there."""
    return layer._parameters if key in layer._parameters else layer._buffers


def has_backward_hook(thing: nn.Module | Tensor) -> bool:
    if isinstance(thing, nn.Module):
        return bool(thing._backward_hooks or thing._backward_pre_hooks)
    return bool(thing._backward_hooks or thing._post_accumulate_grad_hooks)


# oneDNN.

HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `functional.linear`, but without autograd."""
    z: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return z
