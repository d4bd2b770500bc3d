"""The linear model."""

from torch import Tensor

from runner.parts.loss import Loss
from runner.parts.networks import layers
from runner.parts.networks.network import Network


class LinearNetwork(Network):
    calls = 1

    def __init__(self, inputs: int, outputs: int) -> None:
        self.outputs = self.width = outputs
        self.size = outputs * (inputs + 1)

    def forward(self, theta: Tensor, x: Tensor) -> Tensor:
        if self.outputs == 1 and x.dim() == 2:
            return layers.product(theta, x.T)
        return layers.by_runs(theta.reshape(len(theta), self.outputs, -1), x.mT).squeeze(1)

    def gradient(self, theta: Tensor, x: Tensor, y: Tensor, loss: Loss, scale: float) -> Tensor:
        slope = loss.slope(self.forward(theta, x), y).view(len(theta), self.outputs, -1)
        return layers.by_runs(slope, x).flatten(1).mul_(scale * loss.gain)

    def views(self, theta: Tensor) -> dict[str, Tensor]:
        return layers.views(theta, self.outputs)
