"""Gaps, blanks and rare categories, and which rows go where."""

import numpy as np
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import OneHotEncoder
from support import data_of, train_all, write_table

from runner.data import features

ALL_ROWS = "dataset.val=0", "dataset.test=0"


def held_out_rmse(data):
    fit = Ridge(alpha=0.1).fit(data.x["train"].T, data.y["train"])
    return np.sqrt(np.mean((fit.predict(data.x["test"].T) - data.y["test"]) ** 2))


@pytest.mark.parametrize("seed", range(4))
def test_gaps_are_filled_and_marked_as_scikit_learn_does(seed):
    rng = np.random.default_rng(seed)
    x = np.where(rng.random((80, 2)) < [0.1, 0.6], np.nan, rng.normal(size=(80, 2)))
    y = np.where(np.arange(80) == 7, np.nan, rng.normal(size=80))
    data = data_of(*write_table("t.csv", a=x[:, 0], b=x[:, 1], y=y), f"dataset.seed={seed}")
    imputer = SimpleImputer(add_indicator=True).fit(x[data.rows["train"]])
    assert data.schema.inputs == ["a", "a=(blank)", "b", "b=(blank)"]
    assert data.schema.indicators.tolist() == [False, True, False, True]
    for split, rows in data.rows.items():
        np.testing.assert_allclose(data.x[split][[0, 2, 1, 3]].T, imputer.transform(x[rows]))
    assert sorted(np.hstack(list(data.rows.values()))) == [i for i in range(80) if i != 7]
    assert f"Filled {np.isnan(np.delete(x, 7, 0)).sum()} missing numbers" in " ".join(data.notes)


def test_a_blank_is_a_category_even_beside_a_single_label():
    table = write_table(
        "t.csv", porch=["NA", "wood", "stone"] * 8, ticked=["x", ""] * 12, y=np.arange(24) / 2
    )
    data = data_of(*table, *ALL_ROWS)
    assert data.schema.inputs == ["porch=wood", "porch=(blank)", "ticked=(blank)"]
    assert data.x["train"][:, :3].tolist() == [[0, 1, 0], [1, 0, 0], [0, 1, 0]]


def test_lone_categories_are_pooled_and_their_names_are_not_kept():
    shops = ["a", "b"] * 12 + ["Smith", "Jones", "Wu"]
    data = data_of(*write_table("t.csv", shop=shops, y=np.arange(27) / 2), *ALL_ROWS)
    assert data.schema.inputs == ["shop=a", "shop=b"] and not data.x["train"][:, -3:].any()
    assert "Smith" not in str(data.schema.to_plain()) and "in 3 cells" in " ".join(data.notes)


def test_the_width_is_bounded_and_little_is_lost(monkeypatch):
    monkeypatch.setattr(features, "_MOST_CELLS", 6000 * 100)
    rng = np.random.default_rng(0)
    code, x = rng.integers(400, size=6000), rng.normal(size=6000)
    noise = 10 * x + rng.normal(0, 0.5, 6000)
    names = [f"P{i}" for i in code]
    y = noise + rng.normal(size=400)[code]
    data = data_of(*write_table("t.csv", x=x, code=names, y=y))
    assert len(data.schema.inputs) <= 101 and data.dropped == 0

    wide = np.c_[x, OneHotEncoder(sparse_output=False).fit_transform(code[:, None])]
    train, test = data.rows["train"], data.rows["test"]
    errors = Ridge(alpha=0.25).fit(wide[train], y[train]).predict(wide[test]) - y[test]
    assert held_out_rmse(data) < 1.05 * np.sqrt(np.mean(errors**2))

    useless = data_of(*write_table("u.csv", x=x, code=names, y=noise), "dataset.max_categories=9")
    assert useless.schema.features[1].bands is None and len(useless.schema.inputs) == 9


@pytest.mark.parametrize("classes", [None, 2])
@pytest.mark.parametrize("more", ["dataset.val=0.2", "dataset.folds=3"])
def test_test_rows_stay_when_the_seed_is_swept(classes, more):
    y = np.arange(90) % classes if classes else np.arange(90) / 7
    table = *write_table("t.csv", x=np.arange(90) ** 2, y=y), more
    rows = [data_of(*table, f"dataset.seed={seed}").rows for seed in range(4)]
    assert len({tuple(each["test"]) for each in rows}) == 1
    assert len({tuple(each["val"]) for each in rows}) == 4
    assert len({len(each["val"]) for each in rows}) == 1
    assert set(data_of(*table, "dataset.test_seed=1").rows["test"]) != set(rows[0]["test"])


def test_columns_that_give_the_answer_away_are_named():
    rng = np.random.default_rng(0)
    y, amount = rng.integers(2, size=200), rng.normal(size=200)
    table = write_table(
        "t.csv",
        strong=y + rng.normal(0, 0.4, 200),
        word=np.where(y, "gone", "here"),
        refund=y * rng.uniform(1, 9, 200),
        left_on=np.where(y, rng.normal(size=200), np.nan),
        pairs=[f"p{i // 3}" for i in range(200)],
        cents=(100 * amount).round(),
        amount=amount,
        y=y,
    )
    assert data_of(*table).notes[-1].startswith("Each of word, refund, left_on gives 'y' away")
    data = data_of(*table, "dataset.target=amount")
    assert data.notes[-1].startswith("'cents' alone gives 'amount' away")
    assert "away" not in str(data_of(*table, "dataset.exclude=[word,refund,left_on]").notes)


@pytest.mark.parametrize(
    ("law", "named"),
    [
        ("web + shop", "web, shop"),
        ("shop - web - 5", "web, shop"),
        ("((web + shop + post) / 3).round(1)", "web, shop, post"),
        ("(web * shop).round(2)", "web, shop"),
        ("web / post**2", "web, post"),
        ("shop + np.nan_to_num(tip)", "shop, tip"),
        ("web + shop + rng.normal(0, 9, 90)", None),
        ("3 * web - 2 * shop", None),
        ("x1 + x2", None),
    ],
)
def test_columns_that_together_give_the_answer_away_are_named(law, named):
    rng = np.random.default_rng(0)
    names = "web", "shop", "post", "tip", "x1", "x2"
    columns = dict(zip(names, rng.uniform(9, 200, (6, 90)), strict=True))
    columns["tip"][rng.random(90) < 0.7] = np.nan
    y = eval(law, {"np": np, "rng": rng, **columns})
    decoy = y + rng.normal(0, y.std() / 3, 90)
    notes = data_of(*write_table("t.csv", **columns, decoy=decoy, y=y)).notes
    found = [note.partition(" give")[0] for note in notes if "away" in note]
    assert found == ([f"Together, {named}"] if named else [])


@pytest.mark.parametrize(
    ("values", "positive"), [(["bad", "good"], "bad"), ([1, 2], 1), (["false", "true"], "false")]
)
def test_the_user_names_the_positive_class(refused, values, positive):
    table = write_table("t.csv", x=np.arange(12) ** 2, y=values * 6)
    data = data_of(*table, *ALL_ROWS, f"dataset.positive={positive}")
    assert data.schema.classes == values[::-1] and data.y["train"][:2].tolist() == [1, 0]
    assert f"{positive} is positive" in data.notes[0]
    assert "is not in 'y'" in refused(*table, "dataset.positive=maybe")
    assert "needs two classes" in refused(*table, "dataset.target=x", "dataset.positive=1")


def test_an_input_that_varies_by_rounding_alone_is_constant():
    table = write_table("t.csv", x=np.arange(20) ** 2, c=[0.3, 0.1 + 0.2] * 10, y=np.arange(20) / 2)
    assert data_of(*table).schema.inputs == ["x"]
    assert np.ptp(data_of(*table, "dataset.features=[x,c]").x["train"][1]) == 0


def test_a_sweep_records_each_split_once():
    y = np.where(np.arange(40) == 5, np.nan, np.arange(40) ** 1.5)
    table = write_table("t.csv", x=np.arange(40), y=y)
    runs = train_all(*table, "optimizer.lr=0.1,0.5", "dataset.seed=0,1")
    assert len(list(runs[0].folder.parent.glob("splits-*"))) == 2
    for run in runs:
        assert run.splits["dropped"].tolist() == [5]
        for split in ("train", "val", "test"):
            rows = run.splits[split]
            errors = run.weights["x"] * rows + run.bias - y[rows]
            assert np.sqrt(np.mean(errors**2)) == pytest.approx(run.metrics[f"{split}_rmse"])
