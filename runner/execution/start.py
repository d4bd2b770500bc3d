"""Each run's own values, and the state that a stack starts from."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from runner.config.schema import Config
from runner.execution.setup import Setup
from runner.training.batches import steps_per_epoch
from runner.training.state import State
from runner.training.tuning import Bound


def first_state(setup: Setup, configs: Sequence[Config]) -> State:
    """A rate of NaN is still to be chosen."""
    starts = {seed: _start(setup, configs[0], seed) for seed in {c.seed for c in configs}}
    floors = [floor(setup, config) for config in configs]
    return State.start(
        torch.stack([starts[config.seed] for config in configs]),
        [config.seed for config in configs],
        lr=[math.nan if c.optimizer.lr == "auto" else c.optimizer.lr for c in configs],
        momentum=[momentum(setup, config) for config in configs],
        weight_decay=[config.optimizer.weight_decay for config in configs],
        floor=floors,
        goal=[low + _slack(setup, config) for low, config in zip(floors, configs, strict=True)],
    )


def floor(setup: Setup, config: Config) -> float:
    """The least penalised loss, in the data's own units; NaN if unknown."""
    return setup.landscape.solution(config.optimizer.penalty).objective * setup.problem.unit


def momentum(setup: Setup, config: Config) -> float:
    """`auto` is Nesterov's choice for the condition number at the optimum."""
    optimizer, loss = config.optimizer, setup.problem.loss
    if optimizer.momentum != "auto":
        return optimizer.momentum
    if not _is_plain_descent(setup, config) or not loss.max_curvature:
        return 0.9
    solution, spectra = setup.landscape.solution(optimizer.weight_decay), setup.landscape.spectra
    if solution.separable:
        return 0.999
    if spectra is None or not solution.curvature > 0:
        return 0.9
    steepest = loss.max_curvature * spectra.trained.most + optimizer.weight_decay
    root = math.sqrt(max(1, steepest / solution.curvature))
    return min(0.999, round((root - 1) / (root + 1), 3))


def max_stable_lr(setup: Setup, config: Config) -> float | None:
    return bound(setup, config).rate if config.scheduler.name == "constant" else None


def bound(setup: Setup, config: Config) -> Bound:
    optimizer, loss = config.optimizer, setup.problem.loss
    if not _is_plain_descent(setup, config) or not (spectra := setup.landscape.spectra):
        return Bound()
    rate = spectra.trained.stable_rate(
        loss, optimizer.weight_decay, momentum(setup, config), optimizer.nesterov
    )
    exact = loss.squared and config.scheduler.name == "constant"
    return Bound(rate, exact or setup.landscape.solution(optimizer.weight_decay).separable)


def _is_plain_descent(setup: Setup, config: Config) -> bool:
    full_batch = steps_per_epoch(setup.problem.train.rows, config.train) == 1
    return setup.is_linear and full_batch and config.optimizer.rule == "sgd"


def _slack(setup: Setup, config: Config) -> float:
    """How near their limit separable classes stop. Where only some separate, the rest must fit."""
    solution, problem = setup.landscape.solution(config.optimizer.penalty), setup.problem
    if not solution.separable:
        return math.nan
    return problem.baseline * (1e-4 if solution.objective else 0.01)


def _start(setup: Setup, config: Config, seed: int) -> Tensor:
    theta, init = setup.problem.network.start(seed), config.model.init
    if init.weight is not None or init.bias is not None:
        own = setup.own_weights(theta)
        if init.weight is not None:
            own[:, :-1] = np.reshape(init.weight, own[:, :-1].shape)
        if init.bias is not None:
            own[:, -1] = init.bias
        theta = torch.from_numpy(setup.scaling.trained_weights(own)).flatten()
    return theta.to(setup.problem.train.x)
