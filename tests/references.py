"""What each registered part must equal, in torch or scikit-learn. A new part needs a row here."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight
from torch import nn, optim
from torch.nn import functional as fn
from torch.optim import lr_scheduler as rates


class Case(NamedTuple):
    keys: dict
    reference: object
    kind: str = "numbers"  # of the target


# Losses: functions of (output, target, reduction), and of the classes' weights if they have any.


def pinball(z, y, reduction, quantile):
    losses = torch.where(y > z, quantile * (y - z), (1 - quantile) * (z - y))
    return getattr(losses, reduction)()


def binary(z, y, reduction, smoothing=0.0, weight=None):
    weights = None if weight is None else weight[y.long()]
    aim = y * (1 - smoothing) + smoothing / 2
    return fn.binary_cross_entropy_with_logits(z, aim, weights, reduction=reduction)


def balanced(y):
    return torch.tensor(compute_class_weight("balanced", classes=np.unique(y), y=y))


def log_cosh(output, target):
    return (output - target).cosh().log()


def relative(output, target):
    """Unlike most losses, it changes when both are shifted."""
    return ((output - target) / (1 + target.abs())).square()


def mean_log_cosh(model, batch):
    return log_cosh(model(batch[0]).flatten(), batch[1].flatten()).mean()


def reduced(loss):
    return lambda z, y, reduction: getattr(loss(z, y), reduction)()


BALANCED = {"class_weight": "balanced"}
BOTH = {"label_smoothing": 0.2, **BALANCED}
LOSSES = {
    "mse": [Case({}, fn.mse_loss)],
    "half_mse": [Case({}, lambda z, y, reduction: fn.mse_loss(z, y, reduction=reduction) / 2)],
    "l1": [Case({}, fn.l1_loss)],
    "huber": [Case({"delta": 2.5}, partial(fn.huber_loss, delta=2.5))],
    "quantile": [Case({"quantile": 0.8}, partial(pinball, quantile=0.8))],
    "poisson": [Case({}, fn.poisson_nll_loss, "counts")],
    "bce": [
        Case({}, fn.binary_cross_entropy_with_logits, "two"),
        Case({"label_smoothing": 0.2}, partial(binary, smoothing=0.2), "two"),
        Case(BALANCED, binary, "two"),
    ],
    "cross_entropy": [
        Case({}, fn.cross_entropy, "three"),
        Case({"label_smoothing": 0.2}, partial(fn.cross_entropy, label_smoothing=0.2), "three"),
        Case(BALANCED, fn.cross_entropy, "two"),
    ],
    "auto": [
        Case({}, fn.mse_loss),
        Case(BOTH, partial(binary, smoothing=0.2), "two"),
        Case(BOTH, partial(fn.cross_entropy, label_smoothing=0.2), "three"),
    ],
    "custom": [
        Case({"_target_": "references.log_cosh"}, reduced(log_cosh)),
        Case({"_target_": "references.relative"}, reduced(relative)),
        Case({"_target_": "torch.nn.CrossEntropyLoss"}, fn.cross_entropy, "three"),
    ],
    "objective": [Case({"_target_": "references.mean_log_cosh"}, reduced(log_cosh))],
}

# Optimizers: functions of (parameters, lr).

ADAM_KEYS = {"momentum": 0.8, "beta2": 0.9, "eps": 0.01, "weight_decay": 0.3}
ADAM_OPTIONS = {"betas": (0.8, 0.9), "eps": 0.01, "weight_decay": 0.3}


def alike(kind, **keys):
    return Case(keys, partial(kind, **keys))


OPTIMIZERS = {
    "sgd": [alike(optim.SGD), alike(optim.SGD, weight_decay=0.3)],
    "momentum": [
        alike(optim.SGD, momentum=0.7, weight_decay=0.1),
        alike(optim.SGD, momentum=0.9, nesterov=True),
    ],
    "adam": [alike(optim.Adam), Case(ADAM_KEYS, partial(optim.Adam, **ADAM_OPTIONS))],
    "adamw": [alike(optim.AdamW), Case(ADAM_KEYS, partial(optim.AdamW, **ADAM_OPTIONS))],
    "rmsprop": [
        alike(optim.RMSprop),
        alike(optim.RMSprop, alpha=0.8, eps=0.01, momentum=0.5, weight_decay=0.2),
    ],
    "custom": [
        Case(
            {"_target_": "torch.optim.RMSprop", "momentum": 0.5, "centered": True},
            partial(optim.RMSprop, momentum=0.5, centered=True),
        )
    ],
}

# Schedules: functions of (optimizer, epochs, steps in an epoch), whose result is stepped each step.


def by_epoch(build):
    def scheduler(optimizer, epochs, per_epoch):
        inner = build(other := optim.SGD([torch.zeros(1)], lr=1), epochs)
        factors = []
        for _ in range(epochs + 1):
            factors += inner.get_last_lr()
            other.step()
            inner.step()
        return rates.LambdaLR(optimizer, lambda step: factors[step // per_epoch])

    return scheduler


def one_cycle(optimizer, epochs, per_epoch, **keys):
    peak = optimizer.defaults["lr"]
    return rates.OneCycleLR(optimizer, peak, epochs * per_epoch, cycle_momentum=False, **keys)


def falling(step, total, power):
    return math.pow(1 - step / total, power)


CYCLE = {"pct_start": 0.45, "div_factor": 5, "final_div_factor": 10}
SCHEDULES = {
    "constant": [Case({}, by_epoch(lambda o, _: rates.ConstantLR(o, factor=1)))],
    "step": [Case({"step_size": 2, "gamma": 0.3}, by_epoch(lambda o, _: rates.StepLR(o, 2, 0.3)))],
    "cosine": [
        Case({}, lambda o, epochs, per_epoch: rates.CosineAnnealingLR(o, epochs * per_epoch)),
        Case({"interval": "epoch"}, by_epoch(rates.CosineAnnealingLR)),
    ],
    "one_cycle": [Case({}, one_cycle), Case(CYCLE, partial(one_cycle, **CYCLE))],
    "custom": [
        Case(
            {"_target_": "references.falling", "power": 2},
            lambda o, epochs, per_epoch: rates.PolynomialLR(o, epochs * per_epoch, power=2),
        )
    ],
}

# Models: functions of the number of outputs. There are three inputs.


def layers(outputs, activation=nn.ReLU, dropout=0):
    def block(inputs, width):
        return [nn.Linear(inputs, width), activation(), *([nn.Dropout(dropout)] if dropout else [])]

    return nn.Sequential(*block(3, 5), *block(5, 4), nn.Linear(4, outputs))


def gated(in_features, out_features):
    return nn.Sequential(nn.Linear(in_features, 8), nn.GLU(), nn.Linear(4, out_features))


def mlp(name, activation, kind, dropout=0):
    keys = {"hidden": [5, 4], "activation": name, "dropout": dropout}
    return Case(keys, partial(layers, activation=activation, dropout=dropout), kind)


LINEAR = partial(nn.Linear, 3)
MODELS = {
    "linear": [Case({}, LINEAR)],
    "logistic": [Case({}, LINEAR, "two"), Case({}, LINEAR, "three")],
    "auto": [Case({}, LINEAR), Case({}, LINEAR, "three")],
    "mlp": [
        mlp("relu", nn.ReLU, "numbers"),
        mlp("tanh", nn.Tanh, "three"),
        mlp("sigmoid", nn.Sigmoid, "two"),
        mlp("gelu", nn.GELU, "three"),
        mlp("silu", nn.SiLU, "numbers"),
        mlp("relu", nn.ReLU, "three", dropout=0.3),
        mlp("tanh", nn.Tanh, "numbers", dropout=0.3),
    ],
    "custom": [Case({"_target_": "references.gated"}, partial(gated, 3), "three")],
}

# Metrics: functions of the truth and either the predictions, or the probabilities (N, C).


def of_classes(score):
    def scored(y, p):
        average = "binary" if p.shape[1] == 2 else "macro"
        return score(y, p.argmax(1), average=average, zero_division=0)

    return scored


def auc(y, p):
    return metrics.roc_auc_score(y, p[:, 1] if p.shape[1] == 2 else p, multi_class="ovr")


def rmse(y, p):
    truth = y if p.ndim == 1 else np.eye(p.shape[1])[y]
    return metrics.root_mean_squared_error(truth.ravel(), p.ravel())


METRICS = {
    "accuracy": lambda y, p: metrics.accuracy_score(y, p.argmax(1)),
    "auc": auc,
    "log_loss": metrics.log_loss,
    "precision": of_classes(metrics.precision_score),
    "recall": of_classes(metrics.recall_score),
    "f1": of_classes(metrics.f1_score),
    "r2": metrics.r2_score,
    "rmse": rmse,
    "mae": metrics.mean_absolute_error,
}
