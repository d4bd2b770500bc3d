"""Tells rings from crosses in noisy 16 x 16 images, which are flipped and shifted at random."""

import torch
from torch import nn


class Shapes(torch.utils.data.Dataset):
    def __init__(self, count, augment):
        self.labels, self.augment = torch.arange(count) % 2, augment
        grid = torch.cartesian_prod(torch.arange(16.0), torch.arange(16.0))
        offsets = grid - 5 - 6 * torch.rand(count, 1, 2)
        rings = (offsets.norm(dim=2) - 4).abs() < 0.7
        crosses = (offsets.abs().amin(2) < 0.8) & (offsets.abs().amax(2) < 5)
        pixels = torch.where(self.labels[:, None] == 1, crosses, rings) + torch.randn(count, 256)
        self.images = pixels.view(count, 1, 16, 16)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, i):
        image = self.images[i]
        if self.augment:
            image = image.flip(2) if torch.rand(()) < 0.5 else image
            image = image.roll(torch.randint(-2, 3, (2,)).tolist(), (1, 2))
        return image, self.labels[i]


def splits(count=1000):
    return {"train": Shapes(count, augment=True), "val": Shapes(count // 2, augment=False)}


def network(width=8):
    return nn.Sequential(
        *(nn.Conv2d(1, width, 5, bias=False), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(width, 2 * width, 3), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten()),
        nn.Linear(2 * width, 2),
    )
