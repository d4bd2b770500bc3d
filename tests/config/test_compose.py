import itertools
import random
from pathlib import Path

import pytest
from support import TASKS, planned, train

from runner.config import overrides
from runner.config.compose import Composer
from runner.config.template import Job, Template
from runner.sweeps.request import Request

pytestmark = pytest.mark.usefixtures("blank_pictures")

SWEEPS = [
    "task=linear,blobs",
    "optimizer=sgd,momentum,adam",
    "optimizer.lr=0.1,1e-3,auto",
    "seed=range(2)",
    "dataset.seed=${seed}",
    "train.batch_size=null,4",
    "train.log_every=${train.epochs}",
    "train.epochs=3,5",
    "train.patience=${.epochs}",
    "optimizer.weight_decay=0,${oc.select:dataset.val}",
    "dataset.val=0.1,0.2",
    "model.init.bias=0,1",
    "task.lr=0.5,0.25",
    "model.init={scale:2},{scale:3}",
    "plot.animate=true,false",
]


@pytest.mark.parametrize("seed", range(6))
def test_patched_configs_equal_hydras_own(seed):
    rng, composer = random.Random(seed), Composer()
    axes = composer.parse(rng.sample(SWEEPS, 7))
    jobs = list(itertools.product(*(axis.choices for axis in axes)))
    for chosen in rng.sample(jobs, min(5, len(jobs))):
        afresh, job = Template(composer.session, composer.compose(chosen), chosen), Job(Path())
        assert composer.template(chosen).tree(chosen, job) == afresh.tree(chosen, job)


def test_interpolations_see_swept_values():
    jobs = planned("+base=0.1,0.2", "optimizer.lr=${base}", "seed=1,2", "dataset.seed=${seed}")
    found = [(job.config.optimizer.lr, job.config.dataset.seed) for job in jobs]
    assert found == [(0.1, 1), (0.1, 2), (0.2, 1), (0.2, 2)]


def test_plain_values_need_one_composition(monkeypatch):
    composer, calls = Composer(), []
    monkeypatch.setattr(
        composer, "compose", lambda o, real=composer.compose: calls.append(o) or real(o)
    )
    jobs = Request.read(composer, ["optimizer.lr=logspace(1e-3,1,20)", "seed=1,2"], True).grid()
    assert (len(jobs), len(calls)) == (40, 1)


def test_a_swapped_group_means_what_it_says():
    def config(*given):
        return planned(*given)[0].config

    assert config("task=blobs").optimizer.momentum == 0.8
    plain = config("task=blobs", "optimizer=sgd").optimizer
    assert (plain.lr, plain.momentum) == (1e-5, 0)
    assert config("task=multivariate", "optimizer=momentum").optimizer.lr == 0.03
    assert config("task=logistic", "loss=mse").loss.reduction == "mean"
    assert list(train("task=linear", "dataset=plane").weights) == ["x", "y"]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("swap", ["model=mlp", "optimizer=adam", "loss=huber", "scheduler=step"])
def test_any_group_swaps_on_any_task(task, swap):
    losses = train(f"task={task}", swap, "train.epochs=3").history["train_loss"]
    assert losses[-1] < losses[0]


def test_logspace_is_exact():
    assert [job.config.optimizer.lr for job in planned("optimizer.lr=logspace(1e-4,1,5)")] == [
        1e-4,
        1e-3,
        0.01,
        0.1,
        1,
    ]
    assert overrides.logspace(3, 7, 1) == [3]


def test_the_users_yaml_wins(cli):
    files = {
        "optimizer/sgd.yaml": "lr: 0.125",
        "experiment/mine.yaml": "# @package _global_\n"
        "hydra: {mode: MULTIRUN, sweeper: {params: {optimizer.lr: 'logspace(1e-4,1,5)'}}}",
    }
    for name, text in files.items():
        Path("conf", name).parent.mkdir(parents=True)
        Path("conf", name).write_text(text)
    assert Request.read(Composer(), [], False).grid()[0].config.optimizer.lr == 0.125
    jobs = Request.read(Composer(), ["experiment=mine"], False).grid()
    assert [job.config.optimizer.lr for job in jobs] == [1e-4, 1e-3, 0.01, 0.1, 1]
    Path("conf").rename("elsewhere")
    assert "lr: 0.125" in cli("--config-dir", "elsewhere", "--cfg", "job")[1]
