import math
from collections import Counter
from pathlib import Path

import pytest
from support import planned

from runner.config.compose import Composer
from runner.sweeps.request import Request

SPACE = (
    "optimizer.lr=tag(log,interval(1e-4,1))",
    "optimizer.momentum=interval(0,0.8)",
    "train.batch_size=int(interval(1,4))",
    "loss=l1,mse",
)


def test_samples_fill_each_range_evenly():
    values = [run.values for run in planned(*SPACE, "sweep.samples=16")]
    decades = Counter(math.floor(math.log10(each["optimizer.lr"])) for each in values)
    assert decades == dict.fromkeys([-4, -3, -2, -1], 4)
    assert sorted(int(each["optimizer.momentum"] / 0.05) for each in values) == list(range(16))
    assert Counter(each["train.batch_size"] for each in values) == dict.fromkeys([1, 2, 3, 4], 4)
    assert Counter(each["loss"] for each in values) == {"l1": 8, "mse": 8}


def test_repeats_apply_to_each_setting_and_leave_the_draws_alone():
    plain = [run.values for run in planned(*SPACE, "sweep.samples=3")]
    repeated = planned("seed=4,5", *SPACE, "sweep.samples=3")
    assert [run.values for run in repeated] == [v | {"seed": s} for v in plain for s in (4, 5)]
    assert all(run.tree["optimizer"]["lr"] == run.values["optimizer.lr"] for run in repeated)


def test_no_setting_is_drawn_twice():
    runs = planned("train.batch_size=int(interval(1,3))", "loss=l1,mse", "sweep.samples=50")
    assert len({str(run.values) for run in runs}) == len(runs) == 6


def test_an_experiment_file_can_search():
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/search.yaml").write_text(
        "# @package _global_\nsweep: {samples: 5}\n"
        "hydra: {mode: MULTIRUN, sweeper: {params: {optimizer.lr: 'interval(0.1,0.2)'}}}"
    )
    assert len(Request.read(Composer(), ["experiment=search"], False).grid()) == 5
    assert not Request.read(Composer(), ["experiment=search", "optimizer.lr=1"], False).sweep


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("-m seed=1,2 sweep.samples=4", "nothing to draw"),
        ("-m optimizer.lr=interval(0,1) sweep.samples=0", "sweep.samples"),
        ("-m optimizer.lr=interval(0,1) sweep.samples=4,8", "one value"),
        ("-m optimizer.lr=interval(1,0) sweep.samples=4", "lower one first"),
        ("-m train.epochs=interval(1,9) sweep.samples=4", "int(interval(1,9))"),
        ("-m optimizer.lr=interval(0,1) sweep.samples=4 hydra/sweeper=optuna", "Remove one"),
        ("-m optimizer.lr=interval(0,1) sweep.samples=1000000000", "limit of 100,000"),
    ],
)
def test_a_mistaken_search_is_refused(refused, arguments, words):
    assert words in refused(*arguments.split())
