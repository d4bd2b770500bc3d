"""What holds for built-in sweeps holds for a user's Dataset, objective, steps and callbacks."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import assert_same_histories, curve, own_experiment, read_csv

import runner

pytestmark = pytest.mark.usefixtures("blank_pictures")

RATES = "optimizer.lr=0.003,0.03"
STEPS = "train.steps=50", "train.eval_every=10"
OBJECTIVE = "loss=objective", "loss._target_=mine.objective"
CALLBACK = "callbacks=[mine.log_head]"
GROUPS = "optimizer.groups=[{match:'head.*',lr_scale:1}]"
NESTED = "+dataset.transform._target_=mine.Jitter"
PLATEAU = (
    *("scheduler=custom", "scheduler._target_=torch.optim.lr_scheduler.ReduceLROnPlateau"),
    *("+scheduler.patience=0", "+scheduler.threshold=0.5"),
)
EXPERIMENTS = {
    "augmented": ("augmented", "train.epochs=5", NESTED, "seed=0,1"),
    "objective": ("augmented", *STEPS, *OBJECTIVE, GROUPS),
    "callback": ("augmented", *STEPS, CALLBACK, "train.accumulate=2"),
    "plateau": ("loaders", *STEPS, *PLATEAU),
    "own_generator": ("own_generator", "train.epochs=5"),
    "stream": ("stream", *STEPS),
}


def launch(cli, folder, dataset, *overrides):
    status, _, err = cli("-m", *own_experiment(dataset), *overrides, f"hydra.sweep.dir={folder}")
    assert status in (0, 130), err
    return status


def edit(old, new):
    source = Path("mine.py").read_text()
    assert old in source
    Path("mine.py").write_text(source.replace(old, new) + "# and of another length\n")
    del sys.modules["mine"]


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_resume_is_exact_in_the_middle_of_an_epoch(cli, interrupted_from, name):
    launch(cli, "whole", *EXPERIMENTS[name], RATES)
    with interrupted_from(33):
        assert launch(cli, "cut", *EXPERIMENTS[name], RATES) == 130
    assert "unfinished" in cli("list", "cut")[1]
    assert cli("resume", "cut")[0] == 0
    assert_same_histories("cut", "whole")
    if name == "callback":
        for run in runner.load("cut").runs:
            assert curve(run.folder, "head") == curve(f"whole/{run.folder.name}", "head")
            assert curve(run.folder, "head")[0] == [0, 10, 20, 30, 40, 50]


@pytest.mark.parametrize("name", ["objective", "callback", "stream"])
def test_more_steps_and_more_values_give_the_runs_of_one_launch(cli, refused, name):
    launch(cli, "whole", *EXPERIMENTS[name], RATES)
    shorter = [word.replace("steps=50", "steps=23") for word in EXPERIMENTS[name]]
    launch(cli, "grown", *shorter, "optimizer.lr=0.003")
    assert "Use train.steps=N" in refused("resume", "grown", "train.epochs=50")
    assert "add train.steps=N, with N above 23" in cli("resume", "grown")[1]
    assert cli("resume", "grown", "train.steps=50")[0] == 0
    assert cli("extend", "grown", "optimizer.lr=0.03")[0] == 0
    assert_same_histories("grown", "whole", 1e-4)
    assert [row["steps"] for row in read_csv("grown/summary.csv")] == ["50", "50"]
    line = cli("list", "grown")[1]
    assert f"mine.{EXPERIMENTS[name][0]}" in line and "2 runs" in line and "val_loss" in line
    if name == "callback":
        for run in runner.load("grown").runs:
            assert curve(run.folder, "head")[0] == [0, 10, 20, 30, 40, 50]


def test_a_summary_tells_epochs_from_steps(cli):
    launch(cli, "s", "augmented", "train.epochs=1", "train.steps=null,25")
    counts = {(row["epochs"], row["steps"]) for row in read_csv("s/summary.csv")}
    assert counts == {("1", "10"), ("2", "25")}


def test_a_loader_that_cannot_be_replayed_is_named(cli, interrupted_from):
    with interrupted_from(33):
        launch(cli, "s", "unseeded", *STEPS, RATES)
    status, _, err = cli("resume", "s")
    assert status == 1 and "mine.unseeded gives other batches" in err
    assert [run.status for run in runner.load("s").runs] == ["interrupted"] * 2


def test_a_groups_rate_is_swept_and_extended(cli):
    base, key = ("augmented", *STEPS, GROUPS), "optimizer.groups.0.lr_scale"
    launch(cli, "whole", *base, f"{key}=0,1,10")
    launch(cli, "grown", *base, f"{key}=0,1")
    assert cli("extend", "grown", f"{key}=10")[0] == 0
    assert_same_histories("grown", "whole", 1e-4)
    (still,) = (run for run in runner.load("grown").runs if run.values[key] == 0)
    torch.manual_seed(0)
    assert torch.equal(still.module().head.weight, sys.modules["mine"].Net().head.weight)


def test_a_search_is_pruned_in_steps(cli):
    search = "optimizer.lr=tag(log,interval(1e-4,0.03))", "sweep.samples=9"
    base = "augmented", "train.steps=45", "train.eval_every=5", *OBJECTIVE, *search
    launch(cli, "whole", *base)
    launch(cli, "cut", *base, "sweep.prune=true")
    losses = {run.lr: run.history["val_loss"] for run in runner.load("whole").runs}
    second = sorted(losses, key=lambda rate: losses[rate][1])[:3]
    winner = min(second, key=lambda rate: losses[rate][3])
    for run in runner.load("cut").runs:
        steps = 45 if run.lr == winner else 15 if run.lr in second else 5
        assert (run.status, run.steps) == ("finished" if steps == 45 else "pruned", steps)
        np.testing.assert_allclose(run.history["val_loss"], losses[run.lr][: steps // 5 + 1], 1e-4)
    assert cli("extend", "cut", "sweep.samples=10")[0] == 0
    assert len(runner.load("cut").runs) == 10


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        (".tanh()", ".relu()", "mine.Net"),
        ("nn.Dropout(0.1)", "nn.Dropout(0.5)", "mine.Net"),
        ("width=8", "width=9", "mine.Net"),
        ("(logits, y)", "(logits, y, label_smoothing=0.1)", "mine.objective"),
        ("(logits, y)", "(logits, y).clamp(min=0.55)", "mine.objective"),
        ("size=0.1", "size=0.2", "mine.augmented"),
        ("Points(24)", "Points(25)", "mine.augmented"),
    ],
    ids=["layer", "dropout", "shape", "loss", "only-when-trained", "augmentation", "rows"],
)
def test_changed_code_is_refused_by_name(cli, refused, old, new, named):
    launch(cli, "s", "augmented", "train.steps=20", *OBJECTIVE, "optimizer.lr=0.03,0.1")
    edit(old, new)
    for command in (("resume", "s", "train.steps=30"), ("extend", "s", "seed=1")):
        message = refused(*command)
        assert named in message and "has changed" in message


def test_an_edit_that_changes_no_number_blocks_nothing(cli):
    launch(cli, "s", "augmented", "train.steps=20", *OBJECTIVE, RATES)
    edit("self.body(x).tanh()", "torch.tanh(self.body(x))")
    assert cli("resume", "s", "train.steps=30")[0] == cli("extend", "s", "seed=1")[0] == 0


@pytest.mark.parametrize(
    ("key", "named"),
    [
        (NESTED, "dataset.transform._target_=mine.Jitter"),
        (CALLBACK, "mine.log_head"),
        ("callbacks=[{_target_:mine.log_head,_partial_:true}]", "_target_=mine.log_head"),
    ],
)
def test_nested_code_and_callbacks_need_trust(cli, refused, change_user, key, named):
    launch(cli, "s", "augmented", "train.steps=2", key)
    change_user()
    assert named in refused("resume", "s", "train.steps=4")
    assert cli("resume", "s", "train.steps=4", "--trust")[0] == 0
    plan = Path("s/plan.json")
    plan.write_text(plan.read_text().replace(named.rpartition("=")[2], "mine.other"))
    assert "mine.other" in refused("resume", "s", "train.steps=6")


def test_frozen_tensors_are_stored_once_and_export_adds_them(cli, refused, change_user):
    frozen = "+model.width=8000", "+model.frozen=true"
    launch(cli, "s", "augmented", "train.steps=4", *frozen, "optimizer.lr=1e-4,1e-3")
    assert cli("resume", "s", "train.steps=6")[0] == cli("extend", "s", "optimizer.lr=3e-4")[0] == 0
    (shared,) = Path("s").glob("frozen-*.pt")
    assert set(torch.load(shared)["tensors"]) == {"body.weight", "body.bias"}
    for path in Path("s").glob("*/*.pt"):
        assert b"body.weight" not in path.read_bytes()

    best, x = runner.load("s").best, torch.randn(5, 4)
    expected = best.module()(x)
    assert cli("export", "s", "best.pt")[0] == 0
    assert "exists already" in refused("export", "s", "best.pt")
    shutil.copy(best.folder / "model.pt", "bare.pt")
    shutil.rmtree("s")
    with pytest.raises(runner.UserError, match="runner export"):
        runner.load("bare.pt").module()
    change_user()
    np.savez("rows.npz", x=x.numpy())
    status, out, _ = cli("predict", "best.pt", "rows.npz", "--trust")
    assert status == 0 and len(out.splitlines()) == 6
    assert torch.equal(runner.load("best.pt").module()(x), expected)


def git(*words):
    author = "-c", "user.name=a", "-c", "user.email=a@example.com"
    return subprocess.check_output(["git", *author, *words], text=True).strip()


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_result_says_which_code_it_came_from(monkeypatch):
    def code():
        run = runner.run(*overrides, "train.steps=1")
        return json.loads((run.folder / "result.json").read_text())["code"]

    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(Path.cwd().parent))
    overrides = own_experiment()
    packages = {"numpy": np.__version__, "torch": torch.__version__}
    assert code() == {"commit": None, "dirty": None, "packages": packages}
    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "Start")
    assert code()["dirty"]  # the module is untracked
    git("add", "mine.py")
    git("commit", "-q", "-m", "Add the experiment")
    assert code() == {"commit": git("rev-parse", "HEAD"), "dirty": False, "packages": packages}
    edit("Draws", "It draws")
    assert code()["dirty"]
    assert runner.run("train.epochs=1").code is None
