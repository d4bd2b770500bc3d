"""Modules, losses and optimizers as people write them. Each works in a plain torch loop."""

import random

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations

# Modules of three inputs.


def around(*middle):
    return nn.Sequential(nn.Linear(3, 4), *middle, nn.Linear(4, 1))


def normed_and_dropped():
    return around(nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout(0.3))


def layer_normed():
    return around(nn.LayerNorm(4), nn.PReLU(), nn.RMSNorm(4), nn.AlphaDropout(0.2))


def cumulative_norm():
    return around(nn.BatchNorm1d(4, momentum=None), nn.Tanh())


def norm_first():
    return nn.Sequential(nn.BatchNorm1d(3, affine=False), nn.Linear(3, 1))


def weight_normed():
    return around(parametrizations.weight_norm(nn.Linear(4, 4)), nn.Mish())


def spectral():
    return around(parametrizations.spectral_norm(nn.Linear(4, 4)), nn.ELU(inplace=True))


def lazy():
    return nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d(), nn.RReLU(), nn.LazyLinear(1))


def used_twice():
    inner = nn.Linear(4, 4)
    return around(inner, nn.Tanh(), inner)


def tied():
    module = around(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    module[3].weight = module[1].weight
    return module


def half_frozen():
    module = around(nn.Tanh())
    module[0].requires_grad_(False)
    return module


def hooked():
    module = around(nn.Tanh())
    module[0].weight.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
    return module


def forward_hooked():
    module = around(nn.Tanh())
    module[0].register_forward_hook(lambda layer, inputs, output: output * 2)
    return module


def numpy_start():
    module = around(nn.Tanh())
    module[0].weight.data = torch.tensor(np.random.randn(4, 3), dtype=torch.float32)
    return module


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(3, 4), nn.Linear(4, 1)

    def forward(self, x):
        return self.last(self.middle(self.first(x).tanh()))

    def middle(self, h):
        return h


class Listed(Small):
    def __init__(self):
        super().__init__()
        self.weights = [self.last.weight]

    def middle(self, h):
        return h * self.weights[0]


class Unused(Small):
    def __init__(self):
        super().__init__()
        self.spare = nn.Parameter(torch.ones(2))


class Buffered(Small):
    def __init__(self):
        super().__init__()
        self.register_buffer("shift", torch.randn(4), persistent=False)
        self.register_buffer("seen", torch.tensor(2**24 + 1))

    def middle(self, h):
        if self.training:
            self.seen += len(h)
        return h + self.shift


class Averaging(Small):
    """Assigns its buffer anew."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(4))

    def middle(self, h):
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * h.mean(0).detach()
        return h - self.mean


class RandomFeatures(Small):
    def __init__(self):
        super().__init__()
        self.phases = torch.rand(4)

    def middle(self, h):
        return (h + self.phases).cos()


class Annealed(Small):
    steps = 0

    def middle(self, h):
        self.steps += self.training
        return h * min(1, (self.steps + 1) / 8)


class StochasticDepth(Small):
    """Its extra layer gets a gradient only now and then."""

    def __init__(self):
        super().__init__()
        self.extra = nn.Linear(4, 4)

    def middle(self, h):
        return h if self.training and random.random() < 0.3 else h + self.extra(h)


class Sampling(Small):
    def middle(self, h):
        return h + 0.1 * torch.randn_like(h) if self.training else h


class Branching(Small):
    def middle(self, h):
        return h / 2 if h.abs().mean() > 0.5 else h


class Constrained(Small):
    def forward(self, x):
        if self.training:
            self.last.weight.detach().clamp_(-0.5, 0.5)
        return super().forward(x)


class ClipsLargeSlopes(Small):
    """Its hook does nothing on the few rows of a rehearsal."""

    def middle(self, h):
        if h.requires_grad:
            h.register_hook(lambda slope: slope / 2 if len(slope) == 10 else slope)
        return h


class RarelySkips(StochasticDepth):
    def middle(self, h):
        return h if self.training and torch.rand(()) < 0.15 else h + self.extra(h)


class Rounded(Small):
    class StraightThrough(torch.autograd.Function):
        @staticmethod
        def forward(context, h):
            return (4 * h).round() / 4

        @staticmethod
        def backward(context, slope):
            return slope

    def middle(self, h):
        return self.StraightThrough.apply(h)


class ChangesItsInput(Small):
    def forward(self, x):
        x[:, 0] *= 2
        return super().forward(x)


class Centred(Small):
    """Predicts from a plain tensor that training changes."""

    mean = 0

    def middle(self, h):
        if self.training:
            self.mean = h.mean(0).detach()
        return h - self.mean


# Modules of images (1, 4, 4) with three classes, of sequences (5, 4), and of five ids below 9.


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 6, 3, padding="same", groups=2), nn.Dropout(0.2), nn.GroupNorm(2, 6)),
        *(nn.Dropout2d(0.2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3)),
    )


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 2, 2), nn.Conv2d(2, 3, 2, stride=2, padding=1)
        self.last = nn.Linear(12, 3)

    def forward(self, x):
        x = self.second(self.first(x).relu_())
        return self.last(x.view(x.size(0), -1))


def temporal():
    return nn.Sequential(nn.Conv1d(5, 3, 2), nn.AvgPool1d(3), nn.Flatten(), nn.Linear(3, 1))


class Recurrent(nn.Module):
    def __init__(self, kind="LSTM", **options):
        super().__init__()
        self.cell = getattr(nn, kind)(4, 3, batch_first=True, **options)
        self.last = nn.Linear(6 if self.cell.bidirectional else 3, 1)

    def forward(self, x):
        return self.last(self.cell(x)[0][:, -1])


class Attentive(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(4, 2, 8, dropout, batch_first=True)
        self.last = nn.Linear(4, 1)

    def forward(self, x):
        return self.last(self.layer(x).mean(1))


class Causal(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.last = nn.Embedding(9, 12), nn.Linear(4, 1)

    def forward(self, ids):
        query, key, value = self.tokens(ids)[:, None].chunk(3, -1)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.last(mixed[:, 0, -1])


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.last = nn.Embedding(9, 4), nn.Linear(4, 1)
        layer = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)

    def forward(self, ids):
        padding = (ids == 0) & (torch.arange(5) > 0)
        return self.last(self.encoder(self.tokens(ids), src_key_padding_mask=padding)[:, 0])


def embedded(**options):
    return nn.Sequential(nn.Embedding(9, 2, **options), nn.Flatten(), nn.Linear(10, 1))


def bag():
    return nn.Sequential(nn.EmbeddingBag(9, 4), nn.Linear(4, 1))


# Losses.


def focal(output, target, gamma=2):
    losses = functional.cross_entropy(output, target, reduction="none")
    return ((1 - (-losses).exp()) ** gamma * losses).mean()


def root_mean_square(output, target):
    return (output - target).square().mean().sqrt()


def trimmed(output, target):
    errors = (output - target).abs()
    return errors[errors <= errors.median()].mean()


def hinge(output, target):
    return (1 - (2 * target - 1) * output).relu().mean()


class WeightedClasses(nn.CrossEntropyLoss):
    def __init__(self):
        super().__init__(weight=torch.tensor([1.0, 3.0, 0.5]))


def noisy(output, target):
    return (output - target + torch.randn_like(target)).square().mean()


class Learned(nn.Module):
    def __init__(self):
        super().__init__()
        self.spread = nn.Parameter(torch.ones(()))

    def forward(self, output, target):
        return ((output - target) / self.spread).square().mean() + self.spread.log()


class Counting:
    calls = 0

    def __call__(self, output, target):
        self.calls += 1
        return (output - target).square().mean() / self.calls


# Optimizers.


class Fading(torch.optim.SGD):
    taken = 0

    def step(self, closure=None):
        self.taken += 1
        self.param_groups[0]["lr"] = self.defaults["lr"] / self.taken
        return super().step(closure)


class Unrepeatable(Fading):
    """Its steps also depend on something outside itself."""

    built = 0

    def __init__(self, parameters, lr):
        Unrepeatable.built += 1
        super().__init__(parameters, lr * (1 + Unrepeatable.built % 7))


class IgnoresClosure(torch.optim.SGD):
    def step(self, closure=None):
        return super().step()


class Langevin(torch.optim.SGD):
    @torch.no_grad()
    def step(self):
        super().step()
        for p in self.param_groups[0]["params"]:
            p.add_(torch.randn_like(p), alpha=0.01 * np.random.rand())


class Lion(torch.optim.Optimizer):
    """With a NumPy scalar in its state."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self, closure=None):
        for p in self.param_groups[0]["params"]:
            state = self.state[p]
            mean = state.setdefault("mean", torch.zeros_like(p))
            state["fade"] = state.get("fade", np.float64(1)) * np.exp(-0.1)
            p.sub_(mean.lerp(p.grad, 0.1).sign(), alpha=self.defaults["lr"] * state["fade"])
            mean.lerp_(p.grad, 0.01)


class Sharpness(torch.optim.SGD):
    needs_closure = True

    def step(self, closure):
        closure()
        shifts = {p: 0.05 * p.grad for p in self.param_groups[0]["params"]}
        for p, shift in shifts.items():
            p.data += shift
        closure()
        for p, shift in shifts.items():
            p.data -= shift
        super().step()


def two_groups(parameters, lr):
    parameters = list(parameters)
    weights, biases = ([p for p in parameters if p.dim() == n] for n in (2, 1))
    groups = [{"params": weights}, {"params": biases, "lr": 3 * lr, "weight_decay": 0}]
    return torch.optim.AdamW(groups, lr, weight_decay=0.5)


class Lookahead:
    """Wraps an optimizer without being one."""

    def __init__(self, parameters, lr):
        self.inner = torch.optim.Adam(parameters, lr)
        self.param_groups, self.taken = self.inner.param_groups, 0
        self.slow = {p: p.detach().clone() for p in self.param_groups[0]["params"]}

    def zero_grad(self):
        self.inner.zero_grad()

    def step(self):
        self.inner.step()
        self.taken += 1
        for p, slow in self.slow.items() if self.taken % 4 == 0 else ():
            p.data.copy_(slow.lerp_(p.data, 0.5))
