"""The network that a config describes."""

import inspect
from functools import partial

from torch import Tensor

from runner import usercode
from runner.config.schema import ModelConfig
from runner.training.custom import Module
from runner.training.networks import Linear, Mlp, Network


def build_network(model: ModelConfig, outputs: int, sample: Tensor) -> Network:
    """`sample` is a few rows (D + 1, N) in the dtype and on the device to train with."""
    inputs = len(sample) - 1
    if model.is_linear:
        return Linear(inputs, outputs, model.init)
    if model.name == "mlp":
        return Mlp([inputs, *model.hidden, outputs], model.activation)
    build = usercode.locate("model", model.target)
    sizes = {"in_features": inputs, "out_features": outputs}
    taken = inspect.signature(build).parameters
    options = {name: size for name, size in sizes.items() if name in taken} | model.options
    usercode.check_call("model", build, options)
    return Module(partial(build, **options), outputs, sample)
