"""From a file to the right model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from support import data_of, train, train_all, weights, write_table

import runner

pytestmark = pytest.mark.usefixtures("blank_pictures")

NO_DECAY = "optimizer.weight_decay=0"
ALL_ROWS = "dataset.val=0", "dataset.test=0"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_celsius_to_fahrenheit():
    celsius = np.arange(-500, 501)
    run = train(*write_table("t.csv", celsius=celsius, fahrenheit=1.8 * celsius + 32))
    assert weights(run) == pytest.approx([1.8, 32], rel=1e-7)
    assert run.rows == {"train": 701, "val": 150, "test": 150, "dropped": 0}
    assert run.diagnosis == "converged" and run.metrics["test_r2"] == pytest.approx(1)


def test_millions_and_collinear_columns_converge_to_four_digits(rng):
    a = rng.normal(5e6, 1e6, 400)
    b, c = 2 * a + rng.normal(0, 500, 400), rng.normal(2000, 3, 400)
    y = 3 * a - b + 40 * c + rng.normal(0, 100, 400)
    run = train(*write_table("t.csv", a=a, b=b, c=c, y=y), *ALL_ROWS)
    assert weights(run) == pytest.approx(
        np.linalg.lstsq(np.c_[a, b, c, np.ones(400)], y, 1e-15)[0], rel=1e-5
    )


@pytest.mark.parametrize("sharpness", [1, 12])
def test_logistic_weights_converge_to_four_digits(rng, sharpness):
    z = rng.normal(size=(600, 3))
    y = (sharpness * (z @ [1, -1, 0.5] - 1) + rng.logistic(size=600) > 0).astype(int)
    mix = np.array([[1e6, 1e6, 0], [0, 1e3, 0], [0, 0, 1e-3]])
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-14).fit(z, y)
    a, b, c = (z @ mix).T
    run = train(*write_table("t.csv", a=a, b=b, c=c, y=y), *ALL_ROWS)
    assert weights(run) == pytest.approx(
        [*np.linalg.solve(mix, model.coef_[0]), *model.intercept_], rel=1e-5
    )


def test_a_separable_table_without_a_penalty_stops_early_and_says_so(rng):
    x = rng.normal(size=100)
    run = train(*write_table("t.csv", x=x, y=(x > 0).astype(int)), NO_DECAY)
    assert run.diagnosis == "separated" and run.epochs < 1000 and run.optimum is None


@pytest.mark.parametrize(
    "classes",
    [[0, 1], [-1, 1], [1, 2], ["no", "yes"], ["nein", "ja"], ["False", "True"], ["2", "10"]],
)
def test_two_values_in_any_coding_give_logistic_regression(rng, classes):
    x = rng.normal(size=60)
    run = train(
        *write_table("t.csv", x=x, y=np.where(x + rng.normal(size=60) > 0, classes[1], classes[0]))
    )
    assert (run.model, run.loss) == ("logistic", "bce") and run.weights["x"] > 0
    assert str(run.predict([5]).prediction[0]) == str(classes[1])


def test_the_target_decides_unless_a_group_is_given(rng, refused):
    table = write_table(
        "t.csv", x=rng.normal(size=30), kind=list("abc") * 10, flag=[0, 1] * 15, code=[1, 2, 3] * 10
    )
    assert "loss=mse" in (message := refused(*table)) and "loss=cross_entropy" in message
    assert "x, kind, flag, code" in refused(*table[:2])
    assert "Did you mean kind?" in refused(*table, "dataset.target=kinds")
    assert "holds text" in refused(*table, "dataset.target=kind", "loss=mse")
    for overrides, chosen in {
        "loss=mse": ("linear", "mse"),
        "loss=cross_entropy": ("logistic", "cross_entropy"),
        "dataset.target=kind": ("logistic", "cross_entropy"),
        "dataset.target=flag model=linear": ("linear", "mse"),
        "dataset.target=flag model=mlp": ("mlp", "bce"),
    }.items():
        data = data_of(*table, *overrides.split())
        assert (data.model.name, data.loss.name) == chosen


def test_test_rows_influence_nothing(rng):
    x = rng.normal(size=100)
    y = 2 * x + rng.normal(size=100)
    table = write_table("t.csv", x=x, y=y)
    before, factor = train(*table), np.where(np.isin(x, data_of(*table).x["test"]), 1000, 1)
    after = train(*write_table("t.csv", x=x * factor, y=y * factor))
    assert (after.weights, after.bias, after.lr) == (before.weights, before.bias, before.lr)
    assert after.metrics["test_loss"] > 1e5 * before.metrics["test_loss"]


def test_splits_are_seeded_and_stratified(rng):
    table = write_table("t.csv", x=rng.normal(size=200), y=[0] * 180 + [1] * 20)
    data = data_of(*table)
    assert [y.sum() for y in data.y.values()] == [14, 3, 3]
    assert (
        data.fingerprint
        == data_of(*table, "seed=1").fingerprint
        != data_of(*table, "dataset.seed=1").fingerprint
    )


def test_folds_validate_each_row_once_and_aggregate_like_seeds(rng):
    x = rng.normal(size=53)
    table = (
        *write_table("t.csv", x=x, y=x + rng.normal(size=53)),
        "dataset.folds=5",
        "dataset.test=0",
    )
    validated = np.hstack([data_of(*table, f"dataset.fold={i}").x["val"][0] for i in range(5)])
    assert sorted(validated) == sorted(x)
    runs = train_all(*table, "dataset.fold=range(5)")
    assert runner.load(runs[0].folder.parent).verdict["mean"] == pytest.approx(
        np.mean([run.score() for run in runs])
    )


def test_unusable_columns_and_rows_are_left_out_by_name(rng):
    x = rng.normal(size=40).astype(object)
    x[:5] = ["", "NA", "n/a", "?", "#DIV/0!"]
    columns = {
        "": range(40),
        "ID": range(100, 140),
        "comment": [f"said {i} things" for i in range(40)],
        "day": [f"{i % 3 + 1}/2/2024" for i in range(40)],
        "unit": ["kg"] * 40,
        "gappy": [f"note {i}" if i % 4 else "" for i in range(40)],
    }
    data = data_of(
        *write_table(
            "t.csv",
            **columns,
            x=x,
            colour=["red", "Red", "blue", "blue"] * 10,
            y=rng.normal(size=40),
        ),
        "dataset.missing=drop",
    )
    assert data.schema.inputs == ["x", "colour=red"] and data.dropped == 5
    for reason in ("ID (index)", "comment (free text)", "day (dates)", "unit (constant)"):
        assert reason in " ".join(data.notes)


def test_a_stray_word_names_its_row_and_column(refused):
    table = write_table("t.csv", size=[1, 2, 1, "big", 2, 1], y=[1.5, 2, 3, 4, 5, 6])
    assert "row 5, column 'size': 'big'" in refused(*table)
    assert data_of(*table, *ALL_ROWS, "dataset.categorical=[size]").schema.inputs == [
        "size=2",
        "size=big",
    ]


def test_a_headerless_file_predicts_its_last_column():
    Path("t.csv").write_text("".join(f"{i},{i % 3},{2 * i + 0.5}\n" for i in range(20)))
    run = train("task=table", "dataset.path=t.csv")
    assert run.weights == pytest.approx({"column1": 2, "column2": 0}, abs=1e-8)
    assert run.predict("t.csv").prediction[3] == pytest.approx(6.5)


def test_too_many_encoded_columns_are_refused(refused):
    table = write_table("t.csv", code=np.arange(40_000) % 20_000, y=np.arange(40_000) / 7)
    for unbounded in ("dataset.missing=drop", "dataset.max_categories=20000"):
        assert "encoded columns" in refused(
            *table, *ALL_ROWS, "dataset.categorical=[code]", unbounded
        )


@pytest.mark.parametrize("name", ["my data (1).csv", "a[1],b.csv", "数据 表.csv", "it's.csv"])
def test_awkward_paths_and_names_need_no_quoting(name):
    assert (
        data_of(*write_table(name, x=range(9), **{"价格 (元)": np.arange(9) / 2})).schema.target
        == "价格 (元)"
    )


def test_a_skewed_and_imbalanced_logistic_table_converges(rng):
    x = rng.lognormal(size=(2000, 2))
    y = (3 * x[:, 0] - 25 + rng.logistic(size=2000) > 0).astype(int)
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-14).fit(x, y)
    run = train(*write_table("t.csv", a=x[:, 0], b=x[:, 1], y=y), *ALL_ROWS, NO_DECAY)
    assert weights(run) == pytest.approx([*model.coef_[0], *model.intercept_], rel=1e-4)


def test_categories_are_not_mistaken_for_dates_or_amounts():
    columns = {
        "# of rooms": [1, 2, 4] * 8,
        "market": ["Market 1", "Market 2"] * 12,
        "zip": ["02134"] * 12 + ["10001"] * 12,
    }
    data = data_of(*write_table("t.csv", **columns, y=np.arange(24) / 2))
    assert data.schema.inputs == ["# of rooms", "market=Market 2", "zip=10001"]


def test_a_frames_booleans_and_categories_keep_their_meaning(rng):
    x = rng.normal(size=60)
    frame = pd.DataFrame({"x": x, "c": pd.Categorical([10, 20, 30] * 20), "y": x > 0})
    run = runner.run(*ALL_ROWS, NO_DECAY, data=frame, target="y")
    assert list(run.weights) == ["x", "c=20", "c=30"]
    assert run.predict(frame).prediction.tolist() == frame["y"].tolist()
    assert run.predict(frame.iloc[0]).prediction.tolist() == [x[0] > 0]


def test_weight_decay_acts_on_standardized_weights_under_any_optimizer(rng):
    x = rng.normal(size=50)
    table = write_table("t.csv", a=x, b=x + rng.normal(size=50), y=x**3)
    overrides = *table, "optimizer.lr=0.1", "optimizer.weight_decay=0.5", "train.epochs=50"
    custom = train(*overrides, "optimizer=custom", "optimizer._target_=torch.optim.SGD")
    assert weights(custom) == pytest.approx(weights(train(*overrides, "optimizer=sgd")))
