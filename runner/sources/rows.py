"""A table's encoded inputs, (D, N) in the data's own units, as scaled tensors on the CPU."""

import numpy as np
import torch
from torch import Tensor

from runner.data.scaling import Scaling


def as_tensor(
    x: np.ndarray, shape: tuple[int, ...], scaling: Scaling, dtype: torch.dtype
) -> Tensor:
    """(N, *shape), for a module."""
    if scaling.keeps_type:
        rows = torch.from_numpy(np.require(x.T, requirements=["C", "W"]))
        rows = rows.to(dtype) if rows.is_floating_point() else rows
    else:
        rows = torch.empty(x.shape[::-1], dtype=dtype)
        scaling.scale_into(x, out=rows.numpy().T)
    return rows.view(len(rows), *shape)


def with_ones(x: np.ndarray, scaling: Scaling, dtype: torch.dtype) -> Tensor:
    """(N, D + 1), for a built-in network. It is stored input by input, which suits its products."""
    flat = torch.ones(len(x) + 1, x.shape[1], dtype=dtype)
    scaling.scale_into(x, out=flat.numpy()[:-1])
    return flat.T
