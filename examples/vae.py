"""A variational autoencoder for pictures of one horizontal and one vertical bar."""

import torch
from torch import nn
from torch.nn import functional


def bars(count=2000):
    rows, columns = functional.one_hot(torch.randint(8, (2, count)), 8).float()
    images = torch.maximum(rows[:, :, None], columns[:, None, :]).flatten(1)
    train, val = images.split([count - count // 5, count // 5])
    return {"train": train, "val": val}


class VAE(nn.Module):
    def __init__(self, latent=8):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2 * latent))
        self.decode = nn.Sequential(nn.Linear(latent, 64), nn.ReLU(), nn.Linear(64, 64))

    def forward(self, x):
        mean, log_variance = self.encode(x).chunk(2, 1)
        z = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        return self.decode(z), mean, log_variance


def negative_elbo(model, images):
    logits, mean, log_variance = model(images)
    errors = functional.binary_cross_entropy_with_logits(logits, images, reduction="none")
    reconstruction = errors.sum(1).mean()
    kl = (mean**2 + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2
    return {"loss": reconstruction + kl, "reconstruction": reconstruction, "kl": kl}
