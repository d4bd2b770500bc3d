"""The linear model. Its last input is always 1, so the last weight is the bias."""

from torch import Tensor, nn

from runner.parts.loss import Loss
from runner.parts.networks import layers
from runner.parts.networks.network import Network


class LinearNetwork(Network):
    calls = 1
    linear = True

    def __init__(self, sample: Tensor, outputs: int, distribution: str, scale: float) -> None:
        self.sample, self.dtype = sample, sample.dtype
        self.distribution, self.scale = distribution, scale
        self.inputs, self.outputs = sample.shape[1] - 1, outputs
        self.size = self.trainable = self.products = outputs * (self.inputs + 1)
        self.width = outputs

    def start(self) -> Tensor:
        return layers.drawn(self.inputs, self.outputs, self.distribution) * self.scale

    def forward(self, theta: Tensor, x: Tensor) -> Tensor:
        if self.outputs == 1 and x.dim() == 2:
            return layers.product(theta, x.T)
        return layers.by_runs(theta.reshape(len(theta), self.outputs, -1), x.mT).squeeze(1)

    def gradient(self, theta: Tensor, x: Tensor, y: Tensor, loss: Loss, scale: float) -> Tensor:
        slope = loss.slope(self.forward(theta, x), y).view(len(theta), self.outputs, -1)
        return layers.by_runs(slope, x).flatten(1).mul_(scale * loss.gain)

    def new_module(self) -> nn.Module:
        return nn.Linear(self.inputs, self.outputs).to(self.sample)

    def views(self, theta: Tensor) -> dict[str, Tensor]:
        matrix = theta.view(self.outputs, -1)
        return {"weight": matrix[:, :-1], "bias": matrix[:, -1]}

    def read(self, module: nn.Module) -> Tensor:
        return layers.read(module)
