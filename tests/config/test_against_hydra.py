"""An override takes effect as it does in a plain Hydra program on the same YAML, or is refused."""

import random
import re
from dataclasses import replace
from pathlib import Path

import hydra
import pytest
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf
from support import ROOT, planned

from runner.config import schema
from runner.config.compose import Composer
from runner.errors import UserError
from runner.sweeps.request import Request

PLAIN = [
    *(["task=multivariate"], ["optimizer=adam"], ["optimizer=momentum"], ["scheduler=step"]),
    *(["seed=3"], ["seed=4"], ["++seed=5"], ["train.epochs=7"], ["++train.epochs=int(8.5)"]),
    *(["train={epochs:5}"], ["train={batch_size:4}"], ["+train={shuffle:false}"]),
    *(["optimizer={lr:0.3}"], ["optimizer={weight_decay:0.1}"], ["model={init:{scale:3}}"]),
    *(["model.init={bias:1}"], ["model.init.bias=2"], ["+train.batch_size=6"], ["~train.shuffle"]),
    *(
        ["~train.dtype=float32"],
        ["~train.device", "+train.device='cpu'"],
        ['train.dtype="float64"'],
    ),
    *(["model.init.weight=[1,2]", "model.init.weight.0=3"], ["model.init.weight=[ 4 , 5 ]"]),
    *(["dataset.seed=${seed}"], ["train.patience=${.epochs}"], ["train.log_every=${train.epochs}"]),
    *(["+base=0.25", "optimizer.lr=${base}"], ["+a={b:2}", "model.init.scale=${a.b}"]),
    *(["++task.lr=0.125"], ["++task.start.scale=2"], ["optimizer@optimizer=sgd"]),
    *(["+optimizer@spare=adam", "optimizer.weight_decay=${spare.eps}"], ["task.name='a b'"]),
    *(["dataset.seed=${oc.select:nowhere,9}"], ["train.device=${hydra:runtime.choices.optimizer}"]),
]
WRONG = ["+seed=1", "train.nothing=1", "~nothing", "train={nothing:1}", "loss@x=l1"]
SWEEPS = [
    *(["seed=1,2"], ["seed=range(2)"], ["train.epochs=choice(3,4)"], ["++train.epochs=sort(9,2)"]),
    *(["optimizer=sgd,adam"], ["loss=glob(*mse)"], ["optimizer.lr=1e-3,auto"]),
    *(["model.init.weight=[1],[2]"], ["model.init={scale:2},{scale:3}"], ["++task.lr=0.5,0.25"]),
    *(["train.batch_size=null,4"], ["task.name='a,b',c"], ["dataset.seed=${seed},7"]),
    *(["+rate=0.1,0.2", "optimizer.lr=${rate}"], ["seed=5,6", "dataset.seed=${hydra:job.num}"]),
]
VERSION = {"version_base": "1.3"} if hydra.__version__.startswith("1.3") else {}


def stock(arguments, monkeypatch):
    """The config of each job of a plain Hydra program, or None if Hydra refuses."""
    jobs = []

    @hydra.main(config_path=str(ROOT / "conf"), config_name="config", **VERSION)
    def program(config):
        tree = OmegaConf.to_container(config, resolve=True)
        jobs.append((tree, HydraConfig.get().runtime.output_dir))

    quiet = ["hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null"]
    monkeypatch.setattr("sys.argv", ["program", *arguments, *quiet])
    try:
        program()
    except SystemExit:
        return None
    return [tree for tree, _ in jobs]


def settings(tree):
    kept = {key: tree[key] for key in tree.keys() & schema.Config.__annotations__.keys()}
    return schema.dotted(kept | {"task": tree["task"]["name"]})


def compare(arguments, multirun, monkeypatch):
    """Says whether runner accepted the arguments."""
    expected = stock([*(["-m"] if multirun else []), *arguments], monkeypatch)
    try:
        runs = Request.read(Composer(), arguments, multirun).grid()
    except UserError as error:
        # Beyond Hydra's own, only overrides that would be lost may be refused.
        assert expected is None or re.search("no effect|undoes", str(error)), arguments
        return False
    assert expected is not None, arguments
    assert [settings(run.tree) for run in runs] == list(map(settings, expected)), arguments
    return True


def test_generated_runs(monkeypatch):
    rng = random.Random(0)
    lines = [[text for some in rng.sample(PLAIN, 5) for text in some] for _ in range(14)]
    assert sum(compare(line, False, monkeypatch) for line in lines) >= 9
    assert not any(compare([text], False, monkeypatch) for text in WRONG)


def test_generated_sweeps(monkeypatch):
    rng, accepted = random.Random(0), 0
    for _ in range(8):
        parts = rng.sample(SWEEPS, 2) + rng.sample(PLAIN, 2)
        line = [text for some in rng.sample(parts, 4) for text in some]
        dicts = [text.partition("=")[0] for text in line if "={" in text]
        if not any(sum(text.startswith(f"{key}=") for text in line) > 1 for key in dicts):
            accepted += compare(line, True, monkeypatch)
    assert accepted >= 5


@pytest.mark.parametrize("sweep", [[], ["seed=1,2"]])
def test_repeated_dicts_merge(sweep):
    arguments = ["train={epochs:5}", "optimizer=adam", "train={batch_size:4}", "optimizer={lr:2}"]
    for run in Request.read(Composer(), arguments + sweep, bool(sweep)).grid():
        assert (run.tree["train"]["epochs"], run.tree["train"]["batch_size"]) == (5, 4)
        assert (run.tree["optimizer"]["name"], run.tree["optimizer"]["lr"]) == ("adam", 2)


def test_a_config_reads_its_own_job():
    reads = {"num": "job.num", "out": "runtime.output_dir", "all": "overrides.task"}
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/mine.yaml").write_text(
        "_target_: a.B\n" + "".join(f"{key}: ${{hydra:{path}}}\n" for key, path in reads.items())
    )
    request = Request.read(Composer(), ["model=mine", "seed=4,5"], True)
    for number, run in enumerate(replace(request, folder=Path("taken-2")).grid()):
        assert [run.tree["model"][key] for key in reads] == [
            number,
            str(Path("taken-2", run.name).absolute()),
            ["model=mine", f"seed={4 + number}"],
        ]


@pytest.mark.filterwarnings("ignore:.*override_dirname")
def test_override_dirname_is_each_runs_own():
    Path("conf/task").mkdir(parents=True)
    Path("conf/task/mine.yaml").write_text("name: ${hydra:job.override_dirname}")
    runs = Request.read(Composer(), ["task=mine", "seed=4,5", "hydra.sweep.dir=s"], True).grid()
    assert [run.tree["task"]["name"] for run in runs] == ["seed=4,task=mine", "seed=5,task=mine"]


def test_the_environment_gives_our_keys_their_type(monkeypatch):
    monkeypatch.setenv("N", "2")
    monkeypatch.setenv("FLAG", "false")
    (run,) = planned(
        *("optimizer=custom", "optimizer._target_=a.B", "+optimizer.theirs=${oc.env:N}"),
        *("optimizer.lr=${oc.env:N}", "seed=${oc.env:N}", "train.shuffle=${oc.env:FLAG}"),
        *("task=table", "dataset.path=a.csv", "dataset.target=${oc.env:N}"),
    )
    flat = schema.dotted(run.tree)
    assert [flat[key] for key in ("optimizer.lr", "seed", "train.shuffle")] == [2, 2, False]
    assert flat["optimizer.theirs"] == flat["dataset.target"] == "2"


@pytest.mark.parametrize(
    ("argument", "key", "expected"),
    [
        ("dataset.target=2020.10", "target", ["2020.10"]),
        ("++dataset.target=1e3,1_0,True,7,null", "target", ["1e3", "1_0", "True", 7, None]),
        ("dataset.target=choice(1.50,'2.50')", "target", ["1.50", "2.50"]),
        ("dataset.target=price (EUR)", "target", ["price (EUR)"]),
        ("dataset.target=weight (1.50 kg)", "target", ["weight (1.50 kg)"]),
        (
            "dataset.features=[2020.10, x 1.0,'a,1.0',+1]",
            "features",
            [["2020.10", "x 1.0", "a,1.0", "+1"]],
        ),
        ("dataset={features:[1.10,b],target:2.10,val:0.10}", "features", [["1.10", "b"]]),
        ("dataset={features:[1.10,b],target:2.10,val:0.10}", "target", ["2.10"]),
    ],
)
def test_names_stay_text(argument, key, expected):
    runs = planned("task=table", "dataset.path=a.csv", argument)
    assert [run.tree["dataset"][key] for run in runs] == expected
