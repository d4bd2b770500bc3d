"""Losses at their edges."""

import pytest
import torch
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight
from support import data_of, train
from torch.nn import functional

from runner.parts.class_losses import CrossEntropy


def test_bce_stays_exact_at_large_logits():
    start = "model.init.weight=0", "model.init.bias=200"
    assert train("task=logistic", *start, "train.epochs=0").metrics["train_loss"] == 400  # two 0s


def test_a_logistic_model_keeps_its_sigmoid_under_mse():
    start = "model.init.weight=0", "model.init.bias=0"
    assert train("task=logistic", "loss=mse", *start).history["train_loss"][0] == 0.25


def test_compressed_rows_give_the_same_descent():
    overrides = (
        "task=multivariate",
        "train.batch_size=null",
        "train.dtype=float64",
        "model.init.weight=[0,0]",
    )
    data = data_of(*overrides)
    x, y = torch.tensor(data.x["train"].T), torch.tensor(data.y["train"])
    x, w = functional.pad(x, (0, 1), value=1), torch.zeros(3, dtype=torch.float64)
    for _ in range(20):
        w -= 0.03 * x.T @ (x @ w - y) / len(x)
    assert train(*overrides).metrics["train_loss"] == pytest.approx(
        float((x @ w - y).square().mean() / 2), rel=1e-12
    )


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_balanced_weights_leave_out_a_class_without_training_rows(reduction):
    classes, training_rows = torch.tensor([0, 0, 0, 1, 2]), [0, 1, 2, 3]
    y = functional.one_hot(classes).T.double()
    z = torch.randn(1, 3, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    loss = CrossEntropy(class_weight="balanced", reduction=reduction)
    loss = loss.fitted(y[:, training_rows], 0, 1)
    weights = compute_sample_weight("balanced", classes, indices=training_rows)
    mean = reduction == "mean"
    expected = log_loss(classes, z[0].softmax(0).T, sample_weight=weights, normalize=mean)
    assert float(loss.total(z, y)) / (5 if mean else 1) == pytest.approx(expected)
    assert loss.total(z[..., 4:], y[:, 4:]) == 0
