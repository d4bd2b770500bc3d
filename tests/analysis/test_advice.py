"""Advice must work, and `optimizer.lr=auto` must choose well."""

import importlib
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from direct import Run
from support import ROOT, planned, train, write_table

pytestmark = pytest.mark.usefixtures("blank_pictures")

PATIENT = "task=multivariate dataset.val=0.2 train.batch_size=null"

PARTS = """
import torch

def net(width=4):
    layers = torch.nn.Linear(2, width), torch.nn.Tanh(), torch.nn.Linear(width, 1)
    return torch.nn.Sequential(*layers)

def shifted(output, target):
    return (output - target).square().mean() - 100

def fading(step, total):
    return 1 - step / total

def worst(output, target):
    return (output - target).abs().max()
"""


@pytest.fixture
def study(monkeypatch):
    """`python -m benchmarks advice` runs all of it."""
    monkeypatch.syspath_prepend(ROOT)
    return importlib.import_module("benchmarks.following_advice")


def test_advice_halves_the_gap(study):
    halved = [study.halves_the_gap(study.unvalidated_problem(n), train) for n in range(8)]
    assert halved.count(True) >= 5 and False not in halved


def test_advice_ends_and_leaves_the_validation_score_no_worse(study):
    trails = [study.follow(study.random_problem(n)[1], train) for n in (0, 1, 2, 6, 8, 9, 12)]
    assert all(trail.ended for trail in trails)
    changes = [trail.change("val") for trail in trails]
    assert changes.count(1) >= 4 and -1 not in changes


@pytest.mark.parametrize(
    "overrides",
    [
        "-m model=custom model._target_=parts.net +model.width=2,4 dataset.val=0.2",
        "loss=custom loss._target_=parts.shifted rank_by=parts.worst dataset.val=0.2",
        "scheduler=custom scheduler._target_=parts.fading optimizer=adamw optimizer.clip=1",
        "optimizer=custom optimizer._target_=torch.optim.Adagrad scheduler.warmup=1",
    ],
)
def test_printed_advice_runs_and_helps_with_users_own_parts(cli, monkeypatch, overrides):
    monkeypatch.setattr("runner.analysis.advice._LEAST_STEPS", 40)  # for speed
    Path("parts.py").write_text(PARTS)
    small = "task=multivariate dataset.rows=50 train.batch_size=null train.epochs=2"
    _, out, err = cli(*overrides.split(), *small.split())
    assert "No better than a constant guess" in out, err
    status, out, err = cli(*shlex.split(re.findall("Try: python -m runner (.*)", out)[-1]))
    assert status == 0, err
    assert "No better than a constant guess" not in out


def test_a_model_that_learned_nothing_says_so_first_and_its_advice_ends(cli, study):
    draw = np.random.default_rng(1)
    table = write_table("noise.csv", a=draw.normal(size=40), y=["ash", "elm"] * 20)
    overrides = [*table, "optimizer.weight_decay=0"]
    _, out, _ = cli(*overrides)
    assert "\n\nNo better than a constant guess on the " in out and "Converged" not in out
    trail = study.follow(overrides, train)
    assert trail.ended and trail.change("val") >= 0


@pytest.mark.parametrize("more", ["loss=l1", "train.batch_size=32", "loss=poisson"])
def test_a_table_reaches_its_optimum_and_stops_by_itself(more):
    draw = np.random.default_rng(0)
    x = draw.normal(size=200)
    table = write_table("counts.csv", x=x, y=draw.poisson(np.exp(2 + 0.8 * x)))
    run = train(*table, "loss=mse", "optimizer.weight_decay=0", more)
    assert run.diagnosis == "converged" and run.optimum and run.epochs < 1000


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
        ("task=multivariate optimizer.lr=0", "untrained"),
        ("task=multivariate model=mlp optimizer.lr=1e-7", "still_improving"),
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
        "task=blobs dataset=moons dataset.val=0 train.epochs=10",
    ],
)
def test_auto_matches_a_fine_sweep(overrides):
    def judged(run):
        losses = run.history["train_loss"]
        return losses[-len(losses) // 10 :].mean() if auto.loss == "l1" else losses[-1]

    auto = train(*overrides.split(), "optimizer.lr=auto")
    swept = Run(config=planned(*overrides.split())[0].config).train(*np.geomspace(1e-7, 10, 200))
    best = min(judged(run) for run in swept if run.status == "finished")
    assert (
        auto.diagnosis == "converged" or judged(auto) <= (2 if auto.loss == "l1" else 1.05) * best
    )
    assert auto.history["lr"][0] == pytest.approx(auto.lr)


@pytest.mark.parametrize("task", ["logistic", "blobs"])
def test_auto_stays_within_the_safe_bound_on_separable_data(task):
    run = train(f"task={task}", "optimizer.lr=auto", "train.epochs=1000")
    assert run.diagnosis == "separated" and run.max_stable_lr / 10 < run.lr <= run.max_stable_lr


def test_a_chosen_rate_that_diverges_is_lowered(monkeypatch):
    monkeypatch.setattr("runner.runs.slices.choose_rate", lambda *_: 1e-3)
    run = train("task=plane", "optimizer.lr=auto")
    assert run.status == "finished" and run.lr == pytest.approx(1e-3 / 27)
