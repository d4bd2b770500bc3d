"""Runs a module for K runs at once, as `torch.vmap` does, but with rules of our own.

Within `vmapped`, a tensor has one run's shape and hides an axis of runs. A rule shows that axis,
makes one call for all the runs, and hides it again. A single run needs no such axis.
Nothing here is trusted: check.py compares its numbers with the plain module's.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from runner import torch_internals
from runner.sources.nested import tensors_in
from runner.stacking.dropout import Masks

Rule = Callable[..., Any]


class Rules(NamedTuple):
    """By the torch function that each stands in for."""

    own: Mapping[Any, Rule]  # for a call with a tensor that differs from run to run
    shared: Mapping[Any, Rule]  # for any other, as in a frozen backbone: it serves all the runs


@dataclass
class Vmapped(TorchFunctionMode):
    runs: int
    level: int | None  # among nested vmaps
    rules: Rules
    masks: Masks

    def hide(self, tensor: Tensor, axis: int = 0) -> Tensor:
        if self.level is None:
            return tensor.squeeze(axis)
        return torch_internals.hide_axis(tensor, axis, self.level)

    def show(self, tensor: Tensor, axis: int = 0) -> Tensor:
        """A tensor that all runs share is repeated for each."""
        if self.level is None or is_shared(tensor):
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
        options, rule = options or {}, self.rules.shared.get(function)
        given = tensors_in((*arguments, *options.values()))
        if self.runs > 1 and function in self.rules.own and not all(map(is_shared, given)):
            rule = self.rules.own[function]
        if rule and arguments:
            return rule(self, function, *arguments, **options)
        return function(*arguments, **options)


@contextmanager
def vmapped(runs: int, rules: Rules, masks: Masks) -> Iterator[Vmapped]:
    """All runs draw the same random numbers. The rules apply while the value given is entered."""
    with torch_internals.vmap_level(runs) if runs > 1 else nullcontext() as level:
        yield Vmapped(runs, level, rules, masks)


def is_shared(tensor: Tensor) -> bool:
    return not torch_internals.hides_axis(tensor)
