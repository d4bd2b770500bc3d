"""Runs a module for K runs at once, as `torch.vmap` does, but with rules of our own.

Within `vmapped`, a tensor has one run's shape and hides an axis of runs. A rule shows that axis,
makes one call for all the runs, and hides it again.
Nothing here is trusted: check.py compares its numbers with the plain module's.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import dropout
from torch.overrides import TorchFunctionMode

from runner import torch_internals
from runner.sources.nested import tensors_in

Rule = Callable[..., Any]

_ALWAYS = {dropout, *torch_internals.MAY_PACK_ROWS}  # their rules apply to shared tensors too


@dataclass
class Vmapped(TorchFunctionMode):
    runs: int
    level: int  # among nested vmaps
    rules: Mapping[Any, Rule]  # by the torch function that each stands in for
    dropout_orders: Iterator[Sequence[int]]  # of the axes in memory, at each dropout still to come

    def hide(self, tensor: Tensor, axis: int = 0) -> Tensor:
        return torch_internals.hide_axis(tensor, axis, self.level)

    def show(self, tensor: Tensor, axis: int = 0) -> Tensor:
        """A tensor that all runs share is repeated for each."""
        if is_shared(tensor):
            return tensor.expand(self.runs, *tensor.shape).movedim(0, axis)
        return torch_internals.show_axis(tensor, axis, self.level, self.runs)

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
        if rule and arguments and (function in _ALWAYS or not _all_shared(arguments, options)):
            return rule(self, function, *arguments, **options)
        return function(*arguments, **options)


@contextmanager
def vmapped(
    runs: int, rules: Mapping[Any, Rule], dropout_orders: Iterable[Sequence[int]]
) -> Iterator[Vmapped]:
    """All runs draw the same random numbers. The rules apply while the value given is entered."""
    with torch_internals.vmap_level(runs) as level:
        yield Vmapped(runs, level, rules, iter(dropout_orders))


def is_shared(tensor: Tensor) -> bool:
    return not torch_internals.hides_axis(tensor)


def _all_shared(arguments: Any, options: Any) -> bool:
    """If so, as in a frozen backbone, one plain call serves all the runs."""
    return all(map(is_shared, tensors_in([arguments, options])))
