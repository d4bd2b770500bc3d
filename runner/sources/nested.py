"""A batch is a tensor, or any nesting of dicts, lists and tuples that holds some."""

import copy
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor

Batch = Any

_SAME = 1e-4  # relative; rounding on another machine or thread count stays below it
_DIGESTED = 2**18  # values of a large tensor, about, that stand for them all


def tensors_in(batch: Batch) -> Iterator[Tensor]:
    if isinstance(batch, Tensor):
        yield batch
    elif isinstance(batch, (list, tuple)):
        for inner in batch:
            if not isinstance(inner, (int, float, type(None))):  # most arguments of a call are
                yield from tensors_in(inner)
    elif isinstance(batch, Mapping):
        yield from tensors_in(list(batch.values()))


def _held_by(batch: Batch) -> Iterator[Tensor]:
    """A batch of the user's own class has its tensors as attributes."""
    is_nesting = isinstance(batch, Tensor | Mapping | list | tuple)
    return tensors_in(batch if is_nesting else getattr(batch, "__dict__", ()))


def rows_in(batch: Batch) -> int:
    """The length of its first tensor."""
    return next((len(tensor) for tensor in _held_by(batch) if tensor.dim()), 1)


def bytes_in(batch: Batch) -> int:
    return sum(tensor.to_dense().nbytes for tensor in _held_by(batch))


def mapped(change: Callable[[Tensor], Tensor], batch: Batch) -> Batch:
    """A batch of the same kinds, with each tensor changed. It shares no container with `batch`."""
    if isinstance(batch, Tensor):
        return change(batch)
    if isinstance(batch, MutableMapping):
        changed = copy.copy(batch)
        for key, inner in batch.items():
            changed[key] = mapped(change, inner)
        return changed
    if isinstance(batch, list | tuple):
        items = [mapped(change, inner) for inner in batch]
        return batch._make(items) if hasattr(batch, "_make") else type(batch)(items)
    return copy.deepcopy(batch)


def first_row(batch: Batch) -> Batch:
    return mapped(lambda tensor: tensor[:1] if tensor.dim() else tensor, batch)


def digest(batch: Batch) -> list[float]:
    """Two numbers that tell batches apart, but that rounding barely moves. See `agree`."""
    size, projection = 0.0, 0.0
    for tensor in _held_by(batch):
        values = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        values = values.detach().to_dense().flatten()
        values = values[:: len(values) // _DIGESTED | 1].cpu().double().nan_to_num(0, 0, 0)
        size += float(values.norm())
        projection += float(values @ torch.arange(len(values), dtype=torch.float64).cos_())
    return [size, projection]


def agree(found: Any, expected: Any, tolerance: float = _SAME) -> bool:
    """Whether two tensors, or lists of numbers, are equal but for rounding."""
    found, expected = (torch.as_tensor(v).cpu().double().nan_to_num() for v in (found, expected))
    if found.shape != expected.shape:
        return False
    return bool((found - expected).norm() <= tolerance * expected.norm())
