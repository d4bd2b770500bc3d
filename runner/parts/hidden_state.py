"""Notices what a user's object remembers outside its parameters, buffers and `state_dict`.

Such state cannot be stacked or stored, so its presence decides how a run trains and resumes.
"""

import logging
import random
import re
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# Torch keeps these itself, and runner sets or stores them.
_MANAGED = {nn.Module: ("training",), torch.optim.Optimizer: ("state", "param_groups")}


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


def _walk(value: Any, path: str, seen: dict[int, object]) -> Iterator[tuple[str, str]]:
    if isinstance(value, bool | int | float | str | np.generic | None):
        yield path, repr(value)
    elif id(value) not in seen and not isinstance(value, type | ModuleType | logging.Logger):
        seen[id(value)] = value
        contents = _contents(value)
        if contents is None:
            yield path, _summary(value)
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


def _summary(value: Any) -> str:
    if isinstance(value, torch.Generator):
        value = value.get_state()
    if isinstance(value, Tensor):
        value = value.detach().to_dense().cpu().flatten().contiguous().view(torch.uint8).numpy()
    if isinstance(value, np.ndarray):
        return str(zlib.crc32(value.tobytes()))
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.random.RandomState | random.Random):
        return repr(value.__getstate__())
    return re.sub(r" at 0x\w+", "", repr(value))  # an address is no state
