"""How large a step is. Stacks, chunks and threads are sized by it, and never by a clock, so they
are the same from one launch to the next.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

BLOCK_VALUES = 2**22  # that one forward pass may hold, for all its runs
_PARAMETER_COPIES = 4  # in a step: the parameters, their gradient and two slots

# Rough seconds on one core, which need be right only within a factor of three.
_CALL = 1e-5  # for each call to torch, with its share of the backward pass
_VALUE = 6e-10  # for each value that is computed, forward and back
_PRODUCT = 4e-11  # for each multiplication of the forward pass, with its two of the backward pass


@dataclass(frozen=True)
class Size:
    parameters: int  # that are trained
    calls: int  # to torch, in a step
    width: int  # values for each row that depend on those parameters
    products: int  # multiplications for each row
    shared_width: int = 0  # the other values for each row, as in a frozen backbone
    shared_products: int = 0  # those of the `products` that give such values
    quickened: int = 0  # the values for each row that a stack has sooner: images and dropout masks
    has_fused_layers: bool = False  # attention or recurrence, which a real module scores soonest

    def trained_part(self) -> "Size":
        own = self.products - self.shared_products
        return replace(self, products=own, shared_width=0, shared_products=0)

    @property
    def is_mostly_frozen(self) -> bool:
        return 2 * self.shared_products > self.products

    def runs_per_block(self, rows: int, values: int = BLOCK_VALUES) -> int:
        """Whose step on so many rows fits in `values`, or in what the shared part needs anyway."""
        each = rows * self.width + _PARAMETER_COPIES * self.parameters
        return max(values, rows * self.shared_width) // each

    @property
    def rows_to_score(self) -> int:
        """At once, so that the values of the runs that are scored together fit a block."""
        runs = 2 if self.has_fused_layers else 16
        return BLOCK_VALUES // (runs * (self.width + self.shared_width))

    @property
    def fixed_seconds(self) -> float:
        """The part of a step that a stack pays once. This is why stacks are fast."""
        return self.calls * _CALL

    def seconds(self, rows: float) -> float:
        """The part of a step that each run adds."""
        values = rows * (self.width + self.shared_width) + 2 * self.parameters
        return values * _VALUE + rows * self.products * _PRODUCT


class Counter(TorchFunctionMode):
    """Counts the work of the torch calls that are made within it."""

    def __init__(self) -> None:
        self.calls = self.values = self.shared_values = self.products = self.shared_products = 0
        self.quickened, self.has_fused_layers = 0, False

    def size(self, module: nn.Module, rows: int) -> Size:
        return Size(
            parameters=sum(p.numel() for p in module.parameters() if p.requires_grad),
            calls=5 * self.calls,  # autograd and vmap make each call dearer
            width=max(1, self.values // rows),
            products=self.products // rows,
            shared_width=self.shared_values // rows,
            shared_products=self.shared_products // rows,
            quickened=self.quickened // rows,
            has_fused_layers=self.has_fused_layers,
        )

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        returned = function(*arguments, **options or {})
        output = returned[0] if isinstance(returned, tuple) and returned else returned
        if not isinstance(output, Tensor):
            return returned
        self.calls += 1
        given = [item for a in arguments for item in (a if isinstance(a, list) else [a])]
        weights = [w for w in given if isinstance(w, nn.Parameter) and w.dim() > 1]
        products = sum(output.numel() * weight[0].numel() for weight in weights)
        self.products += products
        drops = function is nn.functional.dropout and options["training"] and options["p"]
        if drops or function is nn.functional.conv2d:
            self.quickened += output.numel()
        inside = _values_inside(function, arguments, output, weights)
        self.has_fused_layers |= bool(inside and output.requires_grad)
        values = output.numel() + inside
        if output.requires_grad:
            self.values += values
        else:
            self.shared_values += values
            self.shared_products += products
        return returned


def _values_inside(function: Any, arguments: Any, output: Tensor, weights: list[Any]) -> int:
    """That a fused layer computes on its way: attention's weights, or a recurrent layer's gates."""
    if function is nn.functional.scaled_dot_product_attention and len(arguments) > 1:
        return int(output.shape[:-1].numel() * arguments[1].shape[-2])
    if function is nn.functional.multi_head_attention_forward:
        _, key, _, _, heads, *_ = arguments
        return int(output.shape[:-1].numel() * heads * len(key)) + 4 * output.numel()
    if function in (torch.lstm, torch.gru):
        return output.shape[:-1].numel() * sum(map(len, weights))
    return 0
