"""What columns are taken to hold, and the keys that say otherwise."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from support import data_of, write_table

ALL_ROWS = "dataset.val=0", "dataset.test=0"
Y = np.arange(24) ** 1.5


def inputs(*overrides, **columns):
    return data_of(*write_table("t.csv", **columns, y=Y), *ALL_ROWS, *overrides).schema.inputs


@pytest.mark.parametrize(
    "codes", [["3.1", "3.10", "3.9"], ["07", "007", "7"], [f"{10**19 + i}" for i in range(3)]]
)
def test_categories_keep_their_spelling(codes):
    table = *write_table("t.csv", c=codes * 8, y=Y), *ALL_ROWS, "dataset.categorical=[c]"
    data = data_of(*table)
    assert sorted(data.schema.features[0].categories) == sorted(codes)
    assert data.x["train"].sum(axis=1).tolist() == [8, 8]


def test_letter_case_counts_in_codes_but_not_in_words():
    assert inputs(g=["AA", "Aa", "aa", "Bb"] * 6) == ["g=Aa", "g=aa", "g=Bb"]
    assert inputs(g=["AaBb", "AABb", "Cc"] * 8) == ["g=AaBb", "g=Cc"]
    assert inputs("dataset.match_case=false", g=["AA", "Aa", "Bb"] * 8) == ["g=Bb"]
    assert inputs(g=["no", "No", "NO", "yes"] * 6) == ["g=yes"]
    assert inputs(g=["no", "\uff4e\uff4f", "yes"] * 8) == ["g=yes"]
    assert inputs("dataset.match_case=true", g=["mw", "MW", "kw"] * 8) == ["g=MW", "g=mw"]


def test_doubtful_spellings_are_noted():
    table = write_table("t.csv", c=["red", "Red", "blue"] * 8, y=["low", "low.", "high"] * 8)
    notes = " ".join(data_of(*table).notes)
    assert "'low' and 'low.' are different" in notes and "red and Red count as one" in notes


def test_codes_are_left_out_but_a_typo_is_an_error(refused):
    tickets = [f"QX/{i}" if i % 3 == 1 else 5000 + 7 * i for i in range(24)]
    assert inputs(ticket=tickets, x=Y % 5) == ["x"]
    typo = write_table("t.csv", size=[*range(9), "l0", *range(14)], x=Y % 5, y=Y)
    assert "row 11, column 'size': 'l0'" in refused(*typo)
    assert data_of(*typo, "dataset.exclude=[size]").schema.inputs == ["x"]
    assert data_of(*typo, "dataset.missing_values=[l0]").schema.inputs[0] == "size"


def test_a_row_number_without_a_header_is_left_out():
    Path("t.csv").write_text("".join(f"{i + 1},{i * 7 % 5},{'ab'[i // 12]}\n" for i in range(24)))
    table = "task=table", "dataset.path=t.csv"
    assert data_of(*table).schema.inputs == ["column2"]
    assert data_of(*table, "dataset.numeric=[column1]").schema.inputs == ["column1", "column2"]


def test_a_column_in_other_units_is_left_out():
    inches = np.random.default_rng(0).uniform(1, 9, 24)
    both = {"inches": inches.round(6), "cm": (2.54 * inches).round(6)}
    assert inputs(**both) == ["inches"]
    assert inputs("dataset.features=[inches,cm]", **both) == ["inches", "cm"]


def test_an_unnamed_column_is_an_index_only_if_it_looks_like_one():
    data = data_of(*write_table("t.csv", x=Y % 5, **{"": Y % 7}, y=Y))
    assert "Left out: unnamed column 2 (no name)." in data.notes


def test_class_codes_with_a_gap_are_asked_about_but_ratings_are_not(refused):
    assert "class codes?" in refused(*write_table("t.csv", x=Y, y=[1, 2, 4] * 8))
    assert data_of(*write_table("t.csv", x=Y, y=[3, 5, 6] * 8)).loss.name == "mse"


def test_postcodes_and_totals_can_be_overruled():
    assert inputs("dataset.numeric=[zip]", zip=[1, 2, 5] * 8) == ["zip"]
    table = *write_table("t.csv", x=[1, 2, 4, 3, 10], y=[2, 7, 1.5, 9, 19.5]), *ALL_ROWS
    assert len(data_of(*table, "dataset.totals=true").y["train"]) == 4
    assert len(data_of(*table, "dataset.totals=false").y["train"]) == 5


def test_a_sentinel_is_missing_in_any_spelling():
    table = write_table("t.csv", x=["-200.0", "-200", *range(22)], y=[*Y[:-1], -200])
    data = data_of(*table, *ALL_ROWS, "dataset.missing_values=[-200]")
    assert data.dropped == 1 and data.x["train"][:, 1].tolist() == [10, 1]


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%b %d, %Y"])
def test_a_named_date_counts_as_days(form):
    days = [date(1970, 1, 1) + timedelta(20_000 + 3 * i) for i in range(24)]
    table = write_table("t.csv", day=[day.strftime(form) for day in days], y=Y)
    data = data_of(*table, *ALL_ROWS, "dataset.features=[day]")
    assert data.x["train"][0].tolist() == list(range(20_000, 20_072, 3))


def test_dates_that_read_two_ways_or_none_are_refused(refused):
    days = [f"{i % 12 + 1}/1/1970" for i in range(24)]
    table = *write_table("t.csv", day=days, y=Y), *ALL_ROWS, "dataset.features=[day]"
    assert "two ways" in refused(*table)
    assert data_of(*table, "dataset.date_format=%m/%d/%Y").x["train"][0, :2].tolist() == [0, 31]
    write_table("t.csv", day=[*days[:5], "31/2/1970", *days[6:]], y=Y)
    assert "row 7, column 'day'" in refused(*table)


def test_a_row_that_holds_the_named_target_is_the_header():
    years = {"place": [f"p{i}" for i in range(24)], "2022": Y % 5, "2023": Y}
    assert data_of(*write_table("t.csv", **years)).schema.inputs == ["2022"]
