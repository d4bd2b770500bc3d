"""Update rules for a stack. Rate, momentum and weight decay are (K, 1): one value for each run."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from runner.config.schema import OptimizerConfig, SchedulerConfig
from runner.training.networks import Linear
from runner.training.problem import Batch, Problem
from runner.training.state import State


@dataclass(frozen=True)
class Method:
    """An optimizer's settings, with the class that `_target_` names if there is one."""

    config: OptimizerConfig
    torch_class: Callable[..., torch.optim.Optimizer] | None = None

    def bind(self, problem: Problem, state: State) -> "Optimizer":
        return (TorchOptimizer if self.torch_class else RULES[self.config.rule])(
            self, problem, state
        )


class Optimizer:
    """Updates `state.theta` in place, and keeps what it must remember in `state.slots`."""

    def __init__(self, method: Method, problem: Problem, state: State) -> None:
        self.config, self.problem, self.state = method.config, problem, state
        self.theta = state.theta[:, : problem.network.trainable]
        self.momentum = self._per_run(state.momentum)
        self.decay = self._per_run(state.weight_decay) if state.weight_decay.any() else None
        self.base_lr = self._per_run(state.lr)
        self.minus_lr = -self.base_lr

    def scale_rate(self, factor: float) -> None:
        self.minus_lr = self.base_lr * -factor

    def step(self, batch: Batch, count: int) -> None:
        """Take step number `count`, counted from 1."""
        raise NotImplementedError

    def save(self) -> None:
        """Bring `state.slots` up to date."""

    def _gradient(self, batch: Batch) -> Tensor:
        x, y, scale = batch
        gradient = self.problem.network.gradient(self.state.theta, x, y, self.problem.loss, scale)
        return gradient if self.decay is None else gradient.addcmul_(self.theta, self.decay)

    def _slot(self, name: str) -> Tensor:
        slot = torch.zeros_like(self.theta).copy_(self.state.slots.get(name, torch.zeros(())))
        self.state.slots[name] = slot
        return slot

    def _per_run(self, values: Tensor) -> Tensor:
        return values.to(self.theta)[:, None]


class Sgd(Optimizer):
    def __init__(self, method: Method, problem: Problem, state: State) -> None:
        super().__init__(method, problem, state)
        self.velocity = self._slot("velocity")
        self.plain = not state.momentum.any()
        # A logistic loss flattens out, so that a high momentum would overshoot by miles.
        logistic = problem.loss.max_curvature and not problem.loss.squared
        linear = isinstance(problem.network, Linear)
        self.restarts = self.config.momentum == "auto" and logistic and linear

    def step(self, batch: Batch, count: int) -> None:
        direction = gradient = self._gradient(batch)
        if not self.plain:
            if self.restarts:  # drop the velocity once it leads uphill
                self.velocity.mul_((gradient * self.velocity).sum(1, keepdim=True) > 0)
            direction = torch.addcmul(gradient, self.velocity, self.momentum, out=self.velocity)
            if self.config.nesterov:
                direction = gradient.addcmul_(self.velocity, self.momentum)
        self.theta.addcmul_(direction, self.minus_lr)


class Adam(Optimizer):
    def __init__(self, method: Method, problem: Problem, state: State) -> None:
        super().__init__(method, problem, state)
        self.mean, self.square = self._slot("mean"), self._slot("square")
        self.fresh_share = self._per_run(1 - state.momentum)
        self.log_momentum = self._per_run(state.momentum.log())

    def step(self, batch: Batch, count: int) -> None:
        gradient, beta2 = self._gradient(batch), self.config.beta2
        self.mean.lerp_(gradient, self.fresh_share)
        self.square.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        spread = self.square.sqrt().div_(math.sqrt(1 - beta2**count)).add_(self.config.eps)
        correction = (self.log_momentum * count).expm1_().neg_()  # 1 - momentum ** count
        self.theta.addcdiv_(self.mean * (self.minus_lr / correction), spread)


class TorchOptimizer(Optimizer):
    """Any `torch.optim` class, on a stack of one run."""

    def __init__(self, method: Method, problem: Problem, state: State) -> None:
        super().__init__(method, problem, state)
        assert method.torch_class is not None
        self.decay = None  # among the class's own options
        self.views = self._trainable_parts(state.theta[0])
        self.parameters = [view.contiguous() for view in self.views]
        self.rate = float(state.lr)
        self.inner = method.torch_class(self.parameters, lr=self.rate, **self.config.options)
        if "torch" in state.slots:
            self.inner.load_state_dict(state.slots["torch"][0])
        closure = inspect.signature(self.inner.step).parameters.get("closure")
        self.needs_loss = closure is not None and closure.default is inspect.Parameter.empty
        self.slopes = torch.zeros_like(state.theta[0])
        self.slope_views = self._trainable_parts(self.slopes)
        self.scale_rate(1)

    def scale_rate(self, factor: float) -> None:
        for group in self.inner.param_groups:
            group["lr"] = self.rate * factor

    def step(self, batch: Batch, count: int) -> None:
        def closure() -> Any:
            self._write_back()
            self.slopes[: self.theta.shape[1]] = self._gradient(batch)[0]
            for parameter, slope in zip(self.parameters, self.slope_views, strict=True):
                parameter.grad = slope.contiguous()
            return self.problem.value(self.state.theta, batch)[0] if self.needs_loss else None

        self.inner.step(torch.no_grad()(closure))
        self._write_back()

    def save(self) -> None:
        self.state.slots["torch"] = [self.inner.state_dict()]

    def _write_back(self) -> None:
        for view, parameter in zip(self.views, self.parameters, strict=True):
            if view is not parameter:
                view.copy_(parameter)

    def _trainable_parts(self, theta: Tensor) -> list[Tensor]:
        parts, left = [], self.problem.network.trainable
        for part in self.problem.network.parts(theta).values():
            if left > 0:
                parts.append(part)
            left -= part.numel()
        return parts


RULES: dict[str, type[Optimizer]] = {"sgd": Sgd, "adam": Adam}


def rate_factor(scheduler: SchedulerConfig, epoch: int, epochs: int) -> float:
    """What the rate is multiplied by after `epoch` of `epochs` epochs."""
    if scheduler.name == "step":
        return scheduler.gamma ** (epoch // scheduler.step_size)
    if scheduler.name == "cosine":
        return (1 + math.cos(math.pi * epoch / max(epochs, 1))) / 2
    return 1.0
