"""Notices what a user's object remembers outside its parameters, buffers and `state_dict`.

Such state cannot be stacked or stored, so its presence decides how a run trains and resumes.
"""

import logging
import random
import re
import weakref
import zlib
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator, Mapping
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runner.torch_internals import SCHEDULERS_MARK

_NOT_ITS_OWN = type, ModuleType, logging.Logger, weakref.ref

# Torch keeps these itself, and runner sets or stores them.
_MANAGED = {
    nn.Module: ("training",),
    torch.optim.Optimizer: ("state", "param_groups", SCHEDULERS_MARK),
}


def of(thing: object, with_tensors: bool = False) -> dict[str, str]:
    """A short description of each value that `thing` holds, by attribute path.

    A module's parameters and buffers are left out, unless `with_tensors`.
    """
    seen: dict[int, object] = {}  # the values too, so that no id is used again
    if isinstance(thing, nn.Module) and not with_tensors:
        seen = {id(tensor): tensor for tensor in (*thing.parameters(), *thing.buffers())}
    return dict(_walk(thing, "", seen))


def changes(before: dict[str, str], after: dict[str, str]) -> list[str]:
    """The paths of the attributes that differ."""
    differing = [path for path in before | after if before.get(path) != after.get(path)]
    return [path.replace("._modules", "").replace("._buffers", "")[1:] for path in differing]


def is_storable(value: object) -> bool:
    """Whether `torch.load` reads it back without running code."""
    if isinstance(value, Mapping):
        known = type(value) in (dict, OrderedDict, Counter)
        return known and all(map(is_storable, (*value, *value.values())))
    if type(value) in (list, tuple):
        return all(map(is_storable, value))  # type: ignore[call-overload]
    return isinstance(value, Tensor) or type(value) in (bool, int, float, str, type(None))


def _walk(value: Any, path: str, seen: dict[int, object]) -> Iterator[tuple[str, str]]:
    if isinstance(value, bool | int | float | str | np.generic | None):
        yield path, repr(value)
    elif id(value) not in seen and not isinstance(value, _NOT_ITS_OWN):
        seen[id(value)] = value
        contents = _contents(value)
        if contents is None:
            yield path, summary(value)
        for name, inner in (contents or {}).items():
            yield from _walk(inner, f"{path}.{name}", seen)


def _contents(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Tensor | np.ndarray | random.Random):
        return None
    if isinstance(value, Mapping):
        return {key if isinstance(key, str) else i: value[key] for i, key in enumerate(value)}
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        return {name: cell.cell_contents for name, cell in cells} | vars(value)
    if isinstance(value, MethodType):
        return {"self": value.__self__}
    if isinstance(value, partial):
        return {"function": value.func, **value.keywords}
    if hasattr(value, "__dict__"):
        managed = [name for kind in _MANAGED if isinstance(value, kind) for name in _MANAGED[kind]]
        return {name: inner for name, inner in vars(value).items() if name not in managed}
    return None


def summary(value: Any) -> str:
    """Short, and equal for equal values."""
    if isinstance(value, Tensor) and nn.parameter.is_lazy(value):
        return "lazy"
    if isinstance(value, torch.Generator):
        value = value.get_state()
    if isinstance(value, Tensor):
        flat = value.detach().to_dense().resolve_conj().cpu().flatten()
        value = flat.contiguous().view(torch.uint8).numpy()
    if isinstance(value, np.ndarray):
        return str(zlib.crc32(np.ascontiguousarray(value).data if value.size else b""))
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.random.RandomState | random.Random):
        return repr(value.__getstate__())
    return re.sub(r" at 0x\w+", "", repr(value))  # an address is no state
