"""Diagnoses and advice from made-up curves and from small runs, without Hydra or files."""

import random
from dataclasses import replace

import numpy as np
import pytest
from direct import MOONS, PLANE, Run, config_of
from support import train

from runner.analysis.advice import advise
from runner.analysis.curves import bounces
from runner.analysis.diagnosis import diagnose
from runner.analysis.evidence import Evidence
from runner.linear.facts import weights_are_near
from runner.linear.optimum import Solution
from runner.training.state import Stop

T = np.linspace(0, 1, 101)
FALLING = 1 / (1 + 9 * T)
LEVEL = 0.2 + 0.8 * np.exp(-30 * T)
CRAWLING = 1 - T / 100
BOUNCING = LEVEL + 0.1 * (np.arange(101) % 2)
RIPPLING = np.exp(-6 * T) * (1.001 + np.cos(40 * T)) / 2
CLIMBING = 0.2 + 0.8 * np.exp(-30 * T) + 0.5 * T  # lowest at epoch 13


def evidence(train, val=None, test=None, /, row=100, stop=Stop.NOT_YET, offset=0, **sections):
    """Of a network on which a constant guess has a loss of 1 above `offset`, and 0 is perfect."""
    given = {"train": train, "val": val, "test": test}
    losses = {f"{split}_loss": c + offset for split, c in given.items() if c is not None}
    config = config_of(MOONS, **{"model": {"name": "mlp"}} | sections)
    return Evidence(
        config=config,
        optimizer=config.optimizer,
        loss=config.loss,
        rows={"train": 200, "val": 100},
        can_split=True,
        steps_per_unit=1,
        times=np.arange(101.0),
        restless=False,
        history={"epoch": np.arange(101.0), "lr": np.full(101, 0.01), **losses},
        row=row,
        stop=stop,
        rank_by="loss",
        sign=1,
        scores={name: curve[row] for name, curve in losses.items()},
        constant_scores=dict.fromkeys(losses, 1 + offset),
        least_losses=dict.fromkeys(given, offset),
        solution=Solution(),
        floor=np.nan,
        optimum_score=None,
        near_optimum=True,
        spectra=None,
        max_stable_lr=None,
    )


def verdict(e):
    name = diagnose(e).name
    return name, " ".join(advise(name, e))


def result_of(run):
    ((_, result),) = run.results()
    return result


AUTO = {"optimizer": {"lr": "auto"}}
PATIENT = {"train": {"patience": 87}}
NEW_RATE = "optimizer.lr=auto train.epochs=1000"


@pytest.mark.parametrize("offset", [0, -50])
@pytest.mark.parametrize(
    ("curves", "more", "name", "advice"),
    [
        ([LEVEL], {}, "converged", ""),
        ([LEVEL, LEVEL], {}, "converged", ""),
        ([FALLING], {}, "still_improving", f"{NEW_RATE} dataset.val=0.2 train.patience=100"),
        ([FALLING, FALLING], {}, "still_improving", "train.epochs=1000 train.patience=100"),
        (
            [FALLING, FALLING],
            AUTO | PATIENT,
            "still_improving",
            "optimizer.lr=0.01 train.epochs=1000",
        ),
        ([FALLING, LEVEL], {}, "plateaued", ""),
        ([FALLING, LEVEL + T / 50], {}, "plateaued", ""),
        ([FALLING, np.interp(T, [0, 0.8, 1], [1, 0.2, 0.22])], {}, "plateaued", ""),
        ([CRAWLING, CRAWLING], {}, "still_improving", f"{NEW_RATE} train.patience=100"),
        ([CRAWLING, CRAWLING], AUTO, "still_improving", ""),
        ([BOUNCING, BOUNCING], {}, "oscillating", f"{NEW_RATE} train.patience=100"),
        ([RIPPLING, FALLING], {}, "still_improving", "train.epochs=1000 train.patience=100"),
        ([FALLING, CLIMBING], {}, "overfitting", "train.patience=10"),
        ([FALLING, CLIMBING], PATIENT | {"row": 13, "stop": Stop.PATIENCE}, "stopped_early", ""),
        ([FALLING, CLIMBING], PATIENT | {"row": 13}, "stopped_early", ""),
        (
            [CLIMBING * (1 + T), CLIMBING],
            PATIENT | {"row": 13, "stop": Stop.PATIENCE},
            "oscillating",
            "optimizer.lr=auto",
        ),
        ([1 + 0 * T, 1 + 0 * T], {}, "untrained", f"{NEW_RATE} train.patience=100"),
        (
            [1 + LEVEL, 1 + LEVEL],
            {},
            "no_better_than_constant",
            "optimizer.lr=auto train.patience=10",
        ),
        ([1 + LEVEL, 1 + LEVEL], AUTO, "no_better_than_constant", ""),
        (
            [1e9**T, 1e9**T],
            {"stop": Stop.DIVERGED},
            "diverged",
            "optimizer.lr=auto train.patience=10",
        ),
    ],
)
def test_the_verdict_on_a_curve_does_not_depend_on_where_its_zero_is(
    curves, more, name, advice, offset
):
    assert verdict(evidence(*curves, offset=offset, **more)) == (name, advice)


@pytest.mark.parametrize("offset", [0, -0.9, -1, -50])
@pytest.mark.parametrize(
    ("curves", "name"),
    [
        ([LEVEL], "converged"),
        ([FALLING], "still_improving"),
        ([FALLING, FALLING], "still_improving"),
        ([FALLING, LEVEL], "plateaued"),
        ([FALLING, CLIMBING], "overfitting"),
        ([BOUNCING, BOUNCING], "oscillating"),
        ([1 + 0 * T], "untrained"),
    ],
)
def test_without_a_constant_guess_a_loss_may_have_any_sign(curves, name, offset):
    known = evidence(*curves, offset=offset)
    unknown = replace(known, constant_scores={}, least_losses=dict.fromkeys(known.least_losses, 0))
    assert verdict(unknown) == verdict(known) and verdict(unknown)[0] == name
    assert diagnose(unknown).beats_constant is None


@pytest.mark.parametrize(
    ("train", "curves", "advice"),
    [
        ({"steps": 10_000, "eval_every": 100}, [FALLING, CLIMBING], "train.patience=500"),
        ({"steps": 2000}, [FALLING, FALLING], "train.steps=8000 train.patience=2000"),
    ],
)
def test_patience_in_steps_spans_several_evaluations(train, curves, advice):
    e, steps = evidence(*curves, train=train), np.linspace(0, train["steps"], 101)
    assert verdict(replace(e, times=steps, history=e.history | {"step": steps}))[1] == advice


@pytest.mark.parametrize(
    ("curves", "opening"),
    [
        ([LEVEL, LEVEL + 1, LEVEL + 2], "validation rows: val_loss is 1.2, and the guess has 1."),
        ([LEVEL, LEVEL, LEVEL + 2], "test rows: test_loss is 2.2, and the guess has 1."),
        ([LEVEL + 0.8, LEVEL, LEVEL], "training rows: train_loss is 1, and the guess has 1."),
        ([FALLING + 1, FALLING + 1], "validation rows: val_loss is 1.1, and the guess has 1."),
    ],
)
def test_the_first_sentence_says_when_a_constant_does_as_well(curves, opening):
    diagnosis = diagnose(evidence(*curves))
    assert diagnosis.explanation[0] == f"No better than a constant guess on the {opening}"
    assert diagnosis.beats_constant is False and diagnosis.name != "converged"


@pytest.mark.parametrize("curve", [LEVEL, FALLING, BOUNCING])
def test_advice_never_looks_at_the_test_rows(curve):
    good, bad = (verdict(evidence(curve, curve, test))[1] for test in (curve, CLIMBING + 5))
    assert good == bad


def test_rank_by_judges_the_model():
    def judged(val_accuracy):
        e = evidence(FALLING, CLIMBING)
        columns = {"train_accuracy": 1 - FALLING / 2, "val_accuracy": val_accuracy}
        return replace(
            e,
            rank_by="accuracy",
            sign=-1,
            history=e.history | columns,
            scores={name: values[-1] for name, values in columns.items()},
            constant_scores=e.constant_scores | dict.fromkeys(columns, 0.5),
        )

    assert diagnose(judged(1 - FALLING / 2)).name == "still_improving"
    assert diagnose(judged(1 - CLIMBING / 2)).name == "overfitting"
    assert diagnose(judged(1 - FALLING / 2)).beats_constant
    assert diagnose(judged(0.5 + 0 * T)).beats_constant is False


def test_a_rise_on_few_validation_rows_may_be_luck():
    e = evidence(FALLING / 4, LEVEL + 0.15 * T)
    assert diagnose(e).name == "overfitting"
    assert diagnose(replace(e, rows={"train": 200, "val": 7})).name == "plateaued"


def test_early_stopping_says_where_it_stopped():
    e = evidence(FALLING, CLIMBING, row=13, stop=Stop.PATIENCE, **PATIENT)
    e = replace(e, solution=Solution(objective=0, separable=True))
    (sentence,) = diagnose(e).explanation
    assert "best validation loss" in sentence and "epoch 13" in sentence


def test_patience_outlasts_the_longest_pause():
    val = np.interp(T, [0, 0.05, 0.4, 0.41, 1], [1, 0.3, 0.35, 0.2, 0.9])
    assert verdict(evidence(FALLING, val)) == ("overfitting", "train.patience=40")


def test_epochs_stop_growing():
    e = evidence(FALLING, FALLING, train={"epochs": 300_000, "patience": 9}, **AUTO)
    assert verdict(e)[1].endswith("train.epochs=1000000")
    assert verdict(replace(e, steps_per_unit=10))[1] == ""


def test_weights_count_by_how_far_they_move_the_outputs():
    best, sizes = np.array([[2, 0.001, 5]]), np.array([1, 1000, 1])
    assert weights_are_near(np.array([[2.04, 0.001, 5]]), best, sizes, spread=1)
    assert not weights_are_near(np.array([[2.06, 0.001, 5]]), best, sizes, spread=1)
    assert not weights_are_near(np.array([[2, 0.0011, 5]]), best, sizes, spread=1)


def test_a_shift_common_to_all_classes_does_not_keep_a_softmax_from_its_optimum():
    dataset = {"_target_": "in_memory.rows", "kind": "three", "val": 0, "standardize": True}
    run = Run(
        dataset,
        model={"name": "logistic"},
        loss={"name": "cross_entropy"},
        optimizer={"lr": 1, "momentum": 0.9},
        train={"epochs": 500},
    )
    assert result_of(run).diagnosis == "converged"


@pytest.mark.parametrize(("epochs", "name"), [(40, "still_improving"), (400, "converged")])
def test_a_small_gap_is_not_convergence_while_the_weights_are_off(epochs, name):
    result = result_of(Run(PLANE | {"noise": 50}, optimizer={"lr": 0.02}, train={"epochs": epochs}))
    assert result.metrics["gap"] < 1e-3 * result.optimum["train_loss"]
    assert result.diagnosis == name


def test_ripples_of_momentum_are_progress_and_keep_their_rate():
    line = {"name": "linear", "rows": 50, "test_rows": 10, "spacing": 0.02, "weight": 0.7}
    optimizer = {"lr": 0.1, "momentum": 0.9}
    result = result_of(Run(line | {"bias": 0.3}, optimizer=optimizer, train={"epochs": 70}))
    assert (result.diagnosis, result.advice) == ("still_improving", ["train.epochs=200"])


def test_a_linear_model_is_not_sent_to_an_optimum_that_scores_worse():
    def advice(inputs, noise):
        dataset = PLANE | {"weights": [1] + [0] * inputs, "noise": noise, "val": 0.4}
        start = {"init": {"distribution": "zeros"}}
        return result_of(Run(dataset, model=start, train={"epochs": 10})).advice

    assert not any("patience" in override for override in advice(inputs=1, noise=0.01))
    assert any("patience" in override for override in advice(inputs=33, noise=1))


def test_a_linear_model_that_memorises_is_given_a_penalty():
    dataset = PLANE | {"weights": [1] + [0] * 30, "noise": 1, "val": 0.4}
    optimizer = {"lr": 0.1, "momentum": 0.9}
    result = result_of(Run(dataset, optimizer=optimizer, train={"epochs": 2000, "log_every": 2000}))
    assert result.advice == ["optimizer.weight_decay=auto", "optimizer.lr=auto"]


@pytest.mark.parametrize(
    ("train", "val"),
    [
        (0.9 * FALLING, 0.1 + 0.9 * np.exp(-60 * T) + 0.3 * T),
        (0.4 + 0.6 * np.exp(-30 * T) - T / 100, 0.42 + 0.58 * np.exp(-30 * T) + 0.14 * T**9),
        (0.1 + 0.9 * np.exp(-30 * T) + T / 20, CLIMBING),
    ],
    ids=["lucky low", "still close", "both climb"],
)
def test_not_every_rise_is_overfitting(train, val):
    assert diagnose(evidence(train, val)).name != "overfitting"


def test_a_tiny_rate_has_not_levelled_off():
    assert diagnose(evidence(0.5 - T / 1000)).name == "still_improving"


def test_a_tiny_rate_has_not_levelled_off_when_its_schedule_ends():
    rates = (1 + np.cos(np.pi * T)) / 2
    e = evidence(0.5 - np.cumsum(rates) / 10_000)
    diagnosis = diagnose(replace(e, history=e.history | {"lr": rates}))
    assert diagnosis.name == "still_improving" and "schedule" in diagnosis.explanation[0]


def test_a_low_while_the_weights_overshoot_raises_no_alarm():
    train, val = np.array([1, 0.02, *[0.015] * 99]), np.array([1, 0.009, *[0.05] * 99])
    e = evidence(train, val, optimizer={"weight_decay": 0.1})
    assert diagnose(e).name == "overfitting"
    gap = np.array([1, 0.6, *[0] * 99])  # the penalty shows the overshoot
    assert diagnose(replace(e, history=e.history | {"gap": gap}, floor=0.037)).name == "converged"


@pytest.mark.parametrize(("rate", "name"), [(0.003162, "still_improving"), (0.01, "converged")])
def test_a_tiny_gap_is_not_convergence_while_the_loss_falls_fast(rate, name):
    assert train("task=multivariate", f"optimizer.lr={rate}").diagnosis == name


def tenths(curve):
    return [part.mean() for part in np.array_split(curve, 10)]


@pytest.mark.parametrize("seed", range(16))
def test_every_diagnosis_agrees_with_its_curves(seed):
    choose = random.Random(seed).choice
    network = seed % 2
    dataset = (MOONS if network else PLANE | {"noise": choose([0.01, 3])}) | {
        "val": choose([0, 0.6])
    }
    run = Run(
        dataset,
        model={"name": "mlp", "hidden": [8]} if network else {},
        loss={"name": "bce" if network else choose(["mse", "l1", "huber"])},
        optimizer={"name": choose(["sgd", "adam"]), "momentum": choose([0, 0.9])},
        scheduler={"name": choose(["constant", "constant", "cosine", "one_cycle"])},
        train={"epochs": choose([30, 100]), "batch_size": choose([None, 16])},
    )
    for ending, result in run.results(*np.geomspace(1e-4, 3, 12)):
        name, loss = result.diagnosis, ending.history["train_loss"]
        judged = ending.history.get("val_loss", loss)
        if name == "diverged":
            assert not loss[-1] <= loss[0]
            continue
        (*earlier, last), (*judged_earlier, judged_last) = tenths(loss), tenths(judged)
        if name == "still_improving" and "ripples" not in " ".join(result.explanation):
            assert judged_last < min(judged_earlier)
        if name == "plateaued":
            assert judged_last > 0.99 * min(judged_earlier)
        if name == "converged":
            assert last > 0.9 * min(earlier) or loss[-1] < 1.1 * result.optimum["train_loss"]
        if name == "overfitting":
            assert judged[-1] > 1.2 * judged.min() and loss[-1] < loss[1 + judged[1:].argmin()]
        if name == "oscillating":
            assert (np.diff(loss) > 0).any() and last > 0.5 * min(earlier)


def test_a_cycle_of_two_steps_can_look_flat():
    flat = np.maximum(1 - 5 * T, 0.2)
    assert bounces(flat, floor=0, may_cycle=True)
    assert not bounces(flat, floor=0, may_cycle=False)


def test_steps_that_never_shrink_get_a_falling_rate():
    run = Run(loss={"name": "l1"}, optimizer={"lr": 2}, train={"epochs": 200, "log_every": 2})
    result = result_of(run)
    assert result.diagnosis == "oscillating"
    assert result.advice == ["optimizer.lr=auto", "train.epochs=1000", "scheduler=cosine"]


def test_slow_ripples_at_a_stable_rate_are_progress():
    assert result_of(Run(optimizer={"lr": 0.1, "momentum": 0.99})).diagnosis == "still_improving"


def test_a_run_that_stalls_short_of_its_optimum_gets_a_falling_rate_and_fewer_epochs():
    train = {"epochs": 10_000, "tolerance": 1e-10}
    result = result_of(Run(loss={"name": "l1"}, optimizer={"lr": 1e-12}, train=train))
    assert result.stopped_by == "stalled" and "converged" not in result.diagnosis
    assert result.advice == ["optimizer.lr=auto", "train.epochs=1000", "scheduler=cosine"]


def test_perfect_counts_have_the_least_poisson_loss():
    hours = {"name": "hours", "hours": [1, 2, 3], "passed": [0, 5, 80], "plot_until": 5}
    problem = Run(hours, loss={"name": "poisson"}).problem
    least = np.mean([0, 5 - 5 * np.log(5), 80 - 80 * np.log(80)])
    assert problem.least_losses["train"] == pytest.approx(least)
