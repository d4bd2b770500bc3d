"""Users' tensors and objects are taken as they are, and left as they were."""

import copy
from functools import partial

import ordinary
import pytest
import torch
from plain_torch import adamw, assert_same_weights, batches, supervised, trained
from support import train, train_all
from torch import nn
from torch.nn import functional

import runner


def moon_like():
    x = torch.randn(40, 2, generator=torch.Generator().manual_seed(0))
    return x, (x[:, :1] * x[:, 1:] > 0).float()


def on(data, model, task="custom"):
    data = data if "." in data else f"ordinary.{data}"
    targets = f"dataset._target_={data}", f"model._target_=ordinary.{model}"
    return f"task={task}", "dataset=custom", "model=custom", *targets


def with_loss(target):
    quick = "optimizer=adam", "optimizer.lr=0.03", "train.epochs=15"
    return "loss=custom", f"loss._target_=torch.nn.{target}", *quick


@pytest.mark.parametrize(
    ("model", "loss", "options"),
    [
        ("log_probabilities", "NLLLoss", {}),
        ("log_probabilities", "functional.nll_loss", {"count": 19}),
        ("mlp", "CrossEntropyLoss", {}),
        ("three_classes", "CrossEntropyLoss", {"count": 3, "unlabelled": 0.4}),
    ],
)
def test_torchs_losses_are_known_by_what_they_are(model, loss, options):
    more = [f"+dataset.{key}={value}" for key, value in options.items()]
    run = train(*on("classes", model, "table"), *with_loss(loss), "train.batch_size=200", *more)
    assert run.metrics["test_accuracy"] > 0.99
    x, y = ordinary.classes(**options)
    for predicted in (run.module()(x).argmax(1).numpy(), run.predict(x).prediction):
        assert (predicted == y.numpy())[y >= 0].mean() > 0.99


def test_the_best_rate_holds_in_the_users_own_loop():
    line = "optimizer=sgd", "optimizer.lr=0.001,0.3", "train.epochs=10", "train.batch_size=50"
    low, high = train_all(*on("prices", "mlp", "table"), *line)
    assert (low.status, high.status) == ("finished", "diverged")


def test_padding_survives_and_the_module_takes_any_length():
    line = "optimizer=adam", "optimizer.lr=0.03", "train.epochs=400", "train.patience=null"
    run = train(*on("padded", "MaskedMean", "table"), *line)
    assert run.metrics["test_r2"] > 0.98
    longer = functional.pad(torch.full((1, 20, 2), 5.0), (0, 0, 0, 7))
    assert run.module()(longer).item() == pytest.approx(5, abs=0.2)
    assert run.predict(longer).prediction == pytest.approx([5], abs=0.2)


@pytest.mark.parametrize(
    "name",
    [
        *("on_backbone", "frozen_in_eval", "KeepsNormFrozen", "adapted"),
        *("LateBuffer", "lazy_norm", "CachesInEval", "SometimesUsed"),
    ],
)
def test_modules_give_torchs_numbers_and_leave_the_callers_alone(name):
    before = copy.deepcopy(ordinary.backbone())

    def build():
        model = ordinary.on_a_copy() if name == "on_backbone" else getattr(ordinary, name)()
        if name == "KeepsNormFrozen":
            model.train()
        return model

    criterion = supervised(functional.binary_cross_entropy_with_logits)
    expected = trained(build, criterion, adamw(0.01, eps=1e-4), batches(moon_like(), 4), 30)
    line = *on(f"{__name__}.moon_like", name), "train.epochs=3", "train.batch_size=4"
    line += "loss=bce", "optimizer.eps=1e-4"
    x = moon_like()[0]
    for run in (train(*line, "optimizer.lr=0.01"), train_all(*line, "optimizer.lr=0.01,0.02")[0]):
        torch.testing.assert_close(run.module()(x), expected(x), rtol=1e-4, atol=1e-4)
    assert_same_weights(ordinary.backbone(), before, 0)


def test_an_optimizer_gets_the_parameters_in_the_modules_order():
    line = "optimizer=custom", "optimizer._target_=ordinary.head_faster", "optimizer.lr=0.03"
    run = train(*on("classes", "frozen_first"), "loss=cross_entropy", *line, "train.steps=20")
    expected = trained(
        ordinary.frozen_first,
        supervised(functional.cross_entropy),
        lambda model: ordinary.head_faster(model.parameters(), 0.03),
        batches(ordinary.classes(), 64),
        20,
    )
    assert_same_weights(run.module(), expected)


def test_an_optimizer_with_modes_is_scored_at_its_own_weights():
    optimizers = []

    def optimizer(model):
        optimizers.append(ordinary.ScheduleFree(model.parameters(), 0.1))
        optimizers[0].train()
        return optimizers[0]

    stream = batches(ordinary.classes(), 64)
    expected = trained(ordinary.log_probabilities, supervised(nn.NLLLoss()), optimizer, stream, 12)
    optimizers[0].eval()
    line = "optimizer=custom", "optimizer._target_=ordinary.ScheduleFree", "optimizer.lr=0.1"
    run = train(*on("classes", "log_probabilities"), "loss=cross_entropy", *line, "train.steps=12")
    assert_same_weights(run.module(), expected)


def test_a_dataset_is_read_up_to_its_length():
    line = "dataset._target_=ordinary.Endless", "model=linear", "loss=mse", "train.epochs=1"
    assert train("task=custom", *line).rows["train"] == 100


@pytest.mark.usefixtures("blank_pictures")
@pytest.mark.parametrize(
    "mode", [partial(torch.autocast, "cpu"), partial(torch.device, "meta"), torch.inference_mode]
)
def test_the_callers_modes_have_no_say(mode):
    for line in (("task=multivariate",), (*on("prices", "mlp"), "loss=mse")):
        expected = runner.run(*line, "train.epochs=2")
        with mode():
            assert runner.run(*line, "train.epochs=2").metrics == expected.metrics
