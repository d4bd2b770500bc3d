"""Rows of one group stay together, and rows in order of time are tested on the latest."""

from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import data_of, write_table

import runner
from runner.data.splits import inner_folds

N = 240
X, Y = np.random.default_rng(0).normal(size=(2, N))
WHO = np.arange(N) % 40
DAY = np.arange(N) // 4
SHUFFLE = np.random.default_rng(1).permutation(N)


def dates(days, form="%Y-%m-%d"):
    return np.array([(date(2024, 1, 1) + timedelta(int(day))).strftime(form) for day in days])


def load(*overrides, y=Y, **columns):
    return data_of(*write_table("t.csv", **columns, x=X, y=y), *overrides)


def said(data):
    return " ".join(data.notes)


def are_apart(data, groups):
    seen = [set(groups[rows]) for rows in data.rows.values()]
    return len(seen) > 1 and sum(map(len, seen)) == len(set.union(*seen))


def are_in_order(data, times):
    parts = [times[rows] for rows in data.rows.values()]
    return len(parts) > 1 and all(a.max() < b.min() for a, b in pairwise(parts))


@pytest.mark.parametrize(
    ("columns", "override"),
    [
        ({"patient": WHO}, "dataset.exclude=[patient]"),
        ({"CustomerID": WHO}, "dataset.features=[x]"),
        ({"id": WHO}, "seed=0"),
        ({"tag": [f"T-{i}" for i in WHO]}, "dataset.exclude=[tag]"),
        ({"bird": WHO, "wing": X[WHO], "beak": Y[WHO]}, "dataset.exclude=[bird]"),
        ({"nest #": WHO}, "dataset.group=nest #"),
    ],
)
def test_an_id_that_is_no_input_keeps_its_rows_together(columns, override):
    data, name = load(override, **columns), next(iter(columns))
    assert are_apart(data, WHO) and [len(rows) for rows in data.rows.values()] == [168, 36, 36]
    assert "dataset.group=false" in said(data) and name not in data.schema.inputs
    assert not are_apart(load(override, "dataset.group=false", **columns), WHO)


@pytest.mark.parametrize(
    "column",
    [
        {"sex": np.where(WHO % 2, "f", "m")},
        {"age": WHO + 20},
        {"paid": WHO},
        {"grade": [f"{'ABCDEFGH'[i // 5]}{i % 5}" for i in WHO]},
        {"row_id": np.arange(N)},
        {"agent_id": np.where(np.arange(N) < 40, WHO, 0)},
        {"born": dates(DAY[SHUFFLE])},
        {"cancelled": np.where(DAY < 30, dates(DAY), "")},
        {"season": dates(np.arange(N) // 80)},
        {"hour": [f"{i % 24}:00" for i in range(N)]},
    ],
    ids=lambda column: next(iter(column)),
)
def test_an_ordinary_column_changes_nothing(column):
    data, plain = load("dataset.features=[x]", **column), load()
    assert data.fingerprint == plain.fingerprint and data.notes == plain.notes


def test_the_id_of_the_class_is_no_group():
    kind = np.arange(N) % 12
    data = load("dataset.features=[x]", kind_id=kind, y=[f"k{i}" for i in kind])
    assert len(set(data.y["train"])) == len(set(data.y["test"])) == 12


def test_a_score_on_known_ids_says_so():
    assert "known ids only" in said(load(patient=[f"P{i}" for i in WHO]))
    assert "dataset.group=user_id" in said(load("dataset.features=[x]", user_id=WHO % 4))
    assert "known ids" not in said(load("dataset.val=0", "dataset.test=0", patient=WHO))


def test_folds_of_groups_are_stratified_and_leave_the_test_rows_alone():
    folds = [
        load("dataset.group=g", "dataset.folds=3", f"dataset.fold={k}", g=WHO, y=WHO < 7)
        for k in range(3)
    ]
    for data in folds:
        assert are_apart(data, WHO) and data.y["val"].sum() == 12 and data.y["test"].sum() == 6
    held = [*(data.rows["val"] for data in folds), folds[0].rows["test"]]
    assert sorted(np.concatenate(held)) == list(range(N))


def test_few_groups_and_missing_ids(refused):
    data = load("dataset.group=g", g=WHO % 3, y=WHO % 3 == 0)
    assert are_apart(data, WHO % 3) and len(data.rows) == 3
    table = write_table("t.csv", g=WHO % 2, x=X, y=Y)
    assert "too few" in refused(*table, "dataset.group=g")
    assert "no column 'h'" in refused(*table, "dataset.group=h")
    assert "Name a column" in refused(*table, "dataset.time=true")
    data = load("dataset.group=g", g=np.where(WHO < 20, "", WHO.astype(str)))
    assert data.dropped == 0 and are_apart(data, np.where(WHO < 20, -1 - np.arange(N), WHO))
    assert all((WHO[rows] < 20).any() for rows in data.rows.values())


@pytest.mark.parametrize(
    ("days", "written"),
    [
        (DAY, dates(DAY)),
        (DAY[::-1], dates(DAY[::-1], "%d/%m/%Y")),
        (DAY, dates(DAY, "%Y%m%d")),
        (DAY, [f"01/{day % 12 + 1}/{2000 + day // 12}" for day in DAY]),  # reads in two ways
        (DAY, np.where((np.arange(N) % 4 > 0) & (DAY < 59), "", dates(DAY))),  # once for each day
        (np.arange(N) % 60, dates(np.arange(N) % 60)),  # one series after another
    ],
)
def test_a_table_in_order_of_date_is_tested_on_its_latest_rows(days, written):
    data = load(date=written)
    assert are_in_order(data, days) and [len(rows) for rows in data.rows.values()] == [168, 36, 36]
    assert "dataset.time=false" in said(data)
    assert load("dataset.time=false", date=written).fingerprint == load().fingerprint


def test_unreadable_dates_are_named():
    assert "row 5, column 'date'" in said(load(date=[*dates(DAY[:3]), "soon", *dates(DAY[4:])]))


def test_a_named_time_needs_no_order_and_drops_rows_without_one(refused):
    week = np.where(np.arange(N) == 9, np.nan, DAY[SHUFFLE])
    data = load("dataset.time=week", week=week)
    assert are_in_order(data, week) and data.dropped == 1
    table = write_table("t.csv", week=WHO % 2, word=["a", "b"] * 120, x=X, y=Y)
    assert "too few" in refused(*table, "dataset.time=week")
    assert "dates or numbers" in refused(*table, "dataset.time=word")


def test_folds_in_time_train_on_earlier_rows():
    for k, (start, end) in enumerate([(17, 34), (34, 51)]):
        data = load("dataset.folds=2", f"dataset.fold={k}", date=dates(DAY))
        assert are_in_order(data, DAY) and len(data.rows["train"]) == 4 * start
        assert set(DAY[data.rows["val"]]) == set(range(start, end))


def test_a_panel():
    guessed = load("dataset.features=[x]", date=dates(DAY), patient=WHO)
    assert are_in_order(guessed, DAY) and "known ids only" in said(guessed)
    both = load("dataset.group=patient", date=dates(DAY), patient=WHO)
    assert are_in_order(both, DAY) and are_apart(both, WHO) and len(both.rows) == 3
    assert f"Left out {both.dropped} rows" in said(both)
    who, day = np.divmod(np.arange(N), 20)
    by_id = load("dataset.features=[x]", date=dates(day), patient=who)
    assert are_apart(by_id, who) and by_id.dropped == 0


def test_the_folds_that_choose_a_penalty_follow_groups_and_time():
    data = load("dataset.group=g", g=WHO)
    who = WHO[data.rows["train"]]
    for held, kept in zip(*inner_folds(data.source, data.rows["train"], None), strict=True):
        assert not set(who[held]) & set(who[kept]) and len({*held, *kept}) == len(who)
    data = load(date=dates(DAY[::-1]))
    day = DAY[::-1][data.rows["train"]]
    held, kept = inner_folds(data.source, data.rows["train"], None)
    assert len(held) > 1 and (day[kept].max(axis=1) < day[held].min(axis=1)).all()


@pytest.mark.usefixtures("blank_pictures")
@pytest.mark.parametrize("name", ["patient", "when"])
def test_a_frame_keeps_the_column_that_splits_it(name):
    column = {"patient": WHO, "when": pd.to_datetime(dates(DAY), utc=True)}[name]
    frame = pd.DataFrame({name: column, "other": X**2, "x": X, "y": Y})
    run = runner.run("dataset.features=[x]", "train.epochs=1", data=frame, target="y")
    assert list(pd.read_parquet(run.folder / "given-data.parquet")) == [name, "x", "y"]
    test = runner.resume(run.folder, "train.epochs=2").splits["test"]
    assert not set(column[test]) & set(column[run.splits["train"]])


def test_a_function_gives_groups_and_takes_arguments_of_our_names(refused):
    Path("mine.py").write_text(
        "def frame(time): return {'g': [i // time for i in range(60)], 'x': range(60), "
        "'y': [i % 7 / 2 for i in range(60)]}\ndef pair(): return [1.0, 2.0, 4.0], [1.0, 2.5, 3.0]"
    )
    runner.usercode.search_in(Path.cwd())
    custom = "task=table", "dataset=custom", "dataset.group=g", "dataset.target=y"
    data = data_of(*custom, "dataset._target_=mine.frame", "+dataset.arguments.time=6")
    assert are_apart(data, np.arange(60) // 6)
    assert "data frame" in refused(*custom, "dataset._target_=mine.pair")
