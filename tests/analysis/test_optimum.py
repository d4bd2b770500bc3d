import numpy as np
import pytest
from scipy.optimize import linprog, minimize
from scipy.special import huber
from sklearn import linear_model, metrics
from sklearn.svm import LinearSVR
from support import train, train_all, weights, write_table

RAW = (
    "dataset.val=0",
    "dataset.test=0",
    "dataset.standardize=false",
    "train.epochs=0",
    "optimizer.lr=0",
    "optimizer.weight_decay=0",
)


def problem(seed, rows=80):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3)) * [1, 10, 0.1] + [0, 5, -1]
    return x, x @ [1, -0.1, 5] + 5.5 + rng.normal(size=rows)


def optimum(x, y, *overrides):
    run = train(
        *write_table("t.csv", **{f"x{i}": c for i, c in enumerate(x.T)}, y=y), *RAW, *overrides
    )
    best = run.optimum
    return best and (np.array([*best["weights"].values(), best["bias"]]), best["train_loss"])


def with_ones(x):
    return np.column_stack([x, np.ones(len(x))])


@pytest.mark.parametrize("collinear", [False, True])
def test_least_squares(collinear):
    x, y = problem(0)
    x = np.column_stack([x, x[:, 0] + 2 * x[:, 1]]) if collinear else x
    expected = np.linalg.lstsq(with_ones(x), y)[0]
    found, loss = optimum(x, y)
    assert found == pytest.approx(expected)
    assert loss == pytest.approx(np.mean((with_ones(x) @ expected - y) ** 2))


def test_weight_decay_is_ridge_regression_that_includes_the_bias():
    x, y = problem(1)
    ridge = linear_model.Ridge(0.3 * len(y) / 2, fit_intercept=False).fit(with_ones(x), y)
    assert optimum(x, y, "optimizer.weight_decay=0.3")[0] == pytest.approx(ridge.coef_)


def test_least_absolute_deviations():
    x, y = problem(2)
    a, n = with_ones(x), len(y)
    primal = linprog(
        [0] * 4 + [1] * 2 * n,
        A_eq=np.hstack([a, np.eye(n), -np.eye(n)]),
        b_eq=y,
        bounds=[(None, None)] * 4 + [(0, None)] * 2 * n,
    )
    found, loss = optimum(x, y, "loss=l1")
    assert found == pytest.approx(primal.x[:4]) and loss == pytest.approx(primal.fun / n)
    svr = LinearSVR(C=1 / (0.1 * n), fit_intercept=False, tol=1e-9, max_iter=10**7).fit(a, y)
    found, _ = optimum(x, y, "loss=l1", "optimizer.weight_decay=0.1")
    assert found == pytest.approx(svr.coef_, abs=1e-3)


@pytest.mark.parametrize("delta", [0.01, 1])
@pytest.mark.parametrize("standardize", ["false", "true"])
def test_huber(delta, standardize):
    x, y = problem(3)
    reference = minimize(
        lambda w: huber(delta, with_ones(x) @ w - y).mean() / delta, np.zeros(4), tol=1e-12
    )
    found, loss = optimum(
        x, y, "loss=huber", f"loss.delta={delta}", f"dataset.standardize={standardize}"
    )
    assert loss == pytest.approx(reference.fun * delta) and found == pytest.approx(
        reference.x, abs=1e-3
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_logistic_regression(classes):
    x, y = problem(4, 200)
    y = np.array(list("abc"))[np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)]
    model = linear_model.LogisticRegression(C=np.inf, solver="newton-cg", tol=1e-12).fit(x, y)
    found, loss = optimum(x, y)
    assert found.squeeze() == pytest.approx(
        np.vstack([model.coef_.T, model.intercept_]).squeeze(), abs=1e-5
    )
    assert loss == pytest.approx(metrics.log_loss(y, model.predict_proba(x)))
    assert optimum(np.column_stack([x, x[:, 0]]), y)[1] == pytest.approx(loss)


def test_separable_classes_have_no_optimum_until_weights_decay():
    x, y = np.array([[0.0], [1], [2], [3]]), np.array([0, 0, 1, 1])
    assert optimum(x, y) is None
    assert optimum(np.array([[0.0], [1], [1], [3]]), y) is None  # they touch at 1
    assert optimum(x, y, "optimizer.weight_decay=0.01") is not None


def test_large_data_skips_the_optimum_and_says_so():
    run = train("task=multivariate", "loss=l1", "dataset.rows=100000", "train.epochs=0")
    assert run.optimum is None and "too large" in str(run)


def test_the_gap_includes_the_penalty():
    run = train(
        "task=multivariate",
        "train.batch_size=null",
        "optimizer.lr=0.5",
        "optimizer.weight_decay=0.5",
        "train.dtype=float64",
    )
    assert run.metrics["gap"] < 1e-9 and run.metrics["train_loss"] == pytest.approx(
        run.optimum["train_loss"]
    )
    start = np.array([run.history[name][0] for name in ("weight/x1", "weight/x2", "bias")])
    penalised = run.history["train_loss"][[0, -1]] + 0.25 * np.array(
        [start @ start, weights(run) @ weights(run)]
    )
    assert run.history["gap"][0] == pytest.approx(penalised[0] - penalised[1])


@pytest.mark.parametrize(
    "overrides",
    [
        "optimizer=sgd",
        "optimizer=momentum loss=half_mse optimizer.weight_decay=0.2",
        "optimizer=momentum optimizer.nesterov=true loss.reduction=sum",
    ],
)
def test_the_stable_rate_is_exact_for_squared_losses(overrides):
    base = "task=linear", "loss=mse", "train.epochs=2000", *overrides.split()
    limit = train(*base, "train.epochs=0").max_stable_lr
    below, above = train_all(*base, f"optimizer.lr={0.98 * limit},{1.02 * limit}")
    assert (below.diagnosis, above.diagnosis) == ("converged", "diverged")


@pytest.mark.parametrize(
    "overrides",
    [
        "loss=l1",
        "loss=huber",
        "optimizer=adam",
        "model=mlp",
        "scheduler=cosine",
        "train.batch_size=10",
    ],
)
def test_the_stable_rate_is_null_elsewhere(overrides):
    assert train("task=plane", "train.epochs=1", overrides).max_stable_lr is None


def test_the_logistic_bound_is_safe():
    limit = train("task=logistic").max_stable_lr
    run = train("task=logistic", f"optimizer.lr={limit}")
    assert np.all(np.diff(run.history["train_loss"]) < 0) and "safe bound" in str(run)


@pytest.mark.parametrize("classes", [2, 3])
def test_scores_equal_scikit_learns(classes):
    x, y = problem(5, 200)
    y = np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)
    run = train(*write_table("t.csv", a=x[:, 0].round(), y=y), *RAW[:2], "model=logistic")
    predicted = run.predict("t.csv")
    chances = np.column_stack(list(predicted.probabilities.values()))
    area = metrics.roc_auc_score(y, chances[:, 1] if classes == 2 else chances, multi_class="ovr")
    assert run.metrics["train_auc"] == pytest.approx(area)
    assert run.confusion == metrics.confusion_matrix(y, predicted.prediction.astype(int)).tolist()
    assert run.metrics["train_accuracy"] == pytest.approx(np.mean(predicted.prediction == y))
