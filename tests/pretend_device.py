"""A second device without the hardware. Its tensors are `meta` to torch, but keep their values.

As on a GPU, a call that mixes them with the CPU's tensors fails, and so does `numpy()`.
"""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
MAY_MIX = aten.copy_.default, aten.index.Tensor, aten.index_put_.default


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, real):
        layout = {"strides": real.stride(), "storage_offset": real.storage_offset()}
        made = cls._make_wrapper_subclass(
            cls, real.shape, dtype=real.dtype, device="meta", **layout
        )
        made.real_values = real
        return made

    def tolist(self):
        return self.real_values.tolist()

    def data_ptr(self):
        return self.real_values.data_ptr()

    def is_set_to(self, other):
        return self.real_values.is_set_to(other.real_values)

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        options = options or {}
        tensors = [t for t in tree_leaves((arguments, options)) if isinstance(t, torch.Tensor)]
        is_there = any(isinstance(t, cls) for t in tensors)
        if is_there and function not in MAY_MIX and any(t.is_cpu and t.dim() for t in tensors):
            raise RuntimeError(f"{function} got tensors on two devices")
        given, named = tree_map_only(cls, lambda t: t.real_values, (arguments, options))
        if named.get("device"):
            is_there, named["device"] = named["device"].type == "meta", "cpu"
        found = function(*given, **named)
        if not is_there or (function is aten.copy_.default and arguments[0].is_cpu):
            return found
        found = tree_map_only(torch.Tensor, cls, found)
        return return_and_correct_aliasing(function, arguments, options, found)


class Making(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        return Elsewhere.__torch_dispatch__(function, types, arguments, options)


class FromValues(TorchFunctionMode):
    """Torch would drop these values before it dispatches."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        if function is torch.Tensor.new_tensor:
            return torch.tensor(arguments[1], dtype=arguments[0].dtype).to(arguments[0].device)
        if function is torch.Tensor.__getitem__:
            index = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
            lists = (torch.tensor(i).long() if isinstance(i, list) else i for i in index)
            return function(arguments[0], tuple(lists))
        if function is torch.tensor and "device" in options:
            return function(*arguments, **options | {"device": "cpu"}).to(options["device"])
        return function(*arguments, **options)


@contextmanager
def pretending(monkeypatch):
    """Within it, runner's `cuda` is that device."""
    real_autocast = torch.autocast
    with monkeypatch.context() as patch, FromValues(), Making():
        patch.setattr(torch, "autocast", lambda _, *more, **own: real_autocast("cpu", *more, **own))
        patch.setattr(torch, "inference_mode", lambda on=True: torch.set_grad_enabled(not on))
        patch.setattr("runner.setup.outputs.device_of", lambda name: torch.device("meta"))
        yield
