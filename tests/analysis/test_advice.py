"""Advice must work, and `optimizer.lr=auto` must choose well."""

import random

import numpy as np
import pytest
from support import train, train_all, write_table

PATIENT = "task=multivariate dataset.val=0.2 train.batch_size=null"


def varied_problem(rng, number):
    """Overrides for a table with random scales, offsets and correlation, and a random recipe."""
    generator = np.random.default_rng(number)
    rows, features = rng.choice([30, 100, 300]), rng.choice([1, 2, 5])
    x = generator.normal(size=(rows, features)) + rng.choice([0, 0, 3]) * generator.normal(
        size=(rows, 1)
    )
    signal = x @ generator.normal(size=features) + generator.normal()
    loss = rng.choice(["mse", "half_mse", "huber", "l1", "bce"])
    if loss == "bce":
        y = (
            signal / signal.std() - signal.mean() / signal.std() + generator.logistic(size=rows) > 0
        ).astype(int)
    else:
        y = signal + rng.choice([0.01, 1]) * generator.normal(size=rows)
    x = x * 10 ** generator.uniform(-1, rng.choice([0, 2]), features) + rng.choice([0, 0, 5])
    table = write_table(f"t{number}.csv", **{f"x{i}": c for i, c in enumerate(x.T)}, y=y)
    return (
        *("task=linear", "dataset=table", *table[1:], "dataset.val=0", "dataset.test=0"),
        *("dataset.standardize=false", "dataset.whiten=false", f"loss={loss}"),
        f"optimizer={rng.choice(['sgd', 'sgd', 'momentum', 'adam'])}",
        f"train.batch_size={rng.choice(['null', 'null', 32])}",
        f"train.epochs={rng.choice([10, 50, 200])}",
    )


def test_advice_halves_the_gap():
    rng, helped = random.Random(0), []
    for number in range(130):
        overrides = *varied_problem(rng, number), f"optimizer.lr={10 ** rng.uniform(-5, 1):.3g}"
        run = train(*overrides)
        if run.advice and run.optimum:
            after = train(*overrides, *run.advice)
            gap = run.history["gap"][0] if run.status == "diverged" else run.metrics["gap"]
            helped.append(after.status == "finished" and after.metrics["gap"] <= gap / 2)
    assert len(helped) >= 100 and np.mean(helped) >= 0.95


@pytest.mark.parametrize("task", ["linear", "multivariate", "plane"])
@pytest.mark.parametrize("rate", [[], ["optimizer.lr=1e-7"], ["optimizer.lr=30"]])
def test_three_rounds_reach_convergence(task, rate):
    overrides = [f"task={task}", *rate]
    for _ in range(4):
        run = train(*overrides)
        overrides += run.advice
        if not run.advice:
            break
    assert run.diagnosis == "converged"


@pytest.mark.parametrize("seed", range(3))
def test_advice_cures_overfitting(seed):
    overrides = (
        "task=blobs dataset=moons dataset.rows=80 dataset.val=0.4 dataset.noise=0.4 "
        f"dataset.seed={seed} model=mlp optimizer=adam train.epochs=1500"
    ).split()
    run = train(*overrides)
    assert run.diagnosis == "overfitting"
    assert train(*overrides, *run.advice).metrics["val_loss"] == pytest.approx(
        run.history["val_loss"].min()
    )


@pytest.mark.parametrize(
    ("overrides", "diagnosis"),
    [
        ("task=linear optimizer.lr=0.3", "oscillating"),
        ("task=linear optimizer.lr=0.3 train.epochs=4000", "oscillating"),
        ("task=multivariate dataset.noise=1 optimizer.lr=0.5", "oscillating"),
        ("task=multivariate optimizer.lr=0", "still_improving"),
        ("task=multivariate model=mlp optimizer.lr=1e-8", "still_improving"),
        ("task=plane dataset.standardize=true optimizer.lr=0.1", "converged"),
        ("task=plane optimizer.lr=1", "diverged"),
        (f"{PATIENT} model=mlp optimizer.lr=1.5 train.patience=2", "diverged"),
        (f"{PATIENT} optimizer.lr=2.3 train.patience=5", "oscillating"),
    ],
)
def test_diagnoses(overrides, diagnosis):
    assert train(*overrides.split()).diagnosis == diagnosis


def test_without_an_optimum_convergence_claims_only_a_level_loss():
    run = train(
        "task=multivariate",
        "model=mlp",
        "optimizer.weight_decay=1",
        "train.batch_size=null",
        "train.epochs=3000",
    )
    assert (run.diagnosis, run.optimum) == (
        "converged",
        None,
    ) and "levelled off" in run.explanation[0]


@pytest.mark.parametrize(
    "overrides",
    [
        "task=plane",
        "task=plane optimizer=momentum",
        "task=plane loss=huber train.epochs=200",
        "task=multivariate train.epochs=2",
        "task=linear loss=mse train.epochs=20",
        "task=linear",
        "task=blobs dataset=moons train.epochs=10",
    ],
)
def test_auto_matches_a_fine_sweep(overrides):
    def judged(run):
        losses = run.history["train_loss"]
        return losses[-len(losses) // 10 :].mean() if run.loss == "l1" else losses[-1]

    swept = train_all(*overrides.split(), "optimizer.lr=logspace(1e-7,10,200)")
    best = min(judged(run) for run in swept if run.status == "finished")
    auto = train(*overrides.split(), "optimizer.lr=auto")
    assert (
        auto.diagnosis == "converged" or judged(auto) <= (2 if auto.loss == "l1" else 1.05) * best
    )
    assert auto.history["lr"][0] == pytest.approx(auto.lr)


@pytest.mark.parametrize("task", ["logistic", "blobs"])
def test_auto_stays_within_the_safe_bound_on_separable_data(task):
    run = train(f"task={task}", "optimizer.lr=auto", "train.epochs=1000")
    assert run.diagnosis == "separated" and run.max_stable_lr / 10 < run.lr <= run.max_stable_lr


def test_a_chosen_rate_that_diverges_is_lowered(monkeypatch):
    monkeypatch.setattr("runner.execution.workers.choose_rate", lambda *_: 1e-3)
    run = train("task=plane", "optimizer.lr=auto")
    assert run.status == "finished" and run.lr == pytest.approx(1e-3 / 27)
