"""Runs a module for K runs at once, as `torch.vmap` does, but with rules of our own.

Within `vmapped`, a tensor has one run's shape and hides an axis of runs. A rule shows that axis,
makes one call for all the runs, and hides it again. torch.vmap's own wrapper costs more than a
small module's whole step and cannot show the axis, so this file uses the functions beneath it.
Nothing here is trusted: rehearsal.py compares its numbers with the module's own.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

Rule = Callable[..., Any]

_vmap: Any = torch._C._functorch


@dataclass
class Vmapped(TorchFunctionMode):
    runs: int
    level: int  # among nested vmaps
    rules: Mapping[Any, Rule]  # by the torch function that each stands in for
    dropout_orders: Iterator[Sequence[int]]  # of the axes in memory, at each dropout still to come

    def hide(self, tensor: Tensor, axis: int = 0) -> Tensor:
        hidden: Tensor = _vmap._add_batch_dim(tensor, axis, self.level)
        return hidden

    def show(self, tensor: Tensor, axis: int = 0) -> Tensor:
        """A tensor that all runs share is repeated for each."""
        if is_shared(tensor):
            return tensor.expand(self.runs, *tensor.shape).movedim(0, axis)
        shown: Tensor = _vmap._remove_batch_dim(tensor, self.level, self.runs, axis)
        return shown

    def fold(self, x: Tensor) -> Tensor:
        """From each run's (N, C, ...) to (N, K * C, ...).

        Images get their channels last in memory, where pooling measures ten times as fast.
        """
        x = self.show(x, 1).flatten(1, 2)
        return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x

    def unfold(self, x: Tensor) -> Tensor:
        return self.hide(x.unflatten(1, (self.runs, -1)), 1)

    def joined(self, parameter: Tensor | None) -> Any:
        """From each run's (C, ...) to (K * C, ...)."""
        return None if parameter is None else self.show(parameter).flatten(0, 1)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        rule, options = self.rules.get(function), options or {}
        if rule and arguments:
            return rule(self, function, *arguments, **options)
        return function(*arguments, **options)


@contextmanager
def vmapped(
    runs: int, rules: Mapping[Any, Rule], dropout_orders: Iterable[Sequence[int]]
) -> Iterator[Vmapped]:
    """All runs draw the same random numbers. The rules apply while the value given is entered."""
    level = _vmap._vmap_increment_nesting(runs, "same")
    try:
        yield Vmapped(runs, level, rules, iter(dropout_orders))
    finally:
        _vmap._vmap_decrement_nesting()


def is_shared(tensor: Tensor) -> bool:
    return not _vmap.is_batchedtensor(tensor)
