"""Builds a run's module, and tells what training has changed in it."""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from runner import limits, usercode
from runner.errors import Unrepeatable, UserError
from runner.parts import hidden_state
from runner.sources.nested import mapped
from runner.training.features import Features, keeps_statistics
from runner.training.state import Weights

_EXTRA_STATE = "_extra_state"  # a module's `get_extra_state()`, as its state_dict names it


class Tracked:
    """A module, with a record of how it was built."""

    def __init__(
        self, module: nn.Module, varying: frozenset[str], frozen: dict[str, Tensor]
    ) -> None:
        """It takes the `frozen` tensors in place of its own. See `Factory` for `varying`."""
        self.module, self.shared = module, frozen
        self.training: bool | None = None
        self.features: Features | None = None  # of its frozen front, where those are remembered
        self.left_in_eval = list(_left_in_eval(module))
        for name, tensor in frozen.items():
            _part(module, name).data = tensor
        self.built = {
            name: hidden_state.summary(value)
            for name, value in self._own_values().items()
            if not (_trains(value) or name in varying or name.endswith(_EXTRA_STATE))
        }

    def set_mode(self, training: bool) -> None:
        if training == self.training:
            return
        self.training = training
        if not training:
            self.module.eval()
            return
        self.module.train()
        for part in self.left_in_eval:
            part.eval()

    def in_use(self) -> AbstractContextManager[None]:
        """Around the calls that training and scoring make."""
        return self.features.serving(self.module) if self.features else nullcontext()

    def changed(self) -> dict[str, Any]:
        """The values that train, or that a newly built module would not have."""
        return {
            name: value
            for name, value in self._own_values().items()
            if name not in self.built or self.built[name] != hidden_state.summary(value)
        }

    def weights(self) -> Weights:
        """A copy of those, on the CPU."""
        return mapped(lambda tensor: tensor.detach().to("cpu", copy=True), self.changed())

    def load(self, weights: Weights) -> None:
        """Parameters come last, as an attribute may share one's memory until the first call."""
        parameters = dict(self.module.named_parameters())
        for name in sorted(weights, key=parameters.__contains__):
            assign(self.module, name, weights[name])

    def frozen(self) -> dict[str, Tensor]:
        """The parameters that another module of this seed would have too."""
        parameters = self.module.named_parameters()
        return {name: p.data for name, p in parameters if name in self.built}

    def _own_values(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in values_of(self.module).items()
            if name not in self.shared or not value.is_set_to(self.shared[name])
        }


@dataclass(frozen=True)
class Factory:
    build: Callable[[], nn.Module]  # draws from the global generators
    name: str
    device: torch.device
    dtype: torch.dtype | None  # None: as it is built
    first_call: Callable[[nn.Module], object] | None = None  # which sizes lazy layers
    copies: bool = False  # whether `build` uses objects that outlive it, and are the caller's
    varying: frozenset[str] = frozenset()  # the values that a seed does not fix

    def __call__(self, frozen: dict[str, Tensor] | None = None) -> Tracked:
        module = self._built()
        if self.copies:
            module = copy.deepcopy(module)
        if self.dtype:  # unlike `to`, these leave complex tensors complex
            module.double() if self.dtype == torch.float64 else module.float()
        module.to(self.device)
        if self.first_call and any(map(nn.parameter.is_lazy, _tensors(module))):
            modes = {layer: layer.training for layer in module.modules()}
            module.eval()
            with torch.no_grad():
                self.first_call(module)
            for layer, training in modes.items():
                layer.training = training
        return Tracked(module, self.varying, frozen or {})

    def inspected(self) -> tuple["Factory", torch.dtype]:
        """With what two modules of one seed show, and their precision. Neither is changed."""
        modules = []
        for _ in range(2):
            with usercode.seeded(0):
                modules.append(self._built())
        first, second = map(values_of, modules)
        learned = [v for v in first.values() if _trains(v)]
        if not learned:
            raise UserError(f"{self.name} has no parameters to train. Add some.")
        size = sum(p.numel() for p in learned if not nn.parameter.is_lazy(p))
        limits.PARAMETERS.check(size, "Use a smaller model, or freeze a part of it.")
        varying = {
            name
            for name, value in first.items()
            if not _trains(value)
            and hidden_state.summary(value) != hidden_state.summary(second.get(name))
        }
        copies = not _parts(modules[0]).isdisjoint(_parts(modules[1]))
        dtype = self.dtype or torch.promote_types(learned[0].dtype.to_real(), torch.float32)
        return replace(self, copies=copies, varying=frozenset(varying)), dtype

    def _built(self) -> nn.Module:
        module = self.build()
        if not isinstance(module, nn.Module):
            raise UserError(f"{self.name} must give a torch.nn.Module. Subclass that.")
        return module


def values_of(module: nn.Module) -> dict[str, Any]:
    """Its parameters and buffers, and the numbers and tensors among its plain attributes."""
    values = dict[str, Any](chain(module.named_parameters(), module.named_buffers()))
    for prefix, layer in module.named_modules():
        for key, value in vars(layer).items():
            is_tensor = isinstance(value, Tensor) and not isinstance(value, nn.Parameter)
            if is_tensor or (type(value) in (bool, int, float) and key != "training"):
                values[f"{prefix}.{key}".removeprefix(".")] = value
        if type(layer).get_extra_state is not nn.Module.get_extra_state:
            extra = layer.get_extra_state()
            if hidden_state.is_storable(extra):
                values[f"{prefix}.{_EXTRA_STATE}".removeprefix(".")] = extra
    return values


@torch.no_grad()
def assign(module: nn.Module, name: str, value: Any) -> None:
    """In place where the shape allows, so that whatever shares the tensor follows."""
    path, _, key = name.rpartition(".")
    layer = _part(module, path)
    own = getattr(layer, key, None)
    if key == _EXTRA_STATE:
        layer.set_extra_state(copy.deepcopy(value))
    elif isinstance(own, Tensor) and isinstance(value, Tensor) and own.shape == value.shape:
        own.copy_(value)
    elif isinstance(own, nn.Parameter):
        raise Unrepeatable(f"The model's {name} no longer has its stored shape. Restore its code.")
    elif isinstance(value, Tensor):
        setattr(layer, key, value.to(next(module.parameters()).device, copy=True))
    else:
        setattr(layer, key, value)


def _part(module: nn.Module, path: str) -> Any:
    """Unlike `get_submodule`, this serves scripted modules too."""
    return attrgetter(path)(module) if path else module


def _left_in_eval(module: nn.Module, in_eval: bool = False) -> Iterator[nn.Module]:
    """The largest parts that came in eval mode, if nothing in them trains.

    Pretrained models all come so, and are meant to train with dropout. Within one that trains,
    only the frozen parts with running statistics count, as training would overwrite those.
    """
    parameters = list(module.parameters())
    if module.training or any(map(_trains, parameters)):
        for child in module.children():
            yield from _left_in_eval(child, in_eval or not module.training)
    elif not in_eval or (parameters and any(map(keeps_statistics, module.modules()))):
        yield module


def _trains(value: Any) -> bool:
    return isinstance(value, nn.Parameter) and value.requires_grad


def _tensors(module: nn.Module) -> Iterator[Tensor]:
    return (value for value in values_of(module).values() if isinstance(value, Tensor))


def _parts(module: nn.Module) -> set[int]:
    """The addresses of its layers and of its tensors' memory."""
    dense = [t for t in _tensors(module) if not nn.parameter.is_lazy(t) and not t.is_sparse]
    return {*map(id, module.modules()), *(t.untyped_storage().data_ptr() for t in dense)} - {0}
