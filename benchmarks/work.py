"""The tasks' data and losses, as the peers build them."""

import torch
from torch import nn


def make_data(name, rows, features, seed):
    """Splits of (x, y) with y as a column, and the loss."""
    generator = torch.Generator().manual_seed(seed)
    if name == "hours":
        split = torch.tensor([[1.0], [2.0], [3.0]]), torch.tensor([[0.0], [0.0], [1.0]])
        return {"train": split}, nn.BCEWithLogitsLoss(reduction="sum")
    if name == "blobs":
        y = (torch.arange(rows + 200) % 2).float()[:, None]
        x = 4 - 8 * y + torch.randn(len(y), features, generator=generator)
        criterion = nn.BCEWithLogitsLoss()
    else:
        x = torch.randn(rows + 200, features, generator=generator)
        y = x.sum(1, keepdim=True) + 4.2 + 0.01 * torch.randn(len(x), 1, generator=generator)
        criterion = nn.MSELoss()
    return {"train": (x[:rows], y[:rows]), "test": (x[rows:], y[rows:])}, criterion
