"""The built-in models, as functions of a stack's parameters.

`theta` is (K, P): a row of P parameters for each of K runs. `x` is (D + 1, N), or (K, D + 1, N)
when the runs see different rows. Its last input is always 1, which carries the bias.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from runner.config.schema import InitConfig
from runner.training.losses import Loss

_aten = torch.ops.aten
# Each function, which may overwrite its input z, beside its derivative at z times a slope.
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], Callable[..., Tensor]]] = {
    "relu": (torch.relu_, partial(_aten.threshold_backward.grad_input, threshold=0)),
    "tanh": (torch.tanh_, _aten.tanh_backward.grad_input),
    "sigmoid": (torch.sigmoid_, _aten.sigmoid_backward.grad_input),
    "gelu": (functional.gelu, _aten.gelu_backward.grad_input),
    "silu": (functional.silu, _aten.silu_backward.grad_input),
}
_WIDE = 12  # inputs, from which a matrix product is bound by arithmetic
_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class Network:
    size: int  # P
    trainable: int  # the first so many of the P
    width: int  # values computed for each row, a measure of memory
    stacks = True  # whether runs can share a step
    users_code = False

    def start(self, seed: int) -> Tensor:
        """(P,)"""
        raise NotImplementedError

    def forward(self, theta: Tensor, x: Tensor) -> Tensor:
        """(K, N) for one output, else (K, C, N)."""
        raise NotImplementedError

    def parts(self, theta: Tensor) -> dict[str, Tensor]:
        """Views of one run's parameters (P,), named and shaped as in a torch `state_dict`."""
        raise NotImplementedError

    def join(self, parts: dict[str, Tensor]) -> Tensor:
        """The inverse of `parts`."""
        layers = list(parts.values())
        pairs = zip(layers[::2], layers[1::2], strict=True)
        return torch.cat([torch.column_stack(pair).flatten() for pair in pairs])

    def gradient(self, theta: Tensor, x: Tensor, y: Tensor, loss: Loss, scale: float) -> Tensor:
        """Of `scale` times the total loss, (K, trainable)."""
        raise NotImplementedError


class Linear(Network):
    """Parameters are a (C, D + 1) matrix: each output's weights, then its bias."""

    def __init__(self, inputs: int, outputs: int, init: InitConfig) -> None:
        self.inputs, self.outputs, self.init = inputs, outputs, init
        self.size = self.trainable = outputs * (inputs + 1)
        self.width = outputs
        self.is_narrow = outputs == 1 and inputs < _WIDE

    def start(self, seed: int) -> Tensor:
        generator = torch.Generator().manual_seed(seed)
        return _layer(self.inputs, self.outputs, generator, self.init).flatten()

    def parts(self, theta: Tensor) -> dict[str, Tensor]:
        matrix = theta.view(self.outputs, -1)
        return {"weight": matrix[:, :-1], "bias": matrix[:, -1]}

    def forward(self, theta: Tensor, x: Tensor) -> Tensor:
        if self.outputs == 1 and x.dim() == 2:
            return _product(theta, x)
        return _by_runs(theta.reshape(len(theta), self.outputs, -1), x).squeeze(1)

    def gradient(self, theta: Tensor, x: Tensor, y: Tensor, loss: Loss, scale: float) -> Tensor:
        if self.is_narrow and x.dim() == 2:
            slope = loss.slope(torch.mm(theta, x), y)
            # x @ slope.T measures up to twice as fast as slope @ x.T. With beta 0, theta is unread.
            return torch.addmm(theta.t(), x, slope.t(), beta=0, alpha=scale * loss.gain).t()
        slope = loss.slope(self.forward(theta, x), y).view(len(theta), self.outputs, -1)
        return _by_runs(slope, x.mT).flatten(1).mul_(scale * loss.gain)


class Mlp(Network):
    """Parameters are one matrix for each layer, laid out as in `Linear`."""

    def __init__(self, widths: Sequence[int], activation: str) -> None:
        self.layers, self.activation = list(pairwise(widths)), activation
        self.sizes = [outputs * (inputs + 1) for inputs, outputs in self.layers]
        self.size = self.trainable = sum(self.sizes)
        self.width = sum(widths[1:])

    def start(self, seed: int) -> Tensor:
        generator = torch.Generator().manual_seed(seed)
        return torch.cat(
            [_layer(*layer, generator, InitConfig()).flatten() for layer in self.layers]
        )

    def parts(self, theta: Tensor) -> dict[str, Tensor]:
        parts: dict[str, Tensor] = {}
        for i, (flat, layer) in enumerate(zip(theta.split(self.sizes), self.layers, strict=True)):
            matrix = flat.view(layer[1], -1)  # numbered as in nn.Sequential, between activations
            parts |= {f"{2 * i}.weight": matrix[:, :-1], f"{2 * i}.bias": matrix[:, -1]}
        return parts

    def forward(self, theta: Tensor, x: Tensor) -> Tensor:
        return self._pass(theta, x)[0]

    def gradient(self, theta: Tensor, x: Tensor, y: Tensor, loss: Loss, scale: float) -> Tensor:
        output, hidden = self._pass(theta, x)
        slope = loss.slope(output, y).view(len(theta), self.layers[-1][1], -1)
        # The true slope is `factor` times `slope`. Keeping them apart spares a pass over the rows.
        layers: list[Tensor] = []
        factor: Tensor | float = scale * loss.gain
        for weight, z, activated in reversed(hidden):
            bias = slope.sum(-1, keepdim=True)
            layers.append(torch.cat([torch.bmm(slope, activated.mT), bias], -1).mul_(factor))
            back = (weight * factor).mT
            slope, factor = (slope, back) if back.shape[2] == 1 else (torch.bmm(back, slope), 1.0)
            slope = ACTIVATIONS[self.activation][1](slope, z, grad_input=z)
        layers.append(_by_runs(slope, x.mT).mul_(factor))
        return torch.cat([layer.flatten(1) for layer in reversed(layers)], dim=1)

    def _pass(self, theta: Tensor, x: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor, Tensor]]]:
        """The output, and each later layer's weights with its input before and after activation."""
        first, *rest = theta.split(self.sizes, dim=1)
        z, hidden = _by_runs(first.view(len(theta), self.layers[0][1], -1), x), []
        for flat, (inputs, outputs) in zip(rest, self.layers[1:], strict=True):
            weight, bias = flat.view(-1, outputs, inputs + 1).split([inputs, 1], dim=-1)
            activated = ACTIVATIONS[self.activation][0](z)
            hidden.append((weight, z, activated))
            z = torch.baddbmm(bias, weight, activated)
        return z.squeeze(1), hidden


def _by_runs(left: Tensor, right: Tensor) -> Tensor:
    """(K, A, B) @ (K, B, C), or @ (B, C), which is then one matrix product for all the runs."""
    if right.dim() == 3:
        return torch.bmm(left, right)
    return _product(left.flatten(0, 1), right).view(*left.shape[:2], -1)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`. For large ones oneDNN measures 1.7 times as fast as torch's default."""
    rows, inner = left.shape
    large = rows >= 16 and inner > _WIDE and right.shape[1] > _WIDE and rows * right.numel() > 2e6
    if large and _ONEDNN and left.is_cpu and left.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
    return torch.mm(left, right)


def _layer(inputs: int, outputs: int, generator: torch.Generator, init: InitConfig) -> Tensor:
    """Draws weights and then biases in torch's order, so a seed gives torch's own start."""
    parts = [torch.zeros(outputs, inputs), torch.zeros(outputs, 1)]
    for part in parts:
        if init.distribution == "torch":
            part.uniform_(-(inputs**-0.5), inputs**-0.5, generator=generator)
        elif init.distribution == "normal":
            part.normal_(generator=generator)
        elif init.distribution == "uniform":
            part.uniform_(generator=generator)
    return torch.cat(parts, dim=1) * init.scale
