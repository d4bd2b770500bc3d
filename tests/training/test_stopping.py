"""The loop and its reasons to stop, without Hydra or files."""

import numpy as np
import pytest
import torch
from direct import APART, MOONS, PLANE, Run, theta_of

from runner.steppers import new_loop
from runner.training.state import Stop
from runner.training.stopping import watch

VALIDATED = PLANE | {"val": 0.3}
CLASSIFIER = {"model": {"name": "logistic"}, "loss": {"name": "bce"}}


def watched(run, chunk, **curves):
    """After made-up rows, `chunk` at a time: the stop, its epoch, and that of the kept weights."""
    (state,), length = run.start(), len(next(iter(curves.values())))
    columns = {"epoch": range(length), "train_loss": [1] * length, "gap": [np.nan] * length}
    columns = {name: np.array(v, float)[:, None] for name, v in (columns | curves).items()}
    kept = None
    for first in range(0, length, chunk):
        if not state.stop:
            rows = {name: values[first : first + chunk] for name, values in columns.items()}
            for row in watch(run.problem, run.recipe, [state], rows).values():
                kept = rows["epoch"][row, 0]
    return state.stop, state.watched_step / run.recipe.per_epoch, kept


def test_the_loop_is_gradient_descent():
    run = Run(optimizer={"lr": 0.1}, train={"epochs": 7, "dtype": "float64"})
    x, y = run.problem.train.x.numpy(), run.problem.train.y.numpy()
    theta = theta_of(Run(train={"epochs": 0, "dtype": "float64"}).train()[0].weights)
    for _ in range(7):
        theta = theta - 0.1 * 2 * x.T @ (x @ theta - y) / len(y)
    (ending,) = run.train()
    assert theta_of(ending.weights) == pytest.approx(theta, rel=1e-12)
    assert ending.history["epoch"].tolist() == list(range(8))
    assert ending.history["train_loss"][-1] == pytest.approx(np.mean((x @ theta - y) ** 2))


def test_the_loop_can_pause_at_any_step():
    run = Run(optimizer={"momentum": 0.9}, train={"epochs": 5, "batch_size": 16})
    paused = run.loop()
    paused.advance(until=7)
    resumed = new_loop(run.problem, run.recipe, paused.saved())
    resumed.advance(until=run.recipe.steps)
    torch.testing.assert_close(resumed.saved()[0].weights, run.train()[0].weights, rtol=0, atol=0)


@pytest.mark.parametrize("chunk", [1, 3, 20])
@pytest.mark.parametrize(
    ("val_loss", "expected"),
    [
        ([9, 5, 4, 6, 6, 3, 4, 4, 4, 1], (Stop.PATIENCE, 8, 5)),
        ([9, 5, 5, 5, 5, 1], (Stop.PATIENCE, 4, 1)),  # a tie is no gain
        ([1, 5, 4, 6, 7, 8, 9], (Stop.PATIENCE, 5, 2)),  # the start is no result
        ([1, *[np.nan] * 5], (Stop.PATIENCE, 4, 1)),
        ([9, 8, 7, 8], (Stop.NOT_YET, 3, 2)),
    ],
)
def test_patience_keeps_the_best_trained_weights(chunk, val_loss, expected):
    assert watched(Run(VALIDATED, train={"patience": 3}), chunk, val_loss=val_loss) == expected


def rising(step, total, until):
    """Restarts at its full height, long after its rise."""
    return min(1, (step + 1) / until) if step < 20 or step == 30 else 0.5


@pytest.mark.parametrize(
    ("scheduler", "rise"),
    [
        ({"name": "cosine"}, 0),
        ({"warmup": 8}, 8),
        ({"name": "one_cycle"}, 12),
        ({"name": "one_cycle", "warmup": 10}, 19),
        ({"_target_": f"{__name__}.rising", "until": 7}, 7),
        ({"_target_": f"{__name__}.rising", "until": 1}, 0),
    ],
)
def test_patience_counts_from_the_end_of_the_rates_rise(scheduler, rise):
    run = Run(VALIDATED, train={"epochs": 40, "patience": 3}, scheduler=scheduler)
    assert watched(run, 6, val_loss=[9, 1, *[2] * 38]) == (Stop.PATIENCE, max(rise, 1) + 3, 1)


@pytest.mark.parametrize(
    ("val_auc", "kept"),
    [([0.5, 0.6, 0.9, 0.8, 0.8, 0.8, 0.8], 2), ([0.9] * 7, 3), ([np.nan] * 7, 3)],
)
def test_rank_by_decides_and_the_loss_breaks_its_ties(val_auc, kept):
    run = Run(MOONS | {"val": 0.3}, rank_by="auc", train={"patience": 3}, **CLASSIFIER)
    val_loss = [0.7, 0.6, 0.5, 0.4, 0.5, 0.6, 0.7]
    assert watched(run, 2, val_auc=val_auc, val_loss=val_loss) == (Stop.PATIENCE, kept + 3, kept)


def test_the_last_epoch_can_be_the_best_between_regular_rows():
    (ending,) = Run(VALIDATED, train={"epochs": 7, "log_every": 5, "patience": 50}).train()
    assert ending.history["epoch"][ending.row] == 7
    torch.testing.assert_close(ending.weights, ending.state.weights, rtol=0, atol=0)


@pytest.mark.parametrize("chunk", [1, 20])
@pytest.mark.parametrize(
    ("train_loss", "expected"),
    [
        ([1, 10, 2000, 3000, 1], (Stop.DIVERGED, 3)),
        ([1, 5000, 2000, 1, 0.5], (Stop.NOT_YET, 4)),  # a spike that recovers
        ([1, 2, np.nan, 1], (Stop.DIVERGED, 2)),
        ([0, 1e-9, 1e-8, 1e-7], (Stop.NOT_YET, 3)),  # a start at the optimum
    ],
)
def test_divergence(chunk, train_loss, expected):
    assert watched(Run(), chunk, train_loss=train_loss)[:2] == expected


def test_tolerance_stops_each_run_at_the_penalised_optimum():
    until_settled = {"epochs": 2000, "tolerance": 1e-9, "dtype": "float64"}
    run = Run(optimizer={"weight_decay": 0.5}, train=until_settled)
    x, y = run.problem.train.x.numpy(), run.problem.train.y.numpy()
    ridge = np.linalg.solve(2 * x.T @ x / len(y) + 0.5 * np.eye(3), 2 * x.T @ y / len(y))
    slow, fast = run.train(0.05, 0.3)
    assert slow.stop == fast.stop == Stop.TOLERANCE
    assert fast.history["epoch"][-1] < slow.history["epoch"][-1] < 500
    for ending in (slow, fast):
        assert theta_of(ending.weights) == pytest.approx(ridge, abs=1e-8)


def test_separable_classes_stop_only_with_every_row_on_the_right_side():
    run = Run(APART, train={"tolerance": 1e-10}, **CLASSIFIER)
    states = run.start(1, 1)
    rows = {"epoch": [1, 1], "train_loss": [1e-4, 1e-4], "train_accuracy": [1, 0.75]}
    watch(run.problem, run.recipe, states, {name: np.array([v]) for name, v in rows.items()})
    assert [state.stop for state in states] == [Stop.SEPARATED, Stop.NOT_YET]


@pytest.mark.parametrize(
    ("loss", "batch_size", "optimizer"),
    [("l1", None, "sgd"), ("quantile", None, "sgd"), ("mse", 20, "sgd"), ("mse", None, "rmsprop")],
)
def test_steps_that_never_settle_stop_once_nothing_is_gained(loss, batch_size, optimizer):
    train = {"epochs": 10_000, "tolerance": 1e-10, "batch_size": batch_size}
    (ending,) = Run(loss={"name": loss}, optimizer={"name": optimizer}, train=train).train(0.03)
    assert ending.stop == Stop.STALLED
    assert ending.history["epoch"][-1] < 2000
    assert ending.history["gap"][-1] < 0.02 * ending.history["train_loss"][-1]


@pytest.mark.parametrize(
    ("sections", "train_loss", "expected"),
    [
        ({}, [1] * 60, (Stop.STALLED, 100)),
        ({}, 1 - 1e-9 * np.arange(60), (Stop.STALLED, 100)),  # too slow to count
        ({}, [1] * 20 + [2] * 3 + [1] * 37, (Stop.STALLED, 115)),  # not on a spike
        ({}, [1] + [2] * 59, (Stop.STALLED, 200)),
        ({}, 1 - 1e-3 * np.arange(60), (Stop.NOT_YET, 295)),
        ({"scheduler": {"warmup": 50}}, [1] * 60, (Stop.STALLED, 150)),
        ({"scheduler": {"name": "cosine"}}, [1] * 60, (Stop.NOT_YET, 295)),  # it will gain later
        ({"loss": {"name": "mse"}}, [1] * 60, (Stop.NOT_YET, 295)),  # its gradient will tell
    ],
)
def test_when_a_run_counts_as_stalled(sections, train_loss, expected):
    run = Run(**{"loss": {"name": "l1"}, "train": {"tolerance": 1e-10}} | sections)
    stop, epoch, _ = watched(run, 7, epoch=5 * np.arange(60), train_loss=train_loss)
    assert (stop, epoch) == expected


def test_near_a_close_fit_smaller_gains_count():
    run = Run(PLANE | {"noise": 1e-3}, loss={"name": "l1"}, train={"tolerance": 1e-10})
    gap = 1e-5 * (1 - np.arange(60) / 60)
    assert watched(run, 7, epoch=5 * np.arange(60), gap=gap)[0] == Stop.NOT_YET


def test_a_last_row_between_regular_ones_stops_nothing():
    run = Run(VALIDATED, train={"log_every": 2, "patience": 1})
    assert watched(run, 20, val_loss=[9, 2, 1, 5]) == (Stop.NOT_YET, 2, 2)


def test_a_run_that_blows_up_in_its_last_row_has_diverged():
    (ending,) = Run(train={"epochs": 1}).train(100)
    assert not ending.state.stop and ending.status == "diverged"
