"""The choice of a rate, without Hydra or files."""

import random
from dataclasses import replace

import numpy as np
import pytest
from direct import APART, MOONS, PLANE, Run

from runner.training.state import Stop
from runner.tuning.choice import choose_rate
from runner.tuning.trial import Candidate, Trial

NETWORK = {"model": {"name": "mlp", "hidden": [8]}, "loss": {"name": "bce"}}
VALIDATED_MOONS = MOONS | {"val": 0.3}


def chosen(run, **changes):
    """`changes` are to what the curvature says about the rate."""
    bound = replace(run.setup.facts.bound(run.recipe), **changes)
    return choose_rate(run.problem, run.recipe, *run.start(), bound)


@pytest.fixture
def outcomes(monkeypatch):
    """Replaces training by a function of the rate, which gives the columns of a history."""

    def candidate(rate, columns):
        columns = {"epoch": range(len(columns["objective"]))} | columns
        history = {name: np.array(values, float) for name, values in columns.items()}
        return Candidate(rate, Stop(int(history.pop("stop", 0))), history)

    def replace_by(function):
        monkeypatch.setattr(
            Trial, "train", lambda _, __, rs: [candidate(r, function(r)) for r in rs]
        )

    return replace_by


def distance(rate, best):
    return abs(np.log10(rate / best))


def test_a_rate_that_ends_low_by_chaos_is_not_chosen(outcomes):
    def losses(rate):
        if rate < 1:
            return {"objective": [9] + [1 + distance(rate, 0.1)] * 30}
        luck = random.Random(rate)  # the least change of rate gives another curve
        end = luck.uniform(0.1, 0.9) if luck.random() < 0.05 else 5
        return {"objective": [9] + [5] * 20 + [end] * 10}

    outcomes(losses)
    assert chosen(Run(train={"epochs": 30}), rate=None) == pytest.approx(0.1, rel=0.02)


def test_a_rate_that_reaches_the_optimum_soonest_is_chosen():
    run = Run(train={"epochs": 500, "tolerance": 1e-9, "dtype": "float64"})
    x = run.problem.train.x.numpy()
    flattest, *_, steepest = np.linalg.eigvalsh(2 * x.T @ x / len(x))
    assert chosen(run) == pytest.approx(2 / (flattest + steepest), rel=0.1)


def test_on_separable_classes_it_stays_within_the_bound():
    run = Run(APART, model={"name": "logistic"}, loss={"name": "bce"})
    bound = run.setup.facts.bound(run.recipe).rate
    assert 0.9 * bound < chosen(run) <= bound


def two_aims(rate):
    """The training loss is lowest at a rate of 1, and the validation loss at 0.01."""
    return {"objective": [20, 1 + distance(rate, 1)], "val_loss": [20, 1 + distance(rate, 0.01)]}


@pytest.mark.parametrize(
    ("dataset", "sections", "expected"),
    [
        (VALIDATED_MOONS, NETWORK, 0.01),
        (VALIDATED_MOONS, NETWORK | {"train": {"tolerance": 1e-9}}, 0.01),
        (MOONS, NETWORK, 1),
        (PLANE | {"val": 0.3}, {}, 0.01),
        (PLANE | {"val": 0.3}, {"train": {"tolerance": 1e-9}}, 1),  # it is to reach its optimum
        (PLANE | {"val": 0.3}, {"train": {"tolerance": 1e-9, "patience": 9}}, 0.01),
    ],
)
def test_validation_rows_decide(outcomes, dataset, sections, expected):
    outcomes(two_aims)
    assert chosen(Run(dataset, **sections), rate=None) == pytest.approx(expected, rel=0.35)


def test_rank_by_decides(outcomes):
    outcomes(lambda rate: two_aims(rate) | {"val_auc": [0, 1 - distance(rate, 1e-4)]})
    assert chosen(Run(VALIDATED_MOONS, rank_by="auc", **NETWORK)) == pytest.approx(1e-4, rel=0.5)


def test_with_patience_a_rate_counts_by_its_best_row(outcomes):
    def history(rate):
        val_loss = [20, 1 + distance(rate, 0.1), 5 + distance(rate, 1e-4)]
        return {"objective": [9, 2, 1], "val_loss": val_loss}

    outcomes(history)
    patient = Run(VALIDATED_MOONS, train={"patience": 5}, **NETWORK)
    assert chosen(patient) == pytest.approx(0.1, rel=0.35)
    assert chosen(Run(VALIDATED_MOONS, **NETWORK)) == pytest.approx(1e-4, rel=0.35)


def test_a_lone_lucky_score_does_not_decide(outcomes):
    def history(rate):
        val_loss = 0.9 if 1 < rate < 1.75 else 1 + distance(rate, 0.01)
        return {"objective": [9, 1], "val_loss": [20, val_loss]}

    outcomes(history)
    assert chosen(Run(VALIDATED_MOONS, **NETWORK)) == pytest.approx(0.01, rel=0.35)


def test_rates_that_throw_the_weights_about_do_not_count(outcomes):
    def history(rate):
        if rate > 0.5:
            return {"objective": [9, 90, 1], "val_loss": [20, 90, 0.1]}
        return {"objective": [9, 2, 1], "val_loss": [20, 9, 1 + distance(rate, 0.01)]}

    outcomes(history)
    assert chosen(Run(VALIDATED_MOONS, **NETWORK)) == pytest.approx(0.01, rel=0.35)


def test_a_loss_that_falls_far_below_zero_has_not_overshot(outcomes):
    def history(rate):
        losses = [0.3, min(0.3, distance(rate, 0.01) - 3)]
        return {"objective": losses, "val_loss": losses}

    outcomes(history)
    assert chosen(Run(VALIDATED_MOONS, **NETWORK)) == pytest.approx(0.01, rel=0.35)


def test_a_first_jump_that_happens_to_suit_the_validation_rows_does_not_count(outcomes):
    def history(rate):
        """As on separable classes: the larger the weights, the lower the validation loss."""
        return {"objective": [9, 1 + distance(rate, 0.1), 1], "val_loss": [20, 9, 1 / (1 + rate)]}

    outcomes(history)
    assert 0.03 < chosen(Run(VALIDATED_MOONS, **NETWORK)) < 0.2


def test_the_chosen_rate_scores_about_as_well_as_any_on_the_validation_rows():
    train = {"epochs": 100, "patience": 20}
    run = Run(MOONS | {"rows": 300, "val": 0.5}, optimizer={"name": "adam"}, train=train, **NETWORK)
    auto, *others = run.train(chosen(run), *np.geomspace(1e-4, 0.3, 15))
    best = min(ending.history["val_loss"][ending.row] for ending in others)
    assert auto.history["val_loss"][auto.row] < 1.15 * best


def test_a_long_run_is_tried_on_a_sample_for_fewer_epochs_and_with_caution(outcomes):
    train = {"epochs": 100_000, "patience": 50}
    dataset = MOONS | {"rows": 20_000, "val": 0.5}
    run = Run(dataset, train=train, scheduler={"warmup": 50_000}, **NETWORK)
    trial = Trial.affordable(run.problem, run.recipe, validated=True)
    assert {split.rows for split in trial.problem.sources.values()} == {2000}
    assert trial.recipe.schedule.warmup < trial.length < 10_000
    outcomes(two_aims)
    assert chosen(run) == pytest.approx(0.005, rel=0.35)


def test_a_large_table_gets_a_quick_search_within_the_bound(monkeypatch):
    tried, train = [], Trial.train
    monkeypatch.setattr(Trial, "train", lambda *args: tried.extend(args[-1]) or train(*args))
    classifier = {"model": {"name": "logistic"}, "loss": {"name": "bce"}}
    until_settled = {"epochs": 10_000, "tolerance": 1e-8, "dtype": "float64"}
    run = Run(MOONS | {"rows": 5000, "standardize": True}, train=until_settled, **classifier)
    (ending,) = run.train(chosen(run))
    assert len(tried) < 10 and max(tried) < run.setup.facts.bound(run.recipe).rate
    assert ending.stop == Stop.TOLERANCE and ending.history["epoch"][-1] < 200


def test_a_rate_past_the_bound_must_prove_itself(outcomes):
    outcomes(lambda rate: {"objective": [9, 1 + distance(rate, 3)]})
    run = Run(train={"epochs": 100_000, "tolerance": 1e-9})  # too long to try in full
    assert 0.9 < chosen(run, rate=1.0, binding=False) <= 0.95


def test_a_loss_that_never_settles_counts_by_where_it_hovers(outcomes):
    def history(rate):
        return {"objective": [9] + [1 + distance(rate, 0.1)] * 100 + [1 + distance(rate, 1)]}

    outcomes(history)
    assert chosen(Run(loss={"name": "l1"})) == pytest.approx(0.1, rel=0.05)


def test_of_rates_that_stall_at_about_the_same_loss_the_quickest_wins(outcomes):
    def history(rate):
        return {"objective": [9] + [1 + rate / 1000] * (20 + int(1 / max(rate, 1e-3)))}

    outcomes(history)
    assert 0.02 < chosen(Run(loss={"name": "l1"}, train={"tolerance": 1e-9})) <= 0.2


def test_of_rates_that_validate_alike_the_one_that_fits_best_wins(outcomes):
    outcomes(lambda rate: two_aims(rate) | {"val_loss": [20, 1 + distance(rate, 0.01) / 1000]})
    assert chosen(Run(VALIDATED_MOONS, **NETWORK)) == pytest.approx(1, rel=0.1)


def test_a_trial_judges_the_loss_with_its_penalty():
    run = Run(MOONS, optimizer={"weight_decay": 0.1}, train={"epochs": 1}, **NETWORK)
    trial = Trial.affordable(run.problem, run.recipe, validated=False)
    (candidate,) = trial.train(*run.start(), np.array([0.1]))
    penalty = candidate.history["objective"][0] - candidate.history["train_loss"][0]
    start = Run(MOONS, train={"epochs": 0}, **NETWORK).train()[0].weights
    assert penalty == pytest.approx(0.05 * sum(float(w.square().sum()) for w in start.values()))


def test_a_rate_that_stopped_within_a_shortened_trial_needs_no_caution(outcomes):
    outcomes(lambda rate: two_aims(rate) | {"stop": Stop.PATIENCE})
    run = Run(VALIDATED_MOONS, train={"epochs": 100_000, "patience": 50}, **NETWORK)
    assert chosen(run) == pytest.approx(0.01, rel=0.35)


def test_the_range_reaches_low_enough_for_a_summed_loss_on_large_inputs(outcomes):
    line = {"name": "linear", "rows": 5000, "test_rows": 0, "spacing": 1, "weight": 1, "bias": 0}
    run = Run(line, loss={"reduction": "sum"})
    safe = 1 / float(2 * run.problem.train.x.square().sum())
    outcomes(lambda rate: {"objective": [9, 1 + distance(rate, safe / 10)]})
    assert chosen(run, rate=None) == pytest.approx(safe / 10, rel=0.1)
