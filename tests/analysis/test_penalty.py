"""`optimizer.weight_decay=auto`, and the MLP's recipe for tables."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, RidgeCV
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from support import data_of, planned, state_dict, train, train_all, weights, write_table
from torch import nn

import runner
from runner.data.load import Loader
from runner.linear import penalty
from runner.linear.folds import Folds
from runner.linear.problem import LinearProblem
from runner.setup.cache import Setups

pytestmark = pytest.mark.usefixtures("blank_pictures")

ALL_ROWS = ("dataset.val=0", "dataset.test=0")


def linear(rows, columns):
    """Inputs, and outputs that are linear in them with a spread of 1."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    z = x @ rng.normal(size=columns)
    return x, z / z.std(), rng


def table(x, y, **more):
    return write_table("t.csv", **{f"x{i}": column for i, column in enumerate(x.T)}, **more, y=y)


def setup_of(*overrides):
    return Setups(Loader(Path.cwd())).get(planned(*overrides)[0].config)


@pytest.mark.parametrize("loss", ["mse", "bce", "poisson"])
def test_each_fold_is_the_penalised_fit_to_the_rows_that_it_keeps(loss):
    x, z, rng = linear(63, 4)
    y = rng.poisson(np.exp(z)) if loss == "poisson" else z + rng.logistic(size=63)
    y = (y > 0).astype(int) if loss == "bce" else y
    problem = setup_of(*table(x, y), *ALL_ROWS, f"loss={loss}", "optimizer.weight_decay=1").problem
    folds, x, y = Folds(problem), problem.train.x.numpy(), problem.train.y.numpy()
    fit, (kept, held) = folds.fit(0.05), (folds.kept[3].numpy(), folds.held[3].numpy())
    peer = {
        "mse": Ridge(0.05 * len(kept) / 2),
        "bce": LogisticRegression(C=1 / (0.05 * len(kept))),
        "poisson": PoissonRegressor(alpha=0.05),
    }[loss]
    x = x[:, :-1]  # without the ones
    peer.set_params(tol=1e-8).fit(x[kept], y[kept])
    assert sorted([*kept, *held]) == list(range(63))
    assert fit.weights[3].ravel() == pytest.approx(np.append(peer.coef_, peer.intercept_), abs=3e-3)
    if loss == "mse":
        expected = mean_squared_error(y[held], peer.predict(x[held]))
        assert fit.losses[3] == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize("classes", [False, True])
def test_a_textbook_table_keeps_its_plain_fit(classes):
    x, z, rng = linear(300, 3)
    y = 2 * z + rng.logistic(size=300)
    assert setup_of(*table(x, y > 0 if classes else y)).chosen == penalty.Penalty(0.0)


def test_a_wide_table_predicts_as_well_as_ridge_and_reaches_its_optimum():
    x, z, rng = linear(150, 80)
    y = z + rng.normal(size=150)
    run = train(*table(x, y), "dataset.val=0", "dataset.test=0.4")
    rows, test = run.splits["train"], run.splits["test"]
    peer = make_pipeline(StandardScaler(), RidgeCV()).fit(x[rows], y[rows])
    assert run.metrics["test_loss"] < mean_squared_error(y[test], peer.predict(x[test]))
    exact = make_pipeline(StandardScaler(), Ridge(run.weight_decay * len(rows) / 2))
    assert x @ weights(run)[:-1] + run.bias == pytest.approx(exact.fit(x[rows], y[rows]).predict(x))
    assert run.diagnosis == "converged" and "predicts held-out rows better" in run.notes[-1]


@pytest.mark.parametrize("threshold", [0, 1.8])
def test_separable_classes_predict_as_well_as_the_usual_logistic_regression(threshold):
    x, z, _ = linear(600, 8)
    y = (z > threshold).astype(int)
    run = train(*table(x, y), "dataset.val=0", "dataset.test=0.6")
    rows, test = run.splits["train"], run.splits["test"]
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(x[rows], y[rows])
    assert run.weight_decay > 0 and run.diagnosis == "converged"
    assert run.metrics["test_loss"] < 1.05 * log_loss(y[test], peer.predict_proba(x[test]))


@pytest.fixture
def decay(monkeypatch):
    """What `auto` then chooses for a linear model."""
    monkeypatch.setattr(penalty, "_rounded", lambda _: 0.2)
    monkeypatch.setattr(penalty, "_is_clearly_worse", lambda *_: True)
    return 0.2


def optimum_of(run):
    return np.array([*run.optimum["weights"].values(), run.optimum["bias"]]).T


@pytest.mark.parametrize("kind", ["mse", "poisson", "bce", "bce in the kernel", "cross_entropy"])
def test_auto_spares_the_bias_as_scikit_learn_does(kind, decay, monkeypatch):
    x, z, rng = linear(80, 3)
    x = np.column_stack([x + 1, 3 - x[:, 0] - x[:, 1]])  # not centred, and collinear with the bias
    z, loss = z + rng.logistic(size=80), kind.split()[0]
    y, peer = {
        "mse": (z + 9, Ridge(decay * 80 / 2)),
        "poisson": (rng.poisson(np.exp(z / 4 + 1)), PoissonRegressor(alpha=decay)),
        "bce": (np.digitize(z, [2]), LogisticRegression(C=1 / (decay * 80))),
        "cross_entropy": (np.digitize(z, [1, 3]), LogisticRegression(C=1 / (decay * 80))),
    }[loss]
    peer.set_params(tol=1e-12, max_iter=10_000).fit(x, y)
    expected = np.column_stack([np.atleast_2d(peer.coef_), peer.intercept_]).squeeze()
    monkeypatch.setattr(LinearProblem, "compiling_pays", lambda *_: "kernel" in kind)
    raw = "dataset.standardize=false", "model.init.distribution=normal"
    descent = "optimizer.lr=0.015", "optimizer.momentum=0.95"
    run = train(*table(x, y), *ALL_ROWS, *raw, *descent, f"loss={loss}")
    assert (run.diagnosis, run.stopped_by) == ("converged", "tolerance")
    assert run.history["gap"][-1] < 1e-12 < run.history["gap"][0]
    found = weights(run).T
    found = found - found.mean(0) if found.ndim == 2 else found  # a softmax ignores a common shift
    assert found == pytest.approx(expected, abs=1e-4)
    assert optimum_of(run) == pytest.approx(expected, abs=1e-4)


def test_the_l1_optimum_spares_the_bias(decay):
    x, z, rng = linear(80, 3)
    x, y = x + 2, z + 9 + rng.normal(size=80)
    untrained = "dataset.standardize=false", "train.epochs=0", "optimizer.lr=0"
    run = train(*table(x, y), *ALL_ROWS, *untrained, "loss=l1")
    peer = SVR(kernel="linear", C=1 / (decay * 80), epsilon=0, tol=1e-9).fit(x, y)
    assert optimum_of(run) == pytest.approx(np.append(peer.coef_, peer.intercept_), abs=1e-3)
    assert runner.resume(run.folder.parent, "train.epochs=1").runs[0].epochs == 1


def test_auto_spares_each_bias_of_an_mlp():
    x, z, _ = linear(20, 3)
    recipe = "model=mlp", "model.hidden=[4]", "optimizer=sgd", "optimizer.lr=0.1"
    plain = "optimizer.clip=null", "train.patience=null", "dataset.standardize=false"
    start, run = train_all(*table(x, z), *ALL_ROWS, *recipe, *plain, "train.epochs=0,9")
    module = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1))
    module.load_state_dict(state_dict(start))
    groups = [
        {"params": [module[0].weight, module[2].weight], "weight_decay": 0.7 / 20},
        {"params": [module[0].bias, module[2].bias]},
    ]
    optimizer = torch.optim.SGD(groups, lr=0.1)
    for _ in range(9):
        optimizer.zero_grad()
        (module(torch.tensor(x).float())[:, 0] - torch.tensor(z)).square().mean().backward()
        optimizer.step()
    torch.testing.assert_close(state_dict(run), dict(module.state_dict()))


def test_a_class_without_training_rows_keeps_the_decay_on_the_bias(decay):
    x, z, _ = linear(60, 2)
    y = np.array(["c", *np.where(z > 0, "a", "b")[1:]])
    runs = train_all(*table(x, y), "dataset.test=0", "dataset.folds=2", "dataset.fold=0,1")
    assert [run.stopped_by for run in runs] == ["tolerance"] * 2


def test_no_fold_holds_out_the_only_row_of_a_class():
    x, z, _ = linear(60, 2)
    y = np.array(["a", *np.where(z > 0, "b", "c")[1:]])
    problem = setup_of(*table(x, y), *ALL_ROWS, "optimizer.weight_decay=1").problem
    assert 0 not in problem.train.truth[Folds(problem).held]


def test_a_category_of_one_class_gets_a_penalty():
    x, z, rng = linear(1000, 2)
    y, shop = z + rng.logistic(size=1000) > 0, np.where(np.arange(1000) % 2, "north", "south")
    shop[np.flatnonzero(y)[:4]] = "kiosk"
    assert "classes separate" in setup_of(*table(x, y, shop=shop), *ALL_ROWS).chosen.note


def test_near_collinearity_gets_a_penalty_unless_the_difference_is_what_counts():
    x, _, rng = linear(200, 3)
    total, slip = x.sum(1), 1e-3 * rng.normal(size=200)
    y = total + rng.normal(size=200)
    assert "nearly follow" in setup_of(*table(x, y, total=total + slip)).chosen.note
    assert setup_of(*table(x, y + 2000 * slip, total=total + slip)).chosen.decay == 0


def test_decay_acts_on_a_categorys_own_effect_unless_indicators_are_scaled():
    _, _, rng = linear(2, 1)
    rare = np.arange(60) < 5
    y = 3 * rare + rng.normal(size=60)
    overrides = *write_table("t.csv", shop=np.where(rare, "b", "a"), y=y), *ALL_ROWS
    new, old = train_all(
        *overrides, "optimizer.weight_decay=0.2", "+dataset.scale_indicators=false,true"
    )
    for run, scale in ((new, 1), (old, rare.std())):
        ridge = Ridge(0.2 * 60 / 2).fit(rare[:, None] / scale, y)
        assert run.weights["shop=b"] == pytest.approx(ridge.coef_[0] / scale)


def test_only_training_rows_decide():
    x, z, rng = linear(60, 30)
    y = z + rng.normal(size=60)
    first, rows = setup_of(*table(x, y)), data_of(*table(x, y)).rows
    y[np.append(rows["val"], rows["test"])] = 1000
    assert setup_of(*table(x, y)).chosen == first.chosen != penalty.Penalty()


def test_a_sample_stands_for_a_long_table(monkeypatch):
    x, z, rng = linear(400, 100)
    overrides = *table(x, 0.5 * z + rng.normal(size=400)), *ALL_ROWS
    whole = setup_of(*overrides).chosen.decay
    monkeypatch.setattr(penalty, "_SAMPLE_ROWS", 250)
    sampled = setup_of(*overrides)
    assert sampled.problem.train.rows == 400
    assert whole / 4 < sampled.chosen.decay < whole * 4


def test_the_chosen_value_is_the_same_whatever_the_optimizer_or_reduction():
    x, z, rng = linear(60, 30)
    overrides = *table(x, z + rng.normal(size=60)), "optimizer.lr=0.001", "train.epochs=20"
    swept = "optimizer=sgd,adam,adamw", "loss.reduction=mean,sum", "optimizer.weight_decay=auto"
    sgd, summed, adam, _, adamw, _ = train_all(*overrides, *swept)
    assert adam.weight_decay == sgd.weight_decay == pytest.approx(summed.weight_decay / 42)
    assert adamw.weight_decay == 0.01
    again = train(*overrides, "optimizer=sgd", f"optimizer.weight_decay={sgd.weight_decay}")
    assert again.weights == pytest.approx(sgd.weights)  # the bias of a centred target is 0


def test_an_extension_keeps_what_was_chosen(monkeypatch):
    x, z, rng = linear(60, 30)
    overrides = *table(x, z + rng.normal(size=60)), "optimizer.lr=0.01"
    short, long = (train(*overrides, f"train.epochs={epochs}") for epochs in (5, 15))
    monkeypatch.setattr(penalty, "for_linear", lambda *_: penalty.Penalty())
    (extended,) = runner.resume(short.folder.parent, "train.epochs=15").runs
    assert extended.weight_decay == long.weight_decay > 0
    assert (extended.weights, extended.notes) == (long.weights, long.notes)


def test_an_mlp_learns_a_curve_unaided_and_its_recipe_can_be_overridden():
    x, _, rng = linear(600, 3)
    overrides = *table(x, 100 * x[:, 0] * x[:, 1] + rng.normal(size=600)), "model=mlp"
    run = train(*overrides, "train.epochs=150")
    assert run.metrics["test_r2"] > 0.95 and run.weight_decay > 0
    keys = "train.batch_size=null", "optimizer.clip=null", "optimizer.weight_decay=0"
    config = planned(*overrides, *keys)[0].config
    assert (config.train.batch_size, config.optimizer.penalty) == (None, 0)


def test_a_fold_may_repeat_rows_as_folds_of_groups_do():
    x, z, _ = linear(30, 2)
    problem = setup_of(*table(x, z), *ALL_ROWS, "optimizer.weight_decay=1").problem
    held, kept = np.arange(20, 30), np.arange(26) % 20
    weights = Folds(problem, (held[None], kept[None])).fit(0.5).weights
    x, y = problem.train.x.numpy()[:, :-1], problem.train.y.numpy()
    ridge = Ridge(0.5 * len(kept) / 2).fit(x[kept], y[kept])
    assert weights.ravel()[:-1] == pytest.approx(ridge.coef_, abs=3e-3)
