"""Ordinary modules for scikit-learn's digits, the digits in each one's shape, and an epoch."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy


def digits(form):
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    if form == "ids":
        return x.astype("int64"), y
    shape = {"rows": (64,), "images": (1, 8, 8), "sequences": (8, 8)}[form]
    return ((x - x.mean()) / x.std()).reshape(-1, *shape).astype("float32"), y


def mlp():
    return nn.Sequential(
        nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 10)
    )


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.LazyLinear(10)),
    )


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 32, batch_first=True), nn.Linear(32, 10)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.positions = nn.Linear(8, 32), nn.Parameter(torch.zeros(8, 32))
        self.layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
        self.head = nn.Linear(32, 10)

    def forward(self, x):
        return self.head(self.layer(self.embed(x) + self.positions).mean(1))


def embeddings():
    return nn.Sequential(nn.Embedding(17, 4), nn.Flatten(), nn.Linear(256, 10))


def million():
    return nn.Sequential(
        nn.Linear(64, 1000), nn.ReLU(), nn.Linear(1000, 1000), nn.ReLU(), nn.Linear(1000, 10)
    )


def plain_epoch(model, optimizer, x, y, val_x, val_y):
    """The peers' epoch, in batches of 32. Gives the validation loss."""
    model.train()
    for batch in torch.randperm(len(x)).split(32):
        optimizer.zero_grad()
        cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
    with torch.no_grad():
        return cross_entropy(model.eval()(val_x), val_y).item()
