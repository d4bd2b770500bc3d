"""A fully connected layer for a stack: a matrix of each output's weights and then its bias."""

import torch
from torch import Tensor, nn

WIDE = 12  # inputs, from which a matrix product is bound by arithmetic and not by memory

# From these sizes oneDNN measures 1.7 times as fast as torch's default product.
_ONEDNN_ROWS, _ONEDNN_PRODUCTS = 16, 2e6
ONEDNN_LAYER = 2e7  # products, from which that also pays for a layer's conversions under autograd
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)


def drawn(inputs: int, outputs: int, distribution: str = "torch") -> Tensor:
    """Weights and then biases, in torch's order, so that a seed gives torch's own start."""
    weight, bias = torch.zeros(outputs, inputs), torch.zeros(outputs, 1)
    for values in (weight, bias):
        if distribution == "torch":
            values.uniform_(-(inputs**-0.5), inputs**-0.5)
        elif distribution == "normal":
            values.normal_()
        elif distribution == "uniform":
            values.uniform_()
    return torch.cat([weight, bias], dim=1).flatten()


def read(layer: nn.Module) -> Tensor:
    return torch.column_stack(list(layer.parameters())).detach().flatten()


def by_runs(left: Tensor, right: Tensor) -> Tensor:
    """(K, A, B) @ (K, B, C), or @ (B, C), which is then one matrix product for all the runs."""
    if right.dim() == 3:
        return torch.bmm(left, right)
    return product(left.flatten(0, 1), right).view(*left.shape[:2], -1)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As `functional.linear`, under autograd too."""
    large = x.numel() * len(weight) > ONEDNN_LAYER and min(weight.shape) > WIDE and x.dim() == 2
    if large and _suits_onednn(x):
        z: Tensor = torch.ops.aten.mkldnn_linear(x.to_mkldnn(), weight, bias).to_dense()
        return z
    return nn.functional.linear(x, weight, bias)


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`"""
    rows = len(left)
    large = rows >= _ONEDNN_ROWS and min(right.shape) > WIDE
    large = large and rows * right.numel() > _ONEDNN_PRODUCTS
    if large and _suits_onednn(left):
        if not right.T.is_contiguous():
            right = right.contiguous()  # on a strided slice oneDNN is a thousand times slower
        return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
    return torch.mm(left, right)


def _suits_onednn(x: Tensor) -> bool:
    return _HAS_ONEDNN and x.is_cpu and x.dtype == torch.float32
