"""Builds a stored model again, and computes its outputs."""

from pathlib import Path

import torch

from runner.errors import UserError
from runner.store.model import SharedModel
from runner.tables.table import Array
from runner.training.build import build_network

_BLOCK_ROWS = 16_384


@torch.no_grad()
def outputs(model: SharedModel, x: Array, folder: Path) -> Array:
    model.admit_code(folder)
    dtype = next(iter(model.state_dict.values())).dtype
    sample = torch.linspace(0, 1, 7, dtype=dtype).expand(len(x) + 1, 7)
    network = build_network(model.model, model.schema.outputs, sample)
    theta = torch.zeros(network.size, dtype=dtype)
    shapes = {name: part.shape for name, part in network.parts(theta).items()}
    if shapes != {name: part.shape for name, part in model.state_dict.items()}:
        raise UserError(
            f"{model.model.target} no longer fits the weights in {folder}. Restore its code."
        )
    theta = network.join(model.state_dict).to(dtype)[None]
    blocks = (
        x[:, start : start + _BLOCK_ROWS] for start in range(0, max(1, x.shape[1]), _BLOCK_ROWS)
    )
    z = [
        network.forward(theta, torch.from_numpy(model.scaling.inputs(block)).to(dtype))[0]
        for block in blocks
    ]
    return model.scaling.own_outputs(torch.cat(z, dim=-1).double().numpy())
