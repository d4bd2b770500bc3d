"""A sweep on every core gives what one process gives, and leaves no process behind."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import planned, train_all, wait_for

import runner
from runner.data.load import Loader
from runner.parallel import processes, sharing
from runner.runs.setup import Setups
from runner.sweeps import grouping

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks and sends signals")

NET = """
import contextlib, os, signal, time
from pathlib import Path
from torch import nn

class Net(nn.Linear):
    def __init__(self):
        super().__init__(2, 1)

    def forward(self, x):
        if len(x) == 10:
            Path(f"trained-in-{os.getpid()}").touch()
            if os.getpid() != int(os.environ["PARENT"]):
                time.sleep(0.01 if Path("slow").exists() else 0)
                with contextlib.suppress(FileNotFoundError):
                    Path("fatal").unlink()
                    os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(x)
"""
SWEEP = (
    *("task=multivariate", "dataset.rows=50", "train.epochs=60", "model=custom"),
    *("model._target_=mine.Net", "optimizer.lr=logspace(1e-3,0.1,4)", "train.shuffle=true,false"),
)
SCRIPT = f"""
import os, sys, runner
from runner.parallel import sharing

os.environ["PARENT"] = str(os.getpid())
sharing.cores = lambda: 2
sharing._FORK_SECONDS = sharing._SPAWN_SECONDS = 0
sharing.can_fork = lambda stacks: sys.argv[1] == "fork"
print("started", flush=True)
try:
    runner.sweep(*{SWEEP}, "hydra.sweep.dir=out")
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.fixture(autouse=True)
def two_cores(empty_directory, monkeypatch):
    Path("mine.py").write_text(NET)
    Path("script.py").write_text(SCRIPT)
    monkeypatch.setenv("PARENT", str(os.getpid()))
    monkeypatch.setattr(sharing, "cores", lambda: 2)


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(sharing, "_FORK_SECONDS", 0)


def trainers():
    return {int(path.name.rpartition("-")[2]) for path in Path().glob("trained-in-*")}


def histories(runs):
    return {run.folder.name: (run.folder / "history.csv").read_text() for run in runs}


def in_one_process(monkeypatch):
    monkeypatch.setattr(processes, "share", lambda work, pieces, *rest: list(range(pieces)))
    return histories(train_all(*SWEEP))


def script(method):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "script.py", method], start_new_session=True, **pipes)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def stacks_of(*overrides):
    return grouping.partition(planned(*overrides), Setups(Loader(Path.cwd())))


def test_processes_start_only_where_they_repay_it():
    small = stacks_of("task=logistic", "optimizer.lr=0.1,0.2,0.3")
    assert (len(small), sharing.processes_for(small)) == (1, 1)
    long = stacks_of("task=blobs", "train.epochs=400000", "optimizer.lr=logspace(1e-5,1,64)")
    assert ([len(stack) for stack in long], sharing.processes_for(long)) == ([32, 32], 2)


def test_stacks_are_cut_so_that_no_core_idles():
    three_alike = "task=multivariate", "model=mlp", "model.activation=relu,tanh,gelu"
    stacks = stacks_of(*three_alike, "model.hidden=[256,256]", "seed=range(8)")
    assert len(stacks) % 2 == 0
    assert sorted(run.name for stack in stacks for run in stack.runs) == sorted(
        run.name for run in planned(*three_alike, "seed=range(8)")
    )


def test_workers_give_the_results_of_one_process(eager, monkeypatch):
    shared = histories(train_all(*SWEEP))
    assert len(trainers() - {os.getpid()}) == 2
    assert all(map(has_ended, trainers() - {os.getpid()}))
    assert shared == in_one_process(monkeypatch)


def test_a_dead_workers_runs_are_trained_all_the_same(eager, monkeypatch):
    Path("fatal").touch()
    shared = histories(train_all(*SWEEP))
    assert not Path("fatal").exists()
    assert shared == in_one_process(monkeypatch)


def test_a_piece_that_raises_is_left_to_the_parent():
    def work(number, on_progress):
        on_progress(1.0)
        if number == 3:
            raise OSError("disk full")

    progress = []
    assert processes.share(work, 6, 2, True, progress.append) == [3]
    assert sum(progress) == 5


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.kill, signal.SIGKILL)],
    ids=["ctrl-c", "interrupt-of-the-parent-alone", "kill"],
)
def test_a_stopped_sweep_leaves_no_process_and_resumes_exactly(send, number, eager, monkeypatch):
    Path("slow").touch()
    with script("fork") as parent:
        workers = wait_for(lambda: len(found := trainers() - {parent.pid}) == 2 and found)
        send(parent.pid, number)
        out, err = parent.communicate(timeout=60)
    assert err == ""
    assert ("interrupted" in out) == (number == signal.SIGINT)
    wait_for(lambda: all(map(has_ended, workers)), seconds=5)
    Path("slow").unlink()
    assert histories(runner.resume("out").runs) == in_one_process(monkeypatch)


def test_without_fork_a_script_needs_no_main_guard(eager, monkeypatch):
    with script("spawn") as parent:
        assert parent.communicate(timeout=120) == ("started\n", "")
    assert len(trainers() - {parent.pid}) == 2
    assert histories(runner.load("out").runs) == in_one_process(monkeypatch)
