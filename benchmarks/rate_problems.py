"""Ten small problems on real data, each with a number that the best rate may depend on."""

import sysconfig
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset

from benchmarks import fashion

CONTEXT = 16
MODULES = ("argparse", "calendar", "difflib", "inspect", "pydoc", "tarfile", "statistics")


@cache
def _clothes():
    """At 14 x 14 pixels: 8,000 to train on, and 2,000 to validate on."""
    images, labels = (tensor[:10_000] for tensor in fashion.load("train"))
    images = (functional.avg_pool2d(images.float(), 2) - 73) / 90
    return {"train": (images[:8000], labels[:8000]), "val": (images[8000:], labels[8000:])}


def clothes():
    return dict(_clothes())


class Flipped(Dataset):
    def __init__(self, images, labels):
        self.images, self.labels = images, labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, i):
        return self.images[i].flip(2) if torch.rand(()) < 0.5 else self.images[i], self.labels[i]


def flipped_clothes():
    return clothes() | {"train": Flipped(*_clothes()["train"])}


def loaded_clothes():
    return clothes() | {"train": DataLoader(TensorDataset(*_clothes()["train"]), 16, shuffle=True)}


def diabetes():
    from sklearn.datasets import load_diabetes

    x, y = (torch.tensor(values).float() for values in load_diabetes(return_X_y=True))
    x, y = (x - x.mean(0)) / x.std(0), (y - y.mean()) / y.std()
    return {"train": (x[:300], y[:300]), "val": (x[300:], y[300:])}


def source_code():
    """Stretches of Python's standard library, and the same one character on."""
    folder = Path(sysconfig.get_path("stdlib"))
    words = b" ".join((folder / f"{name}.py").read_bytes() for name in MODULES).split()
    ids = torch.tensor(list(b" ".join(words))).clamp(32, 127) - 32
    windows = ids.unfold(0, CONTEXT + 1, CONTEXT + 1)
    windows = windows[torch.randperm(len(windows))]
    val, train = windows[:256], windows[256:]
    return {"train": (train[:, :-1], train[:, 1:]), "val": (val[:, :-1], val[:, 1:])}


def mlp(width=64, inputs=196, outputs=10):
    return nn.Sequential(
        *(nn.Flatten(), nn.Linear(inputs, width), nn.ReLU()),
        *(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs)),
    )


def reconstruction(model, batch):
    return functional.mse_loss(model(batch[0]), batch[0].flatten(1))


def cnn(width=8, norm=False):
    layers = []
    for inputs, outputs in ((1, width), (width, 2 * width)):
        layers.append(nn.Conv2d(inputs, outputs, 3, stride=2, padding=1))
        layers += [nn.BatchNorm2d(outputs), nn.ReLU()] if norm else [nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(2 * width * 4 * 4, 10))


class Transformer(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.characters, self.places = nn.Embedding(96, width), nn.Embedding(CONTEXT, width)
        self.layer = nn.TransformerEncoderLayer(width, 2, 2 * width, 0.0, batch_first=True)
        self.head = nn.Linear(width, 96)

    def forward(self, ids):
        future = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        x = self.characters(ids) + self.places.weight
        return self.head(self.layer(x, future, is_causal=True))


class Case(NamedTuple):
    name: str
    key: str
    largest: int  # the sweep has this, its half and its quarter
    lowest_rate: float  # of three powers of ten
    overrides: tuple[str, ...]


def _case(name, key, largest, lowest_rate, dataset, model, more):
    own = (f"dataset._target_={__name__}.{dataset}", f"model._target_={__name__}.{model}")
    loss = () if "loss=" in more else ("loss=cross_entropy",)
    return Case(name, key, largest, lowest_rate, ("task=custom", *own, *loss, *more.split()))


WIDTH, BATCH, STEPS = "+model.width", "train.batch_size", "train.steps"
CASES = [
    _case(
        *("MLP, AdamW, cosine", WIDTH, 32, 3e-4, "clothes", "mlp"),
        "scheduler=cosine train.steps=500 train.eval_every=100",
    ),
    _case(
        *("MLP, momentum, cosine", BATCH, 64, 1e-3, "clothes", "mlp"),
        "optimizer=momentum scheduler=cosine train.epochs=2",
    ),
    _case(
        *("MLP, AdamW, constant rate", "train.epochs", 4, 1e-4, "clothes", "mlp"),
        "train.batch_size=256 +model.width=32",
    ),
    _case(
        *("MLP on diabetes, SGD, constant rate", WIDTH, 32, 1e-3, "diabetes", "mlp"),
        "loss=mse optimizer=sgd +model.inputs=10 +model.outputs=1 train.batch_size=32 "
        "train.epochs=20",
    ),
    _case(
        *("Autoencoder: an objective, torch's RMSprop, cosine", WIDTH, 16, 1e-4, "clothes", "mlp"),
        f"loss=objective loss._target_={__name__}.reconstruction +model.outputs=196 "
        "optimizer=custom optimizer._target_=torch.optim.RMSprop scheduler=cosine "
        "train.steps=300 train.eval_every=100 train.batch_size=32",
    ),
    _case(
        *("CNN, AdamW, cosine", WIDTH, 8, 3e-4, "clothes", "cnn"),
        "scheduler=cosine train.steps=200 train.eval_every=200 train.batch_size=16",
    ),
    _case(
        *("CNN with batch norm, augmented, AdamW, one cycle", BATCH, 64, 3e-4),
        *("flipped_clothes", "cnn", "+model.norm=true scheduler=one_cycle train.epochs=1"),
    ),
    _case(
        *("CNN from a loader, momentum, cosine", STEPS, 120, 1e-3, "loaded_clothes", "cnn"),
        "optimizer=momentum scheduler=cosine train.eval_every=120",
    ),
    _case(
        *("Transformer, AdamW, warm-up and cosine", WIDTH, 16, 3e-4, "source_code", "Transformer"),
        "scheduler=cosine scheduler.warmup=20 train.steps=200 train.eval_every=200 "
        "train.batch_size=8",
    ),
    _case(
        *("Transformer, AdamW, clipped, constant rate", STEPS, 80, 3e-4),
        *("source_code", "Transformer", "optimizer.clip=1 train.batch_size=8 train.eval_every=160"),
    ),
]
