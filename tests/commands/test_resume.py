import errno
import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
from support import curve, spawn, state_dict, train_all, wait_for, write_table

import runner
from runner import limits
from runner.store import checkpoints, folders
from runner.store.checkpoints import Checkpoint

pytestmark = pytest.mark.usefixtures("blank_pictures")

NET = """
from torch import nn
def net():
    return nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
"""
DRAWN = ".png", ".html"
RECIPES = [
    "task=multivariate optimizer=momentum scheduler=step scheduler.step_size=3 seed=1,2",
    "task=blobs dataset=moons model=mlp optimizer=adam optimizer.lr=0.3,0.01 "
    "train.patience=8 train.batch_size=50",
    "task=multivariate dataset.rows=100 model=custom model._target_=mine.net",
    "task=multivariate dataset.rows=100 optimizer=custom optimizer._target_=torch.optim.Adamax",
]


def assert_equal_runs(folder, expected_runs, exactly=True):
    for expected in expected_runs:
        run = runner.load(Path(folder, expected.folder.name))
        assert (run.status, run.epochs, run.best_epoch) == (
            expected.status,
            expected.epochs,
            expected.best_epoch,
        )
        assert list(run.history) == list(expected.history)
        for name, values in expected.history.items():
            assert run.history[name] == pytest.approx(
                values, rel=0 if exactly else 1e-5, abs=0 if exactly else 1e-6
            )
        torch.testing.assert_close(
            state_dict(run), state_dict(expected), rtol=0, atol=0 if exactly else 1e-6
        )
        assert curve(run.folder, "loss/train")[0] == expected.history["epoch"].tolist()


def contents(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns)
        for path in Path(folder).rglob("*")
        if path.is_file()
    }


@pytest.fixture(autouse=True)
def module(empty_directory):
    Path("mine.py").write_text(NET)


@pytest.mark.parametrize("recipe", RECIPES)
def test_an_interrupted_sweep_resumes_to_the_same_bits(cli, monkeypatch, interrupted_from, recipe):
    overrides = *recipe.split(), "train.epochs=20"
    expected = train_all(*overrides)
    with interrupted_from(66):
        status, _, err = cli("-m", *overrides, "hydra.sweep.dir=s")
    assert status == 130 and "python -m runner resume s" in err
    assert "interrupted" in {run.status for run in runner.load("s").runs}
    Path("conf/loss").mkdir(parents=True)
    Path("conf/loss/half_mse.yaml").write_text("name: l1")  # too late to matter
    monkeypatch.chdir("conf")
    assert cli("resume", "../s")[0] == 0
    assert_equal_runs("../s", expected)
    assert not Path("../s/checkpoints").exists()


@pytest.mark.parametrize("recipe", RECIPES)
def test_an_extended_run_equals_an_unbroken_one(cli, short_slices, recipe):
    overrides = *recipe.split(), "train.log_every=2"
    folder = train_all(*overrides, "train.epochs=7")[0].folder.parent
    assert cli("resume", folder, "train.epochs=20")[0] == 0
    assert_equal_runs(folder, train_all(*overrides, "train.epochs=20"), exactly=False)


def test_extending_keeps_the_chosen_rate_and_the_interval(cli):
    run = runner.run("task=plane", "optimizer.lr=auto", "train.epochs=50")
    assert cli("resume", run.folder, "train.epochs=2500")[0] == 0
    longer = runner.load(run.folder)
    assert (longer.lr, len(longer.history["epoch"])) == (run.lr, 2501)


def test_a_complete_folder_is_left_alone_and_other_changes_are_refused(cli, refused):
    runner.run("scheduler=cosine", "hydra.run.dir=r")
    before = contents("r")
    assert cli("resume", "r")[0] == cli("resume", "r", "train.epochs=100")[0] == 0
    assert "optimizer.lr cannot change" in refused("resume", "r", "optimizer.lr=1")
    assert "cosine" in refused("resume", "r", "train.epochs=200")
    assert "cosine" in refused("resume", "r", "train.epochs=5")
    assert "already holds results" in refused("hydra.run.dir=r")
    assert contents("r") == before


def test_a_folder_in_use_is_refused(refused):
    folder = train_all()[0].folder.parent
    with folders.locked(folder):
        assert "in use" in refused("resume", folder, "train.epochs=200")


def test_finished_runs_stay_untouched(cli):
    done, lost = train_all("optimizer.lr=0.001,0.01")
    before = contents(done.folder)
    shutil.rmtree(lost.folder)
    assert cli("resume", done.folder.parent)[0] == 0
    assert contents(done.folder) == before and runner.load(lost.folder).metrics == lost.metrics


def test_changed_data_is_refused(refused):
    (run,) = train_all(
        *write_table("t.csv", x=range(9), y=[0.5, *range(8)]), "train.epochs=2", "optimizer.lr=0.01"
    )
    write_table("t.csv", x=range(9), y=[0.6, *range(8)])
    assert "t.csv has changed" in refused("resume", run.folder, "train.epochs=9")


def test_a_full_disk_leaves_the_last_checkpoint_usable(cli, monkeypatch, short_slices):
    overrides, writes = ("task=multivariate", "seed=1,2", "train.epochs=4"), []
    monkeypatch.setattr("runner.runs.stack.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("runner.runs.stack._CHECKPOINT_SHARE", 1e9)

    def open_until_full(path, mode="r", *rest, real=Path.open, **more):
        file = real(path, mode, *rest, **more)
        if mode == "xb" and path.is_relative_to(Path.cwd()):
            writes.append(path)
            if len(writes) >= 5:
                with file:
                    file.write(b"the start")
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return file

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_until_full)
        status, _, err = cli("-m", *overrides, "hydra.sweep.dir=s")
    assert status == 1 and "No space left" in err and "resume s" in err
    assert len(list(Path("s/checkpoints").iterdir())) == 1
    assert cli("resume", "s")[0] == 0
    assert_equal_runs("s", train_all(*overrides))


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
def test_kills_and_signals_lose_nothing(cli):
    overrides = (
        "-m",
        "task=multivariate",
        "optimizer.lr=logspace(1e-4,3,30)",
        "train.epochs=20",
        "train.batch_size=2,10,50",
        "seed=1,2",
    )
    assert cli(*overrides, "hydra.sweep.dir=whole")[0] == 0
    rng, command = random.Random(0), (*overrides, "hydra.sweep.dir=s")
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT):
        goal = len(list(Path("s").glob("*/result.json"))) + rng.randint(1, 20)
        with spawn(
            *command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        ) as process:
            wait_for(lambda goal=goal: len(list(Path("s").glob("*/result.json"))) >= goal)
            time.sleep(rng.uniform(0, 0.005))
            process.send_signal(number)
            err = process.communicate()[1]
        if number != signal.SIGKILL:
            assert process.returncode == 130 and "resume s" in err
        command = "resume", "s"
    assert cli(*command)[0] == 0
    assert Path("s/summary.csv").read_text() == Path("whole/summary.csv").read_text()


# Just past the stable rate, so that the loss falls for some epochs before it grows.
UNSTABLE = "task=multivariate", "train.batch_size=null", "dataset.rows=50", "train.epochs=3"


def rate_that_diverges_late():
    return 1.02 * train_all(*UNSTABLE)[0].max_stable_lr


@pytest.mark.parametrize("interrupted", [False, True])
def test_an_extension_that_diverges_keeps_the_good_model(cli, interrupted_from, interrupted):
    good = runner.run(*UNSTABLE, f"optimizer.lr={rate_that_diverges_late()}", "hydra.run.dir=r")
    predictions, weights = good.predict([[1, 2]])[0], Path("r/model.pt").read_bytes()
    if interrupted:
        with interrupted_from(33):
            assert cli("resume", "r", "train.epochs=2000")[0] == 130
    status, out, _ = cli("resume", "r", "train.epochs=2000")
    assert status == 1 and "still the model of epoch 3" in out
    kept = runner.load("r")
    assert (kept.status, kept.metrics) == ("finished", good.metrics)
    assert Path("r/model.pt").read_bytes() == weights and kept.predict([[1, 2]])[0] == predictions
    assert curve("r", "loss/train")[0] == [0, 1, 2, 3]
    assert "complete" in cli("resume", "r")[1]
    assert runner.resume("r", "train.epochs=4").notes == good.notes


def test_extending_redraws_every_page_and_picture_that_was_there(cli, real_pictures):
    runs = train_all("optimizer.lr=0.001,0.01", "train.epochs=2")
    folder = runs[0].folder.parent
    assert cli("report", runs[0].folder)[0] == cli("report", folder)[0] == 0
    drawn = {path: path.read_bytes() for path in folder.rglob("*") if path.suffix in DRAWN}
    assert cli("resume", folder, "train.epochs=30")[0] == 0
    assert len(drawn) >= 7
    assert [path for path, before in drawn.items() if path.read_bytes() == before] == []


def test_an_error_keeps_an_interrupted_runs_progress(cli, monkeypatch, interrupted_from):
    def fail(*_):
        raise RuntimeError("out of luck")

    with interrupted_from(33):
        assert cli("-m", "seed=1,2", "hydra.sweep.dir=s")[0] == 130
    before = [contents(Path("s", run.folder.name)) for run in runner.load("s").runs]
    with monkeypatch.context() as patch:
        patch.setattr("runner.runs.slices.Slices.train", fail)
        status, _, err = cli("resume", "s")
    assert status == 1 and "out of luck" in err
    assert all(kept.items() <= contents("s").items() for kept in before)
    saved = [Checkpoint.read(path) for path in checkpoints.find(Path("s"))]
    assert [state["step"] for each in saved for state in each.states] == [33, 33]
    assert cli("resume", "s")[0] == 0 and not list(Path("s").rglob("error.txt"))


def test_a_refused_extension_keeps_the_finished_run(refused):
    (run,) = train_all(*RECIPES[2].split(), "train.epochs=2")
    Path("mine.py").write_text(NET.replace("8", "16"))
    del sys.modules["mine"]
    assert "mine.net has changed" in refused("resume", run.folder, "train.epochs=4")
    assert runner.load(run.folder).metrics == run.metrics
    Path("mine.py").write_text(NET)
    del sys.modules["mine"]
    assert runner.resume(run.folder, "train.epochs=4").epochs == 4


def test_the_hint_for_more_epochs_counts_a_run_that_has_gone_further(cli):
    sweep = runner.sweep("train.epochs=5", "seed=1,2")
    runner.resume(sweep.folder / "1_seed-2", "train.epochs=9")
    assert cli("resume", sweep.folder)[0] == 0
    assert "with N above 9." in cli("resume", sweep.folder)[1]


def test_a_sweep_over_epochs_cannot_be_extended(refused):
    folder = train_all("train.epochs=2,3")[0].folder.parent
    assert "compares" in refused("resume", folder, "train.epochs=9")


@pytest.mark.parametrize(
    ("edit", "expected", "words"),
    [(("8", "16"), 2, "mine.Net has changed"), (("1000", "10"), 1, "too many rows")],
)
def test_a_failed_extension_of_a_stack_keeps_its_finished_runs(cli, edit, expected, words):
    source = """
from torch import nn
class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(2, 8), nn.Linear(8, 1))
    def forward(self, x):
        assert len(x) < 1000, "too many rows"
        return super().forward(x)
"""
    Path("mine.py").write_text(source)
    model = "model=custom", "model._target_=mine.Net"
    runs = train_all(
        "task=multivariate", "dataset.rows=30", *model, "dataset.test_rows=0", "seed=1,2"
    )
    before = [contents(run.folder) for run in runs]
    Path("mine.py").write_text(source.replace(*edit))
    del sys.modules["mine"]
    status, _, err = cli("resume", runs[0].folder.parent, "train.epochs=30")
    assert status == expected and words in err
    for run, kept in zip(runs, before, strict=True):
        assert kept.items() <= contents(run.folder).items()


def test_a_dict_with_numbers_for_keys_reaches_the_users_code_after_a_resume():
    Path("mine.py").write_text("def loss(z, y, by): return by[0][2] * (z - y).pow(2).mean()")
    loss = "loss=custom", "loss._target_=mine.loss", "+loss.by=[{2:0.5}]"
    (run,) = train_all(*loss, "train.epochs=2")
    assert "2: 0.5" in (run.folder / ".hydra/config.yaml").read_text()
    assert runner.resume(run.folder, "train.epochs=4").epochs == 4


def test_more_epochs_than_a_history_holds_get_a_hint_that_resume_takes(cli, refused, monkeypatch):
    runner.run("train.epochs=10", "train.log_every=2", "hydra.run.dir=r")
    assert "below" in refused("resume", "r", "train.epochs=5")
    monkeypatch.setattr(limits, "HISTORY_ROWS", limits.Limit(20, "history rows"))
    assert "use at most train.epochs=40," in refused("resume", "r", "train.epochs=1000")
    assert cli("resume", "r", "train.epochs=40")[0] == 0 and runner.load("r").epochs == 40


@pytest.mark.parametrize(
    ("launch", "hint"),
    [
        ("train.epochs=5", "add train.epochs=N, with N above 5."),
        ("train.epochs=5 scheduler=cosine", "start again"),
        ("-m train.epochs=5,6", "start again"),
        ("optimizer.lr=0 train.patience=2", "more epochs would change nothing"),
    ],
)
def test_a_complete_folder_suggests_more_epochs_only_where_they_work(cli, launch, hint):
    assert cli(*launch.split(), "hydra.run.dir=r", "hydra.sweep.dir=r")[0] == 0
    assert hint in cli("resume", "r")[1]
