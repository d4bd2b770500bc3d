"""`torch.lstm` for a stack, with one product for all the runs at each position."""

from collections.abc import Sequence

import torch
from torch import Tensor

from runner.stacking.vmap import Vmapped


def lstm(
    stack: Vmapped,
    x: Tensor,
    start: Sequence[Tensor],
    weights: Sequence[Tensor],
    layers: int,
    directions: int,
    batch_first: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """With biases, and without projections. Rows lie last in memory, so each gate is one piece."""
    x = stack.show(x.transpose(0, 1) if batch_first else x).permute(1, 0, 3, 2)  # (T, K, D, N)
    outputs, cells = ([*stack.show(state, 1).mT] for state in start)  # each (K, H, N)
    for layer in range(layers):
        found = []
        for k in range(layer * directions, (layer + 1) * directions):
            of_x, of_output, bias, other_bias = map(stack.show, weights[4 * k : 4 * k + 4])
            weight = torch.cat([of_x, of_output, (bias + other_bias)[..., None]], 2)
            ones, order = torch.ones_like(x[0, :, :1]), -1 if k % directions else 1
            history = []
            for inputs in x.unbind()[::order]:
                gates = torch.bmm(weight, torch.cat([inputs, outputs[k], ones], 1))
                enter, forget, candidate, leave = gates.chunk(4, 1)
                cells[k] = forget.sigmoid() * cells[k] + enter.sigmoid() * candidate.tanh()
                outputs[k] = leave.sigmoid() * cells[k].tanh()
                history.append(outputs[k])
            found.append(torch.stack(history[::order]))
        x = torch.cat(found, 2) if directions > 1 else found[0]
    y, output, cell = (stack.hide(t.mT, 1) for t in (x, torch.stack(outputs), torch.stack(cells)))
    return y.transpose(0, 1) if batch_first else y, output, cell
