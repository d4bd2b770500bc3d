"""Trajectories equal those of a plain torch.optim loop."""

import pytest
import torch
from support import data_of, state_dict, train
from torch import nn
from torch.nn import functional

from runner.training.batches import shuffled

CRITERIA = {
    "l1": functional.l1_loss,
    "mse": functional.mse_loss,
    "half_mse": lambda z, y, reduction: functional.mse_loss(z, y, reduction=reduction) / 2,
    "huber": functional.huber_loss,
    "bce": functional.binary_cross_entropy_with_logits,
    "cross_entropy": functional.cross_entropy,
}
OPTIMIZERS = {
    "optimizer=sgd": (torch.optim.SGD, {}),
    "optimizer=momentum optimizer.momentum=0.7 optimizer.weight_decay=0.1": (
        torch.optim.SGD,
        {"momentum": 0.7, "weight_decay": 0.1},
    ),
    "optimizer=momentum optimizer.nesterov=true": (
        torch.optim.SGD,
        {"momentum": 0.9, "nesterov": True},
    ),
    "optimizer=adam optimizer.weight_decay=0.01": (torch.optim.Adam, {"weight_decay": 0.01}),
    "optimizer=custom optimizer._target_=torch.optim.RMSprop optimizer.momentum=0.5": (
        torch.optim.RMSprop,
        {"momentum": 0.5},
    ),
}
SCHEDULERS = {
    "scheduler=constant": lambda o: torch.optim.lr_scheduler.StepLR(o, 100),
    "scheduler=step scheduler.step_size=2": lambda o: torch.optim.lr_scheduler.StepLR(o, 2, 0.5),
    "scheduler=cosine": lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 6),
}
ACTIVATIONS = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}


def compare(
    loss,
    optimizer="optimizer=sgd",
    batch=None,
    reduction="mean",
    scheduler="scheduler=constant",
    activation=None,
    optimizers=OPTIMIZERS,
):
    dataset = {
        "bce": "dataset=moons dataset.rows=50",
        "cross_entropy": "dataset=blobs dataset.centers=[[1,0],[0,1],[-1,0]] "
        "dataset.rows_per_class=12",
    }.get(loss, "dataset.rows=36")
    network = (
        f"model=mlp model.hidden=[5,4] model.activation={activation}"
        if activation
        else "model.init.distribution=torch model.init.scale=1 model.init.bias=null"
    )
    overrides = (
        f"task=multivariate {dataset} {network} loss={loss} loss.reduction={reduction} "
        f"{optimizer} {scheduler} optimizer.lr=0.004 seed=3 train.epochs=6 "
        f"train.dtype=float64 train.batch_size={batch or 'null'}"
    ).split()
    data, outputs = data_of(*overrides), 3 if loss == "cross_entropy" else 1
    x, y = torch.tensor(data.x["train"].T), torch.tensor(data.y["train"])
    y = y.long() if outputs > 1 else y[:, None]
    torch.manual_seed(3)
    if activation:
        act = ACTIVATIONS[activation]
        model = nn.Sequential(nn.Linear(2, 5), act(), nn.Linear(5, 4), act(), nn.Linear(4, outputs))
    else:
        model = nn.Linear(2, outputs)
    kind, options = optimizers[optimizer]
    stepper = kind(model.double().parameters(), lr=0.004, **options)
    schedule = SCHEDULERS[scheduler](stepper)

    def value(rows=slice(None)):
        stepper.zero_grad()
        result = CRITERIA[loss](model(x[rows]), y[rows], reduction=reduction)
        result.backward()
        return result.detach()

    expected = [value().item()]
    for epoch in range(6):
        for rows in shuffled(len(x), 3, epoch).split(batch or len(x)):
            stepper.step(lambda rows=rows: value(rows))
        schedule.step()
        expected.append(value().item())
    run = train(*overrides)
    assert run.history["train_loss"] == pytest.approx(expected, rel=1e-6)
    torch.testing.assert_close(state_dict(run), model.state_dict(), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("loss", CRITERIA)
def test_every_loss_and_optimizer(loss, optimizer):
    compare(loss, optimizer)
    compare(loss, optimizer, batch=7)  # leaves a last batch of one row, or none


@pytest.mark.parametrize("loss", CRITERIA)
def test_summed_losses(loss):
    compare(loss, batch=7, reduction="sum")


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("optimizer", list(OPTIMIZERS)[-2:])
def test_schedulers(scheduler, optimizer):
    compare("mse", optimizer, batch=10, scheduler=scheduler)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("loss", ["mse", "cross_entropy"])
def test_mlps(activation, loss):
    compare(loss, list(OPTIMIZERS)[3], batch=7, activation=activation)


@pytest.mark.parametrize("name", ["LBFGS", "AdamW", "Adafactor"])
def test_torch_optimizers_that_need_closures_or_shapes(name):
    override = f"optimizer=custom optimizer._target_=torch.optim.{name}"
    compare(
        "mse", override, activation="tanh", optimizers={override: (getattr(torch.optim, name), {})}
    )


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
