"""Each example gives a plain loop's weights: alone, in a sweep and across a resume."""

import shutil
from importlib import import_module

import pytest
import torch
from plain_torch import adamw, assert_same_weights, batches, seeded, supervised, trained
from support import ROOT
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn import functional

import runner

pytestmark = pytest.mark.usefixtures("blank_pictures")
CLASSES = supervised(functional.cross_entropy)
STEPS = 8


@pytest.fixture(autouse=True)
def examples(empty_directory, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)


def stream(function, size, *arguments):
    with seeded(0):
        return batches(function(*arguments)["train"], size)


def check(expected, *overrides, lr):
    """An epoch has five batches or fewer, so the resume starts within the second."""
    line = *overrides, "train.eval_every=3"
    alone = runner.run(*line, f"train.steps={STEPS}", f"optimizer.lr={lr}")
    sweep = runner.sweep(*line, "train.steps=6", f"optimizer.lr=1e-4,{lr}")
    (resumed,) = (
        run for run in runner.resume(sweep.folder, f"train.steps={STEPS}").runs if run.lr == lr
    )
    for run in (alone, resumed):
        assert run.history["step"].tolist() == [0, 3, 6, STEPS]
        assert_same_weights(run.module(), expected)
    assert resumed.metrics == pytest.approx(alone.metrics, rel=1e-3, abs=1e-3)
    return alone, resumed


def test_augmented_images():
    shapes = import_module("shapes")
    expected = trained(shapes.network, CLASSES, adamw(0.003), stream(shapes.splits, 64, 300), STEPS)
    run, swept = check(expected, "experiment=shapes", "+dataset.count=300", lr=0.003)
    assert swept.alone_because is None
    with seeded(0):
        val = shapes.splits(300)["val"]
    right = expected(val.images).argmax(1) == val.labels
    assert run.metrics["val_accuracy"] == pytest.approx(right.double().mean())
    assert run.predict(val.images).prediction.tolist() == expected(val.images).argmax(1).tolist()


def test_vae():
    vae = import_module("vae")
    expected = trained(vae.VAE, vae.negative_elbo, adamw(0.005), stream(vae.bars, 64, 400), STEPS)
    run, swept = check(expected, "experiment=vae", "+dataset.count=400", lr=0.005)
    assert swept.alone_because is None
    terms = run.metrics["val_reconstruction"] + run.metrics["val_kl"]
    assert terms == pytest.approx(run.metrics["val_loss"])
    with pytest.raises(runner.UserError, match=r"\.module\(\)"):
        run.predict(torch.zeros(2, 64))


def test_character_transformer():
    characters = import_module("characters")

    def of_each_character(model, batch):
        return functional.cross_entropy(model(batch[0]).mT, batch[1])

    def sgd(model):
        return torch.optim.SGD(model.parameters(), 0.1)

    windows = stream(characters.splits, 32, 100)
    expected = trained(characters.Transformer, of_each_character, sgd, windows, STEPS, clip=1)
    line = "experiment=characters", "+dataset.sums=100", "optimizer=sgd", "scheduler=constant"
    for run in check(expected, *line, "scheduler.warmup=0", lr=0.1):
        samples = EventAccumulator(str(run.folder)).Reload().Tensors("sample/text_summary")
        assert [sample.step for sample in samples] == [0, 3, 6, STEPS]
    ids = characters.encoded("1+2=")[None]
    assert run.predict(ids).prediction == pytest.approx(expected(ids).detach().numpy(), abs=1e-4)


def test_fine_tuning():
    finetune = import_module("finetune")

    def two_rates(model):
        groups = [{"params": model.body.parameters()}, {"params": model.head.parameters()}]
        groups[1]["lr"] = 0.01
        return torch.optim.AdamW(groups, 0.001)

    waves = stream(finetune.bands, 20)
    expected = trained(finetune.with_new_head, CLASSES, two_rates, waves, STEPS)
    _, swept = check(expected, "experiment=finetune", lr=0.001)
    assert swept.alone_because is None


def test_a_network_that_dies_has_not_converged_and_a_rippling_fall_does_not_oscillate():
    dead = runner.run("experiment=shapes", "optimizer.lr=0.1")
    assert dead.metrics["val_accuracy"] == 0.5 and dead.diagnosis != "converged"
    assert runner.run("experiment=vae").diagnosis == "still_improving"
