"""Data, modules, losses and optimizers in the manner of well-known libraries."""

import warnings
from collections import OrderedDict, UserDict, namedtuple
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune, rnn
from torch.utils import checkpoint, data

# Data.

ROWS = 24


def images():
    return torch.randn(ROWS, 2, 6, 6), torch.arange(ROWS) % 3


def five_classes():
    return {split: (torch.randn(ROWS, 5), torch.arange(ROWS) % 5) for split in ("train", "val")}


def masks():
    """A class for each pixel, and a border of unlabelled ones."""
    x = torch.randn(ROWS, 2, 6, 6)
    return x, functional.pad(
        (x[:, 0] > 0).long()[:, 1:] + (x[:, 1, 1:] > 1), (0, 0, 1, 0), value=255
    )


def vectors():
    x = torch.randn(ROWS, 5)
    return x, x[:, :3] * x[:, 2:]


def tags():
    x, y = vectors()
    return x, (y > 0).float()


def tokens():
    ids = torch.randint(5000, (ROWS, 7))
    return ids[:, :-1], ids[:, 1:]


class Records(data.Dataset):
    """Dicts, with NumPy's noise on each reading."""

    def __init__(self):
        self.x, self.y = vectors()

    def __len__(self):
        return ROWS

    def __getitem__(self, i):
        noise = torch.from_numpy(np.random.normal(0, 0.1, 5)).float()
        return {
            "inputs": self.x[i] + noise,
            "labels": self.y[i],
            "weight": 1.0 + i % 2,
            "id": f"r{i}",
        }


class Encoding(UserDict):
    def to(self, device):
        return Encoding({key: value.to(device) for key, value in self.items()})


def _padded(items):
    ids = rnn.pad_sequence([ids for ids, _ in items], batch_first=True)
    return Encoding(
        input_ids=ids, attention_mask=ids > 0, labels=torch.tensor([y for _, y in items])
    )


def sentences(shuffle=False, workers=0):
    items = [(torch.randint(1, 9, (2 + i % 5,)), i % 2) for i in range(ROWS)]
    return data.DataLoader(items, 8, shuffle, collate_fn=_padded, num_workers=workers)


class Stream(data.IterableDataset):
    """Never ends."""

    def __iter__(self):
        draw = torch.Generator().manual_seed(0)
        while True:
            x = torch.randn(5, generator=draw)
            yield x, x[:3] * x[2:]


class Counted(data.Dataset):
    reads = calls = 0

    def __len__(self):
        return ROWS

    def __getitem__(self, i):
        Counted.reads += 1
        return torch.randn(5), torch.randn(3)


def ragged():
    return [(torch.zeros(1 + i), 0.0) for i in range(ROWS)]


# Modules.


class DropPath(nn.Module):
    def forward(self, x):
        if not self.training:
            return x
        return x * x.new_empty(len(x), 1, 1, 1).bernoulli_(0.8).div_(0.8)


class ConvNeXt(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.depthwise = nn.Conv2d(2, 4, 2, 2), nn.Conv2d(4, 4, 3, padding=1, groups=4)
        self.mix = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 4))
        self.gamma = nn.Parameter(torch.full((4,), 0.1))
        self.drop, self.head = DropPath(), nn.Linear(4, 3)
        self.apply(self._initialise)

    def _initialise(self, layer):
        if isinstance(layer, nn.Linear):
            nn.init.trunc_normal_(layer.weight, std=0.2)

    def forward(self, x):
        x = self.stem(x)
        mixed = self.gamma * self.mix(self.depthwise(x).permute(0, 2, 3, 1))
        return self.head((x + self.drop(mixed.permute(0, 3, 1, 2))).mean((-2, -1)))


class SqueezeExcite(nn.Module):
    def __init__(self):
        super().__init__()
        layers = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Hardswish(inplace=True)
        self.features = nn.Sequential(*layers)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(4, 4, 1), nn.Hardsigmoid())
        self.classifier = nn.Linear(4, 3)

    def forward(self, x):
        x = self.features(x)
        x = x * self.gate(x)
        return self.classifier(torch.flatten(functional.adaptive_avg_pool2d(x, 1), 1))


class VisionTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.token = nn.Conv2d(2, 4, 3, 3), nn.Parameter(torch.randn(1, 1, 4))
        self.qkv, self.head = nn.Linear(4, 12, bias=False), nn.Linear(4, 3)

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], dim=1)
        q, k, v = self.qkv(x).reshape(len(x), 5, 3, 2, 2).permute(2, 0, 3, 1, 4).unbind(0)
        weights = torch.einsum("bhid,bhjd->bhij", q, k).softmax(-1)
        return self.head((weights @ v).transpose(1, 2).reshape(len(x), 5, 4)[:, 0])


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Conv2d(2, 3, 3, 2, 1), nn.ConvTranspose2d(3, 3, 2, 2)
        self.last = nn.Conv2d(8, 3, 1)

    def forward(self, x):
        low = self.down(x).relu()
        smooth = functional.interpolate(low, scale_factor=2, mode="bilinear")
        return self.last(torch.cat([x, self.up(low), smooth], 1))


class TiedLanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleDict({"wte": nn.Embedding(5000, 4), "mix": nn.Linear(4, 4)})
        self.lm_head = nn.Linear(4, 5000, bias=False)
        self.lm_head.weight = self.parts.wte.weight
        self.register_buffer("past", torch.ones(6, 6).tril(), persistent=False)

    def forward(self, ids):
        return self.lm_head(self.parts.mix(self.past @ self.parts.wte(ids)).tanh())


def small():
    return nn.Sequential(OrderedDict(body=nn.Linear(5, 6), bend=nn.Tanh(), head=nn.Linear(6, 3)))


def on_frozen():
    def count(layer, inputs):
        Counted.calls += len(inputs[0]) == 8  # a batch, and not the probe that a model stores

    model = small()
    model.body.requires_grad_(False).register_forward_pre_hook(count)
    return model


def scripted():
    with warnings.catch_warnings(action="ignore"):  # that it is deprecated
        return torch.jit.script(small())


def pruned():
    model = small()
    prune.l1_unstructured(model.body, "weight", 0.3)
    return model


def orthogonal():
    model = small()
    nn.utils.parametrizations.orthogonal(model.body)
    return model


def spectral():
    """Until its first call, the layer's `weight` shares the memory of `weight_orig`."""
    model = small()
    nn.utils.spectral_norm(model.body)
    return model


class WarmingUp(nn.Linear):
    def __init__(self):
        super().__init__(5, 3)
        self.progress = {"steps": 0}

    def get_extra_state(self):
        return self.progress

    def set_extra_state(self, state):
        self.progress = state

    def forward(self, x):
        self.progress["steps"] += self.training
        return super().forward(x) * min(1, (1 + self.progress["steps"]) / 20)


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(nn.Dropout(0.2), small())

    def forward(self, x):
        return checkpoint.checkpoint(self.inner, x, use_reentrant=False)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router, self.experts = nn.Linear(5, 4), nn.ModuleList(small() for _ in range(4))

    def forward(self, x):
        weights, chosen = self.router(x).softmax(1).max(1)
        y = x.new_zeros(len(x), 3)
        for number in chosen.unique().tolist():
            rows = chosen == number
            y[rows] = weights[rows, None] * self.experts[number](x[rows])
        return y


class Quantizer(nn.Module):
    """Its codebook follows a moving average, written through `.data`."""

    def __init__(self):
        super().__init__()
        self.inner = small()
        self.codes = nn.Parameter(torch.randn(4, 3), requires_grad=False)

    def forward(self, x):
        z = self.inner(x)
        nearest = torch.cdist(z.detach(), self.codes).argmin(1)
        if self.training:
            self.codes.data.index_add_(0, nearest, 0.05 * (z.detach() - self.codes[nearest]))
        return z + (self.codes[nearest] - z).detach()


@dataclass
class Output:
    loss: torch.Tensor
    logits: torch.Tensor


class SequenceClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(9, 4, padding_idx=0), nn.Linear(4, 2)
        self.cell = nn.GRU(4, 4, batch_first=True)

    def forward(self, input_ids, attention_mask, labels):
        lengths = attention_mask.sum(1).cpu()
        packed = rnn.pack_padded_sequence(self.words(input_ids), lengths, True, False)
        logits = self.head(self.cell(packed)[1][0])
        return Output(functional.cross_entropy(logits, labels), logits)


Gaussian = namedtuple("Gaussian", "mean spread")


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.log_spread = small(), nn.Parameter(torch.zeros(3))

    def forward(self, x):
        return Gaussian(self.mean(x), self.log_spread.exp())


# Losses of (output, target).


class Dice(nn.Module):
    def forward(self, logits, target):
        chances, truth = logits.softmax(1)[:, 1], (target == 1).float()
        return 1 - (2 * (chances * truth).sum() + 1) / (chances.sum() + truth.sum() + 1)


def asymmetric(logits, target):
    p = logits.sigmoid()
    missed = (1.05 - p).clamp(max=1)
    return -(target * p.log() + (1 - target) * (1 - missed) ** 2 * missed.log()).mean()


def log_likelihood(output, target):
    return -torch.distributions.Normal(*output).log_prob(target).mean()


# Objectives of (model, batch).


def own_loss(model, batch):
    output = model(**batch)
    return {
        "loss": output.loss,
        "right": (output.logits.argmax(1) == batch["labels"]).float().mean(),
    }


own_loss.higher_is_better = ["right"]


def weighted(model, batch):
    errors = (model(batch["inputs"]) - batch["labels"]).square().mean(1)
    return (batch["weight"].float() * errors).mean()


def mixup(model, batch):
    x, y = batch
    share, others = np.random.beta(0.4, 0.4), torch.randperm(len(x))
    logits = model(share * x + (1 - share) * x[others])
    losses = [functional.cross_entropy(logits, each) for each in (y, y[others])]
    return share * losses[0] + (1 - share) * losses[1]


def contrastive(model, batch):
    one, other = (
        functional.normalize(model(batch[0] + torch.randn_like(batch[0]) / 5)) for _ in "ab"
    )
    return functional.cross_entropy(one @ other.T / 0.2, torch.arange(len(one)))


def physics(model, batch):
    x = batch[0].requires_grad_()
    y = model(x)
    (slopes,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    return (slopes[:, :3] + y).square().mean()


def each_row(model, batch):
    return model(batch[0]).sum(1)


def histogram(model, writer, step):
    writer.add_histogram("head", model.head.weight, step)


# Optimizers.


def orthogonalised_beside_adamw(model, lr):
    matrices, rest = ([p for p in model.parameters() if p.dim() == n] for n in (2, 1))
    return [Orthogonalised(matrices, lr), torch.optim.AdamW(rest, lr / 2)]


class Orthogonalised(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            momentum = self.state[p].setdefault("momentum", torch.zeros_like(p))
            u, _, v = torch.linalg.svd(momentum.mul_(0.9).add_(p.grad), full_matrices=False)
            p.sub_(u @ v, alpha=self.param_groups[0]["lr"])


def layer_decay(model, lr):
    layers = reversed(list(model.children()))
    groups = [{"params": each.parameters(), "lr": lr * 0.7**n} for n, each in enumerate(layers)]
    return torch.optim.RAdam(groups, lr)


# Functions that expect a column of outputs beside a flat target.


def column():
    return nn.Sequential(nn.Linear(5, 1), nn.Sigmoid())


def flags():
    x, y = tags()
    return x, y[:, 0]


def soft():
    x, y = vectors()
    return {"train": (x, y.sigmoid())}


def unsqueezing(output, target):
    return (output - target.unsqueeze(1)).square().mean()


def squeezing(output, target):
    return (output.squeeze(1) - target).square().mean()


def flat(output, target):
    return (output - target).square().mean()


def square_outputs():
    return nn.Embedding(5000, 6)


def amounts():
    x, y = vectors()
    return x, y[:, :1]


def of_first_columns(output, target):
    return (output[:, 0] - target[:, 0]).abs()
