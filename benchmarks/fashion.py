"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), as Debian's dataset-fashion-mnist installs it."""

import gzip
import os
from pathlib import Path

import numpy as np
import torch

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def load(split):
    """Of "train" or "test": the images, (N, 1, 28, 28) in uint8, and their labels."""
    prefix = {"train": "train", "test": "t10k"}[split]
    images = _values(f"{prefix}-images-idx3-ubyte.gz", header=16)
    labels = _values(f"{prefix}-labels-idx1-ubyte.gz", header=8)
    return images.view(-1, 1, 28, 28), labels.long()


def _values(name, header):
    return torch.tensor(np.frombuffer(gzip.decompress((FOLDER / name).read_bytes())[header:], "u1"))
