"""Where each of a module's numbers lies in a run's row of theta."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import torch
from torch import Tensor, nn

from runner.errors import UserError


@dataclass(frozen=True)
class Layout:
    """First the learned parameters, then frozen ones and buffers, then any numeric attributes."""

    shapes: dict[str, torch.Size]  # by name; a tied tensor is there once
    learned: list[str]
    others: dict[str, torch.dtype]  # the tensors that are not learned
    places: dict[str, str]  # every place in the module that holds a tensor, to that tensor's name

    @classmethod
    def of(cls, module: nn.Module, attributes: bool = False) -> "Layout":
        tensors = dict([*module.named_parameters(), *module.named_buffers()])
        for name, tensor in tensors.items():
            if tensor.is_complex() or tensor.is_sparse:
                raise UserError(
                    f"The model's {name} is complex or sparse, which cannot be stored. Keep it as "
                    "a real, dense tensor and convert it in forward."
                )
        learned = [name for name, tensor in tensors.items() if tensor.requires_grad]
        others = {name: t.dtype for name, t in tensors.items() if not t.requires_grad}
        shapes = {name: tensors[name].shape for name in (*learned, *others)}
        names = {id(tensor): name for name, tensor in tensors.items()}
        places: dict[str, str] = {}
        for prefix, layer in module.named_modules():  # a layer that is used twice comes once
            own = [
                *layer.named_parameters(prefix, recurse=False, remove_duplicate=False),
                *layer.named_buffers(prefix, recurse=False, remove_duplicate=False),
            ]
            places |= {place: names[id(tensor)] for place, tensor in own}
            for key, value in vars(layer).items() if attributes else ():
                if type(value) in (bool, int, float) and key != "training" and key[:4] != "_is_":
                    shapes[f"{prefix}.{key}".removeprefix(".")] = torch.Size()
        return cls(shapes, learned, others, places)

    @cached_property
    def sizes(self) -> list[int]:
        return [shape.numel() for shape in self.shapes.values()]

    @property
    def size(self) -> int:
        return sum(self.sizes)

    @property
    def trainable(self) -> int:
        return sum(self.sizes[: len(self.learned)])

    def views(self, theta: Tensor) -> dict[str, Tensor]:
        """Of one run (P,), or of a stack (K, P)."""
        pieces = zip(self.shapes.items(), theta.split(self.sizes, -1), strict=True)
        return {name: flat.view((*theta.shape[:-1], *shape)) for (name, shape), flat in pieces}

    @contextmanager
    def placed(self, tensors: dict[str, Tensor], module: nn.Module) -> Iterator[None]:
        """Meanwhile `module` holds `tensors`, as under `functional_call`, but at far less cost.

        Afterwards `tensors` has any buffer that the module assigned anew.
        """
        swapped = []
        for place, name in self.places.items():
            *path, key = place.split(".")
            layer: Any = module
            for child in path:
                layer = layer._modules[child]
            holder = layer._parameters if key in layer._parameters else layer._buffers
            swapped.append((holder, key, name, holder[key]))
            holder[key] = tensors[name]
        try:
            yield
        finally:
            for holder, key, name, before in swapped:
                tensors[name], holder[key] = holder[key], before

    def read(self, module: nn.Module, dtype: torch.dtype) -> Tensor:
        device = next(module.parameters()).device
        pieces = []
        for name, shape in self.shapes.items():
            value = torch.as_tensor(_attribute(module, name), dtype=dtype, device=device)
            if value.shape != shape:
                raise UserError(f"The model's {name} changes its shape. Give it a fixed one.")
            pieces.append(value.detach().flatten())
        return torch.cat(pieces)

    def write(self, theta: Tensor, module: nn.Module) -> None:
        for name, value in self.views(theta).items():
            assign(module, name, value)


@torch.no_grad()
def assign(module: nn.Module, name: str, value: Tensor) -> None:
    """Set a tensor or a numeric attribute, keeping its type."""
    own = _attribute(module, name)
    if not isinstance(own, Tensor):
        path, _, key = name.rpartition(".")
        number = value.item()
        setattr(module.get_submodule(path), key, type(own)(number) if number % 1 == 0 else number)
    elif own.is_floating_point() or not torch.equal(own.to(value), value):
        own.copy_(value)  # a whole number too large for a float stays exact unless it changed


def _attribute(module: nn.Module, name: str) -> Any:
    return reduce(getattr, name.split("."), module)
