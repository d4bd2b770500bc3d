"""Datasets and networks of the kind that people wait for, written without runner in mind."""

import inspect
import textwrap
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import Dataset

from benchmarks import fashion

CONTEXT = 64


class Clothes(Dataset):
    """Fashion-MNIST, with random crops and flips if asked."""

    def __init__(self, split, rows, augment):
        self.images, self.labels = (values[:rows].clone() for values in fashion.load(split))
        self.augment = augment

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, i):
        image = self.images[i]
        if self.augment:
            top, left = torch.randint(5, (2,)).tolist()
            image = functional.pad(image, (2, 2, 2, 2))[:, top : top + 28, left : left + 28]
            image = image.flip(2) if torch.rand(()) < 0.5 else image
        return (image / 255 - 0.286) / 0.353, self.labels[i]


def clothes(rows=60_000, held_out=2_000, augment=True):
    return {"train": Clothes("train", rows, augment), "val": Clothes("test", held_out, False)}


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(400, 10)),
    )


def ten_million():
    return nn.Sequential(
        *(nn.Flatten(), nn.Linear(784, 2800), nn.ReLU()),
        *(nn.Linear(2800, 2800), nn.ReLU(), nn.Linear(2800, 10)),
    )


def _normed(inputs, outputs, size, stride=1):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.first, self.second = _normed(inputs, outputs, 3, stride), _normed(outputs, outputs, 3)
        self.skip = _normed(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.second(self.first(x).relu_()) + self.skip(x)).relu_()


class FrozenResNet(nn.Module):
    """ResNet-18 on 64 x 64 pixels. Its frozen weights are random, and cost what trained ones do."""

    def __init__(self):
        super().__init__()
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        self.body = nn.Sequential(
            *(nn.Upsample(64), _normed(1, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)),
            *map(Block, widths, widths[1:]),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(512)),
        )
        self.body.requires_grad_(False).eval()
        self.head = nn.Linear(512, 10)

    def forward(self, x):
        return self.head(self.body(x))


class Windows(Dataset):
    def __init__(self, ids):
        self.ids = ids

    def __len__(self):
        return (len(self.ids) - 1) // CONTEXT

    def __getitem__(self, i):
        window = self.ids[i * CONTEXT : (i + 1) * CONTEXT + 1]
        return window[:-1], window[1:]


def source_code():
    """The characters of two modules of Python's standard library."""
    texts = {"train": inspect, "val": textwrap}
    files = {split: Path(module.__file__).read_bytes() for split, module in texts.items()}
    return {split: Windows(torch.tensor(list(text)) % 128) for split, text in files.items()}


class Transformer(nn.Module):
    """Of 0.8 million parameters."""

    def __init__(self, width=128, dropout=0.1):
        super().__init__()
        self.characters, self.places = nn.Embedding(128, width), nn.Embedding(CONTEXT, width)
        layer = nn.TransformerEncoderLayer(
            width, 4, 4 * width, dropout, "gelu", batch_first=True, norm_first=True
        )
        self.layers = nn.TransformerEncoder(layer, 4, nn.LayerNorm(width), False)
        self.head = nn.Linear(width, 128)

    def forward(self, ids):
        future = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        x = self.layers(self.characters(ids) + self.places.weight, future, is_causal=True)
        return self.head(x).transpose(1, 2)
