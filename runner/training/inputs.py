"""Encoded inputs as the tensors that a network takes."""

import numpy as np
import torch
from torch import Tensor

from runner import usercode
from runner.data.encoding import Schema
from runner.data.scaling import Scaling
from runner.parts.models import Model
from runner.parts.networks.network import Network
from runner.training.problem import BLOCK_VALUES


def as_tensor(x: np.ndarray, model: Model, schema: Schema, scaling: Scaling, dtype: str) -> Tensor:
    """From (D, N) in the data's own units, to scaled rows on the CPU."""
    columns, rows = x.shape
    if model.flat_inputs:
        # (N, D + 1), but stored input by input, which suits products with few columns.
        flat = np.ones((columns + 1, rows), dtype)
        scaling.scale_into(x, out=flat[:-1])
        return torch.from_numpy(flat).T
    if scaling.keeps_type:
        values = np.require(x.T, schema.dtype, ["C", "W"])
    else:
        values = np.empty((rows, columns), dtype)
        scaling.scale_into(x, out=values.T)
    shape = (columns,) if schema.shape is None else schema.shape
    if not (shape or scaling.keeps_type):
        shape = (1,)  # a single amount, where an id would stand by itself
    return torch.from_numpy(values).view(rows, *shape)


def accepted(network: Network, x: Tensor) -> bool:
    """Whether the network gives finite outputs for these inputs. An embedding takes only ids."""
    if not network.code:
        return True
    try:
        with usercode.seeded(0), torch.no_grad():
            theta, pieces = network.start()[None], x.split(max(1, BLOCK_VALUES // network.width))
            return all(network.forward(theta, piece).isfinite().all() for piece in pieces)
    except Exception:
        return False


def made_up(network: Network) -> Tensor | None:
    """A few rows that the network accepts, and that owe nothing to the data but their shape."""
    like = network.sample
    normal = torch.randn(like.shape, generator=torch.Generator().manual_seed(0))
    choices = [normal] if like.is_floating_point() else []
    choices += [normal > 0, torch.ones(like.shape), torch.zeros(like.shape)]
    return next((x.to(like) for x in choices if accepted(network, x.to(like))), None)
