"""A fully connected layer for a stack: a matrix of each output's weights and then its bias."""

import torch
from torch import Tensor, nn

from runner import torch_internals

WIDE = 12  # inputs, from which a matrix product is bound by arithmetic and not by memory

# From these sizes oneDNN measures 1.7 times as fast as torch's default product, which leaves
# AVX-512 unused on some processors. Without AVX-512 it measures slower.
USES_ONEDNN = torch_internals.HAS_ONEDNN and torch.backends.cpu.get_cpu_capability() == "AVX512"
_ONEDNN_ROWS, _ONEDNN_PRODUCTS = 16, 2e6
ONEDNN_LAYER = 2e7  # products, from which that also pays for a layer's conversions under autograd


def views(flat: Tensor, outputs: int, prefix: str = "") -> dict[str, Tensor]:
    """A layer's part of theta (..., P), named and shaped as `nn.Linear` has it."""
    matrix = flat.unflatten(-1, (outputs, -1))
    return {f"{prefix}weight": matrix[..., :-1], f"{prefix}bias": matrix[..., -1]}


def by_runs(left: Tensor, right: Tensor) -> Tensor:
    """(K, A, B) @ (K, B, C), or @ (B, C), which is then one matrix product for all the runs."""
    if right.dim() == 3:
        return torch.bmm(left, right)
    return product(left.flatten(0, 1), right).view(*left.shape[:2], -1)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As `functional.linear`, under autograd too."""
    large = x.numel() * len(weight) > ONEDNN_LAYER and min(weight.shape) > WIDE
    if large and _suits_onednn(x):
        rows = x.reshape(-1, x.shape[-1]).to_mkldnn()
        z: Tensor = torch.ops.aten.mkldnn_linear(rows, weight, bias).to_dense()
        return z.view(*x.shape[:-1], -1)
    return nn.functional.linear(x, weight, bias)


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`"""
    rows = len(left)
    large = rows >= _ONEDNN_ROWS and min(right.shape) > WIDE
    large = large and rows * right.numel() > _ONEDNN_PRODUCTS
    if large and _suits_onednn(left):
        if not right.T.is_contiguous():
            right = right.contiguous()  # on a strided slice oneDNN is a thousand times slower
        return torch_internals.onednn_linear(left, right.T)
    return torch.mm(left, right)


def _suits_onednn(x: Tensor) -> bool:
    return USES_ONEDNN and x.is_cpu and x.dtype == torch.float32
