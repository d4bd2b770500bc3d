import json
import shutil
from pathlib import Path

import pytest
from support import ROOT, curve, planned, read_csv, train_all

import runner
from runner.store.plan import Plan
from runner.sweeps.growth import Growth
from runner.sweeps.training import Sweep

pytestmark = pytest.mark.usefixtures("blank_pictures")

BASE = ("task=multivariate", "dataset.rows=40", "train.epochs=3")


def stored(*arguments):
    return runner.sweep(*BASE, *arguments, "hydra.sweep.dir=s").folder


def grown(*additions):
    return Growth(Path("s").absolute(), Plan.read(Path("s")), Path.cwd()).by(additions).runs


def test_an_extended_sweep_equals_one_launch(monkeypatch):
    folder = stored("optimizer.lr=0.01,0.03")
    before = {path: path.stat().st_mtime_ns for path in folder.glob("*/model.pt")}
    trained = []

    def watched(trainer, stacks, wanted, real=Sweep.train):
        trained.extend(
            run for stack in stacks if stack.runs[0].name in wanted for run in stack.runs
        )
        real(trainer, stacks, wanted)

    monkeypatch.setattr(Sweep, "train", watched)
    extended = runner.extend(folder, "optimizer.lr=0.03,0.1", "seed=1")
    assert len(trained) == 4
    assert {path: path.stat().st_mtime_ns for path in before} == before

    whole = runner.sweep(*BASE, "optimizer.lr=0.01,0.03,0.1", "seed=0,1")
    assert extended.verdict["best"] == whole.verdict["best"]
    tables = (read_csv(sweep.folder / "summary.csv") for sweep in (extended, whole))
    for ours, theirs in zip(*tables, strict=True):
        for column in ("optimizer.lr", "seed", "rank", "train_loss"):
            assert float(ours[column]) == pytest.approx(float(theirs[column]), rel=1e-3)
    assert Plan.read(folder).arguments[3:] == [
        "optimizer.lr=0.01,0.03,0.1",
        "hydra.sweep.dir=s",
        "seed=0,1",
    ]
    assert len(runner.extend(folder, "seed=1").runs) == 6


def test_new_configs_are_those_of_one_launch(refused):
    fixed = ("dataset.seed=${seed}", "++task.lr=0.02")
    stored(*fixed, "seed=1,2")
    for addition, whole in [
        ("seed=3", ["seed=1,2,3"]),
        ("optimizer=adam", ["seed=1,2", "optimizer=sgd,adam"]),
        ("task.lr=0.04", ["seed=1,2", "++task.lr=0.02,0.04"]),
        ("train.batch_size=null,5", ["seed=1,2", "train.batch_size=10,null,5"]),
    ]:
        expected = planned(*BASE, fixed[0], *([] if "task" in addition else fixed[1:]), *whole)
        assert [(r.values, r.tree) for r in grown(addition)] == [
            (r.values, r.tree) for r in expected
        ]

    plan = Path("s/plan.json").read_bytes()
    for arguments, words in [
        ("s optimizer.lrr=1", "Did you mean optimizer.lr?"),
        ("s optimizer.lr=-1", "optimizer.lr=-1"),
        ("s loss=bce", "continuous"),
        ("s optimizer.lr=interval(1,2)", "logspace"),
        ("s hydra.job.name=a", "cannot be added"),
        ("s sweep.samples=9", "was not drawn"),
        ("s/0_seed-1 seed=3", "Name the sweep"),
    ]:
        assert words in refused("extend", *arguments.split())
    assert Path("s/plan.json").read_bytes() == plan


def test_later_edits_do_not_reach_new_runs(monkeypatch):
    mine = Path("conf/optimizer/mine.yaml")
    mine.parent.mkdir(parents=True)
    mine.write_text("name: sgd\nlr: 0.01\nmomentum: 0.5\nweight_decay: ${oc.env:DECAY}")
    monkeypatch.setenv("DECAY", "0.125")
    stored("optimizer=mine", "optimizer.lr=0.01,0.02")

    mine.write_text(mine.read_text().replace("0.5", "0.75"))
    monkeypatch.setenv("DECAY", "0.25")
    edited = grown("loss=l1")[-1]
    shutil.rmtree("conf")
    for run in (edited, grown("optimizer.lr=0.03")[-1]):
        assert (run.tree["optimizer"]["momentum"], run.tree["optimizer"]["weight_decay"]) == (
            0.5,
            0.125,
        )


def test_an_interrupted_extension_resumes(monkeypatch, cli):
    stored("optimizer.lr=0.01,0.03")

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Sweep, "train", interrupt)
        assert cli("extend", "s", "optimizer.lr=0.1")[0] == 130
    (alone,) = train_all(*BASE, "optimizer.lr=0.1")
    assert runner.resume("s").best.score() == pytest.approx(alone.score(), rel=1e-3)


def test_a_strangers_overrides_are_not_composed(change_user, refused):
    stored("seed=1,2")
    plan = json.loads(Path("s/plan.json").read_text())
    plan["arguments"].append("hydra.searchpath=[pkg://theirs]")
    Path("s/plan.json").write_text(json.dumps(plan))
    change_user()
    assert "--trust" in refused("extend", "s", "loss=l1")


def test_a_format_1_sweep_can_be_extended():
    shutil.copytree(ROOT / "tests/fixtures/format1", ".", dirs_exist_ok=True)
    old = Plan.read(Path("sweep")).runs[0].tree
    assert len(runner.extend("sweep", "optimizer.lr=0.02").runs) == 3
    new = Plan.read(Path("sweep")).runs[-1].tree
    assert new == old | {"optimizer": old["optimizer"] | {"lr": 0.02}}


def test_more_samples_go_on_with_the_sequence():
    search = ("optimizer.lr=tag(log,interval(1e-3,0.1))", "seed=0,1")
    stored(*search, "sweep.samples=2")
    expected = planned(*BASE, *search, "sweep.samples=5")
    runs = grown("sweep.samples=5")
    assert [(run.values, run.tree) for run in runs] == [(run.values, run.tree) for run in expected]
    assert len(grown("seed=2")) == 6


def test_a_pruned_run_is_ended_for_every_command(cli, refused):
    sweep = "task=multivariate", "dataset.rows=30", "train.epochs=9", "sweep.prune=true"
    folder = train_all(*sweep, "optimizer.lr=1e-4,1e-3,0.01")[0].folder.parent
    cut = folder / "0_lr-0.0001"
    assert cli("resume", folder)[0] == 0 and "complete" in cli("resume", folder)[1]
    assert "3 runs, 2 pruned" in cli("list", folder)[1]
    assert "--config-dir" in refused("resume", cut, "train.epochs=20")
    Path("rows.csv").write_text("x1,x2\n1,2\n")
    assert "pruned at epoch 1" in cli("predict", cut, "rows.csv")[2]
    assert curve(cut, "loss/train")[0] == [0, 1] and curve(cut, "(run finished)")[1] == [0]

    # The old winner's first seed has finished, but its setting now loses at the first rung.
    grown = runner.extend(folder, {"optimizer.lr": [0.03, 0.1], "seed": 1})
    runs = [run for run in grown.runs if run.lr == 0.01]
    assert sorted(run.status for run in runs) == ["finished", "pruned"]
    assert grown.best.lr == 0.1 and grown.verdict["unfinished"] == grown.verdict["failed"] == 0
    (row,) = (line for line in str(grown).splitlines() if line.split()[1:2] == ["0.01"])
    at_cut = next(run for run in runs if run.status == "pruned").metrics["train_loss"]
    assert f"{at_cut:.6g}" in row and row.endswith("pruned at 1")
