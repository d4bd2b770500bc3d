"""A module's outputs on made-up inputs, of the same shape as the data's.

model.pt may hold no row of the data, so these are what later shows that the module's code changed.
"""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from runner.sources.nested import agree

Probe = tuple[Tensor, Tensor]  # inputs, and the first of their outputs

_MOST_OUTPUTS = 1000
_SAME_OUTPUTS = 2e-3  # relative; rounding on another machine or device stays below it


def taken(outputs: Callable[[Tensor], Tensor], like: Tensor | None) -> Probe | None:
    """None if the module accepts no such inputs."""
    if like is None:
        return None
    # Overlapping views of a few numbers, which is all that is stored.
    normal = torch.randn(sum(like.shape), generator=torch.Generator().manual_seed(0))
    for values in [normal] * like.is_floating_point() + [normal > 0, torch.ones_like(normal)]:
        x = values.to(like.dtype).as_strided(like.shape, [1] * like.dim())
        with suppress(Exception):
            z = _flat(outputs(x.contiguous()), x)[:_MOST_OUTPUTS].clone()
            if z.isfinite().all():
                return x, z
    return None


def still_holds(probe: Probe, outputs: Callable[[Tensor], Tensor]) -> bool:
    x, z = probe
    return agree(_flat(outputs(x.contiguous()), x)[: z.numel()], z.flatten(), _SAME_OUTPUTS)


def _flat(output: Tensor, x: Tensor) -> Tensor:
    return output.reshape(len(x), -1).T.flatten()
