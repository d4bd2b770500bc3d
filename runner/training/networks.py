"""The built-in models, as functions of a stack's parameters.

`theta` is (K, P): a row of P parameters for each of K runs. `x` is (D + 1, N), or (K, D + 1, N)
when the runs see different rows. Its last input is always 1, which carries the bias.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from runner.config.schema import InitConfig
from runner.training.losses import Loss

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "tanh": torch.tanh_,
    "sigmoid": torch.sigmoid_,
    "gelu": functional.gelu,
    "silu": functional.silu,
}


class Network:
    size: int  # P
    trainable: int  # the first so many of the P
    width: int  # values computed for each row, a measure of memory
    stacks = True  # whether runs can share a step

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
        with torch.enable_grad():
            leaf = theta.detach().requires_grad_()
            z = self.forward(leaf, x)
        slope = loss.slope(z.detach().clone(), y).mul_(scale * loss.gain)
        return torch.autograd.grad(z, leaf, slope)[0][:, : self.trainable]


class Linear(Network):
    """Parameters are a (C, D + 1) matrix: each output's weights, then its bias."""

    def __init__(self, inputs: int, outputs: int, init: InitConfig) -> None:
        self.inputs, self.outputs, self.init = inputs, outputs, init
        self.size = self.trainable = outputs * (inputs + 1)
        self.width = outputs

    def start(self, seed: int) -> Tensor:
        generator = torch.Generator().manual_seed(seed)
        return _layer(self.inputs, self.outputs, generator, self.init).flatten()

    def parts(self, theta: Tensor) -> dict[str, Tensor]:
        matrix = theta.view(self.outputs, -1)
        return {"weight": matrix[:, :-1], "bias": matrix[:, -1]}

    def forward(self, theta: Tensor, x: Tensor) -> Tensor:
        if self.outputs == 1 and x.dim() == 2:
            return torch.mm(theta, x)
        return _affine(theta, x, self.outputs).squeeze(1)

    def gradient(self, theta: Tensor, x: Tensor, y: Tensor, loss: Loss, scale: float) -> Tensor:
        slope = loss.slope(self.forward(theta, x), y)
        if slope.dim() == x.dim() == 2:  # x @ slope.T measures twice as fast as slope @ x.T
            return torch.addmm(x[:, :1], x, slope.T, beta=0, alpha=scale * loss.gain).T
        product = slope.view(len(theta), self.outputs, -1) @ x.mT
        return product.flatten(1).mul_(scale * loss.gain)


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
        parts = {}
        for i, (flat, layer) in enumerate(zip(theta.split(self.sizes), self.layers, strict=True)):
            matrix = flat.view(layer[1], -1)  # numbered as in nn.Sequential, between activations
            parts |= {f"{2 * i}.weight": matrix[:, :-1], f"{2 * i}.bias": matrix[:, -1]}
        return parts

    def forward(self, theta: Tensor, x: Tensor) -> Tensor:
        first, *rest = theta.split(self.sizes, dim=1)
        z = _affine(first, x, self.layers[0][1])
        for flat, (inputs, outputs) in zip(rest, self.layers[1:], strict=True):
            weight, bias = flat.view(-1, outputs, inputs + 1).split([inputs, 1], dim=-1)
            z = torch.baddbmm(bias, weight, ACTIVATIONS[self.activation](z))
        return z.squeeze(1)


def _affine(theta: Tensor, x: Tensor, outputs: int) -> Tensor:
    """(K, outputs, N). Where the runs share their rows, it is one matrix product for them all."""
    weights = theta.reshape(len(theta), outputs, -1)
    return weights @ x if x.dim() == 3 else weights.contiguous() @ x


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
