"""Fully connected layers, with the backward pass written out for a whole stack."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from runner.parts.loss import Loss
from runner.parts.networks import layers
from runner.parts.networks.network import Network


class Activation(NamedTuple):
    module: type[nn.Module]
    function: Callable[[Tensor], Tensor]  # may overwrite its input z
    backward: Callable[..., Tensor]  # a slope times the derivative, from what is then left in z


_aten = torch.ops.aten
ACTIVATIONS = {
    "relu": Activation(
        nn.ReLU, torch.relu_, partial(_aten.threshold_backward.grad_input, threshold=0)
    ),
    "tanh": Activation(nn.Tanh, torch.tanh_, _aten.tanh_backward.grad_input),
    "sigmoid": Activation(nn.Sigmoid, torch.sigmoid_, _aten.sigmoid_backward.grad_input),
    "gelu": Activation(nn.GELU, functional.gelu, _aten.gelu_backward.grad_input),
    "silu": Activation(nn.SiLU, functional.silu, _aten.silu_backward.grad_input),
}


class _Visit(NamedTuple):
    """What the backward pass needs of a layer after the first."""

    weight: Tensor  # (K, outputs, inputs)
    z: Tensor  # (K, inputs, N), from the layer before
    activated: Tensor  # the layer's input
    mask: Tensor | None  # (inputs, N), of dropout


class MlpNetwork(Network):
    def __init__(self, widths: Sequence[int], activation: str, dropout: float) -> None:
        """`widths` begins with the inputs, and ends with the outputs."""
        self.activation, self.dropout, self.draws = activation, dropout, dropout > 0
        self.layers = list(pairwise(widths))
        self.sizes = [outputs * (inputs + 1) for inputs, outputs in self.layers]
        self.size, self.outputs = sum(self.sizes), widths[-1]
        self.width, self.calls = sum(widths[1:]), 5 * len(self.layers)

    def forward(self, theta: Tensor, x: Tensor) -> Tensor:
        return self._pass(theta, x, dropout=0)[0]

    def gradient(self, theta: Tensor, x: Tensor, y: Tensor, loss: Loss, scale: float) -> Tensor:
        output, visits = self._pass(theta, x, self.dropout)
        slope = loss.slope(output, y).view(len(theta), self.outputs, -1)
        # The true slope is `factor` times `slope`. Keeping them apart spares a pass over the rows.
        factor: Tensor | float = scale * loss.gain
        gradients = []
        for weight, z, activated, mask in reversed(visits):
            of_bias = slope.sum(-1, keepdim=True)
            gradients.append(torch.cat([torch.bmm(slope, activated.mT), of_bias], -1).mul_(factor))
            back = (weight * factor).mT
            if back.shape[2] == 1:  # from one output, going back only scales each unit
                factor = back
            else:
                slope, factor = torch.bmm(back, slope), 1.0
            slope = ACTIVATIONS[self.activation].backward(slope, z, grad_input=z)
            if mask is not None:
                slope.mul_(mask)
        gradients.append(layers.by_runs(slope, x).mul_(factor))
        return torch.cat([gradient.flatten(1) for gradient in reversed(gradients)], dim=1)

    def _pass(self, theta: Tensor, x: Tensor, dropout: float) -> tuple[Tensor, list[_Visit]]:
        first, *rest = theta.split(self.sizes, dim=1)
        z = layers.by_runs(first.view(len(theta), self.layers[0][1], -1), x.mT)
        visits = []
        for flat, (inputs, outputs) in zip(rest, self.layers[1:], strict=True):
            weight, bias = flat.view(-1, outputs, inputs + 1).split([inputs, 1], dim=-1)
            activated, mask = ACTIVATIONS[self.activation].function(z), None
            if dropout:  # the runs share a seed, and so the mask that nn.Dropout would draw
                mask = functional.dropout(z.new_ones(z.shape[-1], inputs), dropout).T.contiguous()
                activated = activated * mask
            visits.append(_Visit(weight, z, activated, mask))
            z = torch.baddbmm(bias, weight, activated)
        return z.squeeze(1), visits

    def views(self, theta: Tensor) -> dict[str, Tensor]:
        apart = 3 if self.dropout else 2  # in the nn.Sequential
        views: dict[str, Tensor] = {}
        for i, flat in enumerate(theta.split(self.sizes, -1)):
            views |= layers.views(flat, self.layers[i][1], f"{apart * i}.")
        return views
