"""Builds a stored model again: to predict with, or as a torch module for use elsewhere."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from runner import usercode
from runner.errors import UserError
from runner.parts.networks.layout import assign
from runner.parts.networks.network import Network
from runner.store import run_files
from runner.store.model import SharedModel
from runner.tables.table import Array
from runner.training.inputs import as_tensor
from runner.training.problem import BLOCK_VALUES

_SAMPLE_ROWS = 7
_SAME_OUTPUTS = 2e-3  # relative; rounding on another machine or device stays below it


def usable_model(folder: Path) -> SharedModel:
    result = run_files.read_result(folder) if folder.is_dir() else None
    if result and result.status == "failed":
        raise UserError(f"The run in {folder} failed, so it cannot predict. Train it again.")
    model = SharedModel.read(folder)
    if model.status == "diverged":
        raise UserError(f"The run in {folder} diverged, so it cannot predict. Train it again.")
    return model


@torch.no_grad()
def outputs(model: SharedModel, x: Array, folder: Path) -> Array:
    """Predictions or logits, for inputs (D, N) in the data's own units."""
    network, module = _rebuilt(model, folder)
    rows = max(1, BLOCK_VALUES // max(network.width, len(x)))
    z = torch.empty(network.outputs, x.shape[1], dtype=torch.float64).squeeze(0)
    with usercode.seeded(0):
        for start in range(0, x.shape[1], rows):
            piece = slice(start, start + rows)
            z[..., piece] = network.call(module, _tensor(model, x[:, piece]))
    return model.scaling.own_outputs(z.numpy(), network.outputs > 1)


def module(model: SharedModel, folder: Path) -> nn.Module:
    """The trained module between its scalings. Being a torch.fx graph, it refers to no runner."""
    scaling, holder = model.scaling, nn.Module()
    holder.model = _rebuilt(model, folder)[1]
    graph = fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(graph)

    def constant(name: str, values: Array) -> Any:
        shape = model.schema.shape if not model.model.flat_inputs else None
        tensor = torch.tensor(values).to(_precision(model))
        holder.register_buffer(name, tensor.view(shape or -1))
        return fx.Proxy(graph.get_attr(name), tracer)

    x: Any = fx.Proxy(graph.placeholder("x"), tracer)
    if not scaling.keeps_type:
        shift, scale = constant("shift", scaling.shift), constant("scale", scaling.scale)
        if model.model.flat_inputs or model.schema.shape == ():
            x = x.reshape(-1, len(scaling.shift))
        x = (x.to(shift) - shift) / scale
    z: Any = fx.Proxy(graph.call_module("model", (x.node,)), tracer)
    z = z * scaling.y_scale + scaling.y_shift
    if scaling.link == "exp":
        z = z.exp()
    elif scaling.link == "logit":
        z = z.logit(scaling.LEAST_CHANCE) if model.schema.outputs == 1 else z.log()
    graph.output(z.node)
    return fx.GraphModule(holder, graph, "TrainedModel").eval()


def _rebuilt(model: SharedModel, folder: Path) -> tuple[Network, nn.Module]:
    model.admit_code(folder)
    sample = _tensor(model, np.ones((len(model.schema.inputs), _SAMPLE_ROWS)))
    if model.probe:
        sample = model.probe[0]
    with usercode.seeded(model.seed):
        network = model.model.network(sample, model.schema.outputs, _dtype(model))
        module = network.new_module().eval()
    changed = f"{model.model} no longer {{}} in {folder}. Restore its code."
    try:
        _load(model, module)
    except (RuntimeError, AttributeError, KeyError) as error:
        raise UserError(changed.format("fits the weights")) from error
    if model.probe:
        with usercode.seeded(0), torch.no_grad():
            now, then = network.call(module, sample), model.probe[1]
        if (now - then).norm() > _SAME_OUTPUTS * then.norm():
            raise UserError(changed.format("gives the outputs that it gave with the weights"))
    return network, module


def _load(model: SharedModel, module: nn.Module) -> None:
    """Format 1 stored a tied tensor once, and buffers that a `state_dict` leaves out."""
    needed = dict(module.named_parameters()).keys() - model.state_dict.keys()
    if needed:
        raise KeyError(needed)
    beyond = module.load_state_dict(model.state_dict, strict=not model.model.code).unexpected_keys
    for name, value in ({name: model.state_dict[name] for name in beyond} | model.extras).items():
        assign(module, name, value)


def _tensor(model: SharedModel, x: Array) -> Tensor:
    return as_tensor(x, model.model, model.schema, model.scaling, _dtype(model))


def _precision(model: SharedModel) -> torch.dtype:
    tensors = (value for value in model.state_dict.values() if isinstance(value, Tensor))
    return next(tensor.dtype for tensor in tensors if tensor.is_floating_point())


def _dtype(model: SharedModel) -> str:
    return str(_precision(model)).removeprefix("torch.")
