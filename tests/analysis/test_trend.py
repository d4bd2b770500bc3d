"""The best rate as a power of a size, on valleys whose lowest points are known."""

import json
import math
import shlex

import numpy as np
import pytest

import runner
from runner.analysis.ranking import Entry
from runner.analysis.result import Result
from runner.analysis.trend_wording import next_runs
from runner.analysis.valley import valley
from runner.analysis.verdict import judge, rate_for
from runner.analysis.wording import explain
from runner.parts.metrics import Scale

RATE, WIDTH = "optimizer.lr", "model.width"
GRID = np.geomspace(1e-4, 1, 9)
SCALES = {"loss": Scale("loss", False, "nats"), "f1": Scale("F1", True, "share")}


def best_rate(width):
    return 0.2 * width**-0.7


def bowl(rate, width, repeat=0):
    """Its logarithm is a parabola."""
    return math.exp(0.1 * math.log(rate / best_rate(width)) ** 2) / width


def swept(score=bowl, widths=(8, 16, 32), rates=GRID, repeats=1, **how):
    return [
        entry(rate, width, repeat, score(rate, width, repeat), **how)
        for width in widths
        for rate in map(float, rates)
        for repeat in range(repeats)
    ]


def entry(rate, width, repeat, score, metric="loss", value=lambda width: width, by="seed"):
    """A score that is a word is the run's status."""
    status, score = (score, 1e-9) if isinstance(score, str) else ("finished", score)
    metrics = {"val_loss": 1, f"val_{metric}": score}
    result = Result(status, metrics=metrics, rows={"val": 9}, scales=SCALES, rank_by=metric)
    values = {WIDTH: value(width), RATE: rate, by: repeat}
    return Entry(str(values), values, result)


def verdict_of(entries):
    return judge(entries, len(entries))


def trend_of(entries):
    return verdict_of(entries).to_json()["rate_trend"]


def said(entries):
    return " ".join(" ".join(explain(verdict_of(entries).rankings[0])).split())


def commands(entries):
    return next_runs(verdict_of(entries).rankings[0].trend)


def test_exact_valleys_give_their_lowest_points_their_ranges_and_their_power():
    trend = trend_of(swept())
    for found in trend["values"]:
        width = found["value"]
        reach = math.sqrt(10 * math.log(1.03 * width * min(bowl(r, width) for r in GRID)))
        assert found["rate"] == pytest.approx(best_rate(width))
        assert found["as_good"] == pytest.approx(best_rate(width) * np.exp([-reach, reach]))
    assert (trend["coefficient"], trend["exponent"]) == pytest.approx((0.2, -0.7))
    assert trend["interval"][0] < -0.7 < trend["interval"][1] < 0
    assert "model.width: doubling that multiplies it by 0.62 (a power of -0.70" in said(swept())
    assert "falls with" in said(swept())


def test_past_the_largest_value_it_follows_a_sure_power_more_than_an_unsure_one():
    coarse, fine = (verdict_of(swept(rates=np.geomspace(1e-4, 1, n))) for n in (6, 17))
    assert rate_for(coarse, 24) == pytest.approx(best_rate(24))
    assert best_rate(128) < rate_for(fine, 128) < rate_for(coarse, 128) < 1.2 * best_rate(128)


@pytest.mark.parametrize("beyond", ["diverged", 1e6, 2.3])
def test_a_cliff_beside_the_best_rate_does_not_drag_it(beyond):
    def score(rate, width, repeat):
        return beyond if rate > 1.8 * best_rate(width) else bowl(rate, width)

    trend = trend_of(swept(score))
    assert [found["rate"] for found in trend["values"]] == pytest.approx(
        [best_rate(width) for width in (8, 16, 32)]
    )


def test_a_score_that_improves_until_it_diverges_is_best_at_the_last_safe_rate():
    found = valley(GRID, np.array([[8, 7, 6, 5, 4, 3, 2, np.inf, np.inf]]).T)
    assert found.rate == pytest.approx(GRID[6]) and found.high == pytest.approx(GRID[6])
    assert found.edge is None


def test_a_rate_at_which_one_seed_diverges_is_not_best_however_well_the_others_do():
    def score(rate, width, repeat):
        return ("diverged", 1e-6)[repeat] if rate > 0.2 else bowl(rate, width)

    assert trend_of(swept(score, repeats=2))["exponent"] == pytest.approx(-0.7)


@pytest.mark.parametrize(
    ("repeats", "count", "noise", "drawn"),
    [(1, 9, 0.01, False), (3, 9, 0.05, False), (1, 33, 0.05, False), (1, 24, 0.03, True)],
)
def test_in_noisy_lopsided_valleys_the_interval_holds_the_power(repeats, count, noise, drawn):
    rng, found = np.random.default_rng(0), []

    def score(rate, width, repeat):
        x = math.log(rate / best_rate(width))
        rise = 0.05 * x**2 * (2 if x > 0 else 1) + rng.normal(0, noise)
        return "diverged" if x > 2.5 else math.exp(rise)

    for _ in range(30):
        entries = []
        for width in (8, 16, 32, 64):
            rates = 10 ** rng.uniform(-4, 0, count) if drawn else np.geomspace(1e-4, 1, count)
            entries += swept(score, [width], rates, repeats)
        found.append(trend_of(entries))
    given = [trend for trend in found if trend["interval"]]
    assert len(given) >= 28
    assert sum(low < -0.7 < high for low, high in (t["interval"] for t in given)) >= 27
    assert np.median([abs(trend["exponent"] + 0.7) for trend in given]) < 0.12


def test_what_a_fold_does_to_every_rate_is_no_noise():
    def score(rate, width, fold):
        return bowl(rate, width) * (1 + 3 * fold)

    folds = trend_of(swept(score, repeats=3, by="dataset.fold"))
    assert folds["interval"] == pytest.approx(trend_of(swept())["interval"])


@pytest.mark.parametrize("status", ["failed", "interrupted"])
def test_a_rate_that_lacks_its_hardest_fold_does_not_win_by_that(status):
    def score(rate, width, fold):
        return status if fold and rate == GRID[2] else bowl(rate, width) * (1 + 99 * fold)

    assert trend_of(swept(score, repeats=2))["exponent"] == pytest.approx(-0.7)


def test_where_higher_is_better_the_error_is_the_distance_from_one():
    def score(rate, width, repeat):
        return 1 - bowl(rate, width) / 10

    trend, plain = trend_of(swept(score, metric="f1")), trend_of(swept())
    assert trend["values"][0]["as_good"] == pytest.approx(plain["values"][0]["as_good"])
    assert trend["exponent"] == pytest.approx(-0.7)


@pytest.mark.parametrize(
    ("metric", "score"),
    [
        ("loss", lambda rate, width, _: width * bowl(rate, width) - 3),
        ("f1", lambda rate, width, _: 50 - width * bowl(rate, width)),
        ("f1", lambda rate, width, _: min(1, 1.013 - width * bowl(rate, width) / 100)),
    ],
)
def test_scores_may_be_negative_unbounded_or_perfect(metric, score):
    trend = trend_of(swept(score, (8, 32, 128), np.geomspace(1e-4, 1, 17), metric=metric))
    assert trend["exponent"] == pytest.approx(-0.7, abs=0.1)


def test_a_pruned_runs_early_score_counts_for_nothing():
    def pruned_beyond(factor):
        def score(rate, width, repeat):
            is_near = 1 / factor < rate / best_rate(width) < factor
            return bowl(rate, width) if is_near else "pruned"

        return swept(score)

    assert trend_of(pruned_beyond(7))["exponent"] == pytest.approx(-0.7)
    assert trend_of(pruned_beyond(2))["exponent"] is None
    assert "sweep.prune let too few rates finish" in said(pruned_beyond(2))


def test_minima_at_an_edge_give_no_trend_but_the_rates_beyond():
    entries = swept(rates=[0.001, 0.003, 0.01, 0.03], widths=(8, 16, 256))
    trend = trend_of(entries)
    assert [found["edge"] for found in trend["values"]] == ["highest", "highest", None]
    assert trend["exponent"] is trend["next"] is None
    assert "at 8, 16 the best rate may lie beyond the highest tried." in said(entries)
    assert commands(entries) == [[f"{WIDTH}=8,16", f"{RATE}=0.09,0.27"]]
    with pytest.raises(runner.UserError, match="beyond the highest"):
        rate_for(verdict_of(entries), 64)


def test_a_value_at_an_edge_is_left_out_of_the_fit():
    entries = swept(rates=np.geomspace(1e-3, 0.05, 6), widths=(1, 16, 32, 64))
    assert trend_of(entries)["exponent"] == pytest.approx(-0.7)
    assert "leaves out some values: at 1 the" in said(entries)


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        (swept(widths=(8, 16)), "that takes 3 values"),
        (swept(widths=(30, 31, 32)), "all fit"),
        (swept(lambda rate, width, _: bowl(rate, 1000 if width == 16 else 8)), "all fit"),
        (swept(lambda *_: 1.0), "the rate makes no clear difference"),
        (swept(lambda *_: 0.0), "the rate makes no clear difference"),
        (
            swept(lambda r, w, _: "diverged" if w == 8 else bowl(r, w)),
            "at 8 too few rates have a score",
        ),
    ],
)
def test_data_that_cannot_support_a_trend_are_said_not_to(entries, words):
    assert trend_of(entries)["exponent"] is None and words in said(entries)


def test_a_best_rate_that_stays_is_not_said_to_move():
    assert "no clear change" in said(swept(lambda rate, width, _: bowl(rate, 8)))


@pytest.mark.parametrize(
    ("value", "following"),
    [
        (lambda width: [width], "[64]"),
        (lambda width: [2 * width, width], "[128,64]"),
        (lambda width: [100, width], "[100,64]"),
        (lambda width: width / 16, "4.0"),
    ],
)
def test_a_size_may_be_a_list_or_a_factor(value, following):
    entries = swept(value=value)
    assert trend_of(entries)["exponent"] == pytest.approx(-0.7)
    assert commands(entries)[0][0] == f"{WIDTH}={following}"
    assert rate_for(verdict_of(entries), value(24)) == pytest.approx(best_rate(24))


@pytest.mark.parametrize(
    "value", [str, lambda width: [4] * width, lambda width: [width, width**2], lambda width: 8]
)
def test_other_sweeps_have_no_trend(value):
    entries = swept(value=value)
    assert trend_of(entries) is None
    with pytest.raises(runner.UserError, match="one other number"):
        rate_for(verdict_of(entries), 8)


@pytest.mark.parametrize("value", [0, -1, "wide", None, math.nan, [8], [8, 9]])
def test_rate_for_refuses_what_is_no_size(value):
    with pytest.raises(runner.UserError, match=r"in proportion to \[32,32\]"):
        rate_for(verdict_of(swept(value=lambda width: [width, width])), value)


@pytest.mark.parametrize(("acts_like", "outcome"), [(64, "held"), (1000, "did not hold: a lower")])
def test_three_rates_at_the_next_size_tell_whether_the_prediction_held(acts_like, outcome):
    ((_, rates),) = commands(swept())
    rates = rates.partition("=")[2].split(",")
    entries = swept() + swept(lambda rate, *_: bowl(rate, acts_like), [64], rates)
    assert f"predicted {rates[1]} for 64, and that {outcome}" in said(entries)
    assert (trend_of(entries)["next"] is None) == (outcome != "held")
    assert commands(entries)[0][0] == f"{WIDTH}={128 if outcome == 'held' else 64}"


def test_the_best_rate_of_descent_on_a_quadratic_and_the_command_that_tests_it(cli):
    """Half the summed squares have the batch size as their curvature.

    One step at its inverse fits a batch exactly, and a somewhat lower rate averages out the noise.
    """
    line = "task=multivariate", "loss.reduction=sum", "dataset.noise=0.5", "train.steps=6"
    rates, sizes = "optimizer.lr=logspace(1e-4,0.1,13)", "train.batch_size=50,100,200"
    status, out, _ = cli("-m", *line, rates, sizes, "hydra.sweep.dir=sweep")
    sweep = runner.load("sweep")
    assert status == 0 and 0.5 / 100 < sweep.rate_for(100) < 1 / 100
    assert sweep.verdict["rate_trend"]["exponent"] == pytest.approx(-1, abs=0.25)

    (command,) = (line for line in out.splitlines() if line.startswith("Try:"))
    status, out, _ = cli(*shlex.split(command)[4:])
    added = [run for run in runner.load("sweep").runs if run.values["train.batch_size"] == 400]
    assert status == 0 and out.startswith("42 runs") and len(added) == 3
    assert {run.config["train"]["batch_size"] for run in added} == {400}
    assert "for 400, and that held" in out
    with open("sweep/verdict.json") as file:
        assert json.load(file)["rate_trend"]["check"]["held"]

    assert "had those values already" in cli(*shlex.split(command)[4:])[1]
    assert "seed was not swept" in cli("extend", "sweep", "--only", "seed=1")[2]
