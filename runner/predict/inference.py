"""Builds a stored model again: to predict with, or as a torch module for use elsewhere."""

import inspect
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from runner import usercode
from runner.errors import UserError
from runner.sources.rows import as_tensor
from runner.store import probes, run_files
from runner.store.model import SharedModel
from runner.tables.table import Array
from runner.training.modules import Factory, assign
from runner.training.size import BLOCK_VALUES, Counter

_USE_MODULE = "Load it with runner.load(FOLDER).module(), and call that."


def usable_model(folder: Path) -> SharedModel:
    result = run_files.read_result(folder) if folder.is_dir() else None
    if result and result.status == "failed":
        raise UserError(f"The run in {folder} failed, so it cannot predict. Train it again.")
    model = SharedModel.read(folder)
    if model.status == "diverged":
        raise UserError(f"The run in {folder} diverged, so it cannot predict. Train it again.")
    return model.whole(folder)


def outputs(model: SharedModel, x: Array, folder: Path) -> Array:
    """Predictions (N,), logits (C, N) or other outputs (width, N), for encoded inputs (D, N)."""
    shape = model.schema.row_shape if model.model.code else (len(x),)
    rows = as_tensor(x, shape, model.scaling, _precision(model))
    z = _in_pieces(_rebuilt(model, folder), rows, model)
    return _in_own_units(z.reshape(len(rows), -1).T, model)


def outputs_as_given(model: SharedModel, x: np.ndarray, folder: Path) -> Array:
    """The same, for inputs (N, ...) of any shape that the module takes. N comes last."""
    module = _rebuilt(model, folder)
    try:
        inspect.signature(module.forward).bind(x)
    except TypeError as error:
        raise UserError(f"{model.model} does not take one tensor. {_USE_MODULE}") from error
    except ValueError:
        pass  # a scripted module has no signature
    rows = torch.from_numpy(np.require(x, requirements=["C", "W"]))
    rows = rows.to(_precision(model)) if rows.is_floating_point() else rows
    z = _in_pieces(module, rows, model).double().movedim(0, -1)
    if z.ndim > 2:
        return z.numpy()
    return _in_own_units(z.reshape(-1, len(rows)), model)


def _in_own_units(z: Tensor, model: SharedModel) -> Array:
    """`z` is (outputs, N)."""
    return model.scaling.own_outputs(z.squeeze(0).double().numpy(), per_class=len(z) > 1)


def module(model: SharedModel, folder: Path) -> nn.Module:
    """The user's own module if it got the data as given, and else the model between its scalings.

    That is a torch.fx graph, so it refers to no runner.
    """
    scaling, holder, precision = model.scaling, nn.Module(), _precision(model)
    holder.model = _rebuilt(model, folder)
    dtype = str(model.schema.dtype)
    was_cast = dtype.startswith("float") and f"torch.{dtype}" != str(precision)
    if model.as_given and not was_cast:
        return holder.model
    graph = fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(graph)

    def constant(name: str, values: Array) -> Any:
        shape = model.schema.row_shape if model.model.code else (-1,)
        holder.register_buffer(name, torch.tensor(values).to(precision).view(shape))
        return fx.Proxy(graph.get_attr(name), tracer)

    x: Any = fx.Proxy(graph.placeholder("x"), tracer)
    if not scaling.keeps_type:
        shift, scale = constant("shift", scaling.shift), constant("scale", scaling.scale)
        if not model.model.code or model.schema.shape == ():
            x = x.reshape(-1, len(scaling.shift))
        x = (x.to(shift) - shift) / scale
    elif was_cast:
        x = x.to(precision)
    z: Any = fx.Proxy(graph.call_module("model", (x.node,)), tracer)
    if (scaling.y_shift, scaling.y_scale) != (0, 1):
        z = z * scaling.y_scale + scaling.y_shift
    if scaling.link == "exp" and not model.as_given:
        z = z.exp()
    elif scaling.link == "logit" and not model.as_given:
        z = z.logit(scaling.LEAST_CHANCE) if model.schema.outputs == 1 else z.log()
    graph.output(z.node)
    return fx.GraphModule(holder, graph, "TrainedModel").eval()


@torch.no_grad()
def _in_pieces(module: nn.Module, x: Tensor, model: SharedModel) -> Tensor:
    """The first rows show how many fit at once."""

    def call(rows: Tensor) -> Tensor:
        try:
            z = module(rows.clone())
        except (RuntimeError, IndexError, ValueError) as error:
            shape = model.schema.shape
            trained = f" It trained on rows of shape {shape}." if shape else ""
            raise UserError(
                f"{model.model} cannot take rows of shape {tuple(x.shape[1:])} and type "
                f"{x.dtype}: {error}.{trained}"
            ) from error
        if not isinstance(z, Tensor):
            raise UserError(f"{model.model} returns a {type(z).__name__}. {_USE_MODULE}")
        return z if z.shape[:1] == rows.shape[:1] else z[None]  # it squeezed a single row away

    with usercode.seeded(0):
        with Counter() as counter:
            first = call(x[:2])
        values = max(1, counter.values + counter.shared_values + x[:2].numel())
        size = max(1, BLOCK_VALUES * len(first) // values)
        z = first.new_empty(len(x), *first.shape[1:])
        for start in range(0, len(x), size):
            z[start : start + size] = call(x[start : start + size])
    return z


def _rebuilt(model: SharedModel, folder: Path) -> nn.Module:
    model.admit_code(folder)
    schema = model.schema
    shape = schema.row_shape if model.as_given or model.model.code else (len(schema.inputs),)
    build = partial(model.model.for_rows, shape, schema.outputs)
    factory = Factory(build, str(model.model), torch.device("cpu"), None)
    with usercode.seeded(model.seed):
        module = (factory.inspected()[0] if model.model.code else factory)().module
    changed = f"{model.model} no longer {{}} in {folder}. Restore its code."
    module.eval()
    try:
        _load(model, module)
    except (RuntimeError, AttributeError, KeyError, UserError) as error:
        raise UserError(changed.format("fits the weights")) from error
    with usercode.seeded(0), torch.no_grad():
        if model.probe and not probes.still_holds(model.probe, module):
            raise UserError(changed.format("gives the outputs that it gave with the weights"))
    return module


def _load(model: SharedModel, module: nn.Module) -> None:
    """Training may have given a buffer another shape, or a first value."""
    stored, parameters = model.state_dict, dict(module.named_parameters())
    if needed := parameters.keys() - stored.keys():
        raise KeyError(needed)
    if all(parameters[name].dtype != stored[name].dtype for name in parameters):
        module.to(_precision(model))
    own = module.state_dict()
    for name, value in stored.items():
        is_lazy = name in own and nn.parameter.is_lazy(own[name])
        is_buffer = name not in parameters and isinstance(value, Tensor) and not is_lazy
        if is_buffer and (name not in own or own[name].shape != value.shape):
            assign(module, name, value)
    for name, value in model.extras.items():
        assign(module, name, value)
    module.load_state_dict(stored, strict=not model.model.code)


def _precision(model: SharedModel) -> torch.dtype:
    tensors = (value for value in model.state_dict.values() if isinstance(value, Tensor))
    return next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float32)
