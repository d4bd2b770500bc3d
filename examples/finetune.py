"""Fine-tunes a network that knows a wave's frequency, to sort a few noisy waves into bands."""

from collections import OrderedDict
from copy import deepcopy
from functools import cache

import torch
from torch import nn


def waves(count, noise):
    frequencies = 1 + 3 * torch.rand(count, 1)
    angles = 2 * torch.pi * (frequencies * torch.linspace(0, 1, 32) + torch.rand(count, 1))
    return angles.sin() + noise * torch.randn(count, 32), frequencies


def bands():
    x, frequencies = waves(600, noise=0.7)
    y = frequencies.flatten().long() - 1
    return {"train": (x[:100], y[:100]), "val": (x[100:], y[100:])}


@cache
def pretrained():
    """Stands in for a download."""
    with torch.random.fork_rng(), torch.enable_grad():
        torch.manual_seed(0)
        body = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU())
        network = nn.Sequential(body, nn.Linear(32, 1))
        optimizer = torch.optim.Adam(network.parameters(), 0.003)
        for _ in range(500):
            x, frequencies = waves(64, noise=0.3)
            optimizer.zero_grad()
            nn.functional.mse_loss(network(x), frequencies).backward()
            optimizer.step()
    return body


def with_new_head():
    body = deepcopy(pretrained())
    body[0].requires_grad_(False)
    return nn.Sequential(OrderedDict(body=body, head=nn.Linear(32, 3)))
