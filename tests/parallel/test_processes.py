"""A sweep on every core gives what one process gives, and leaves no process behind."""

import importlib
import os
import signal
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
from support import assert_same_histories, own_experiment, planned, train_all, wait_for
from tqdm import TMonitor

import runner
from runner.data.load import Loader
from runner.parallel import forking, processes, sharing
from runner.setup.cache import Setups
from runner.store.leases import Heartbeat
from runner.sweeps import grouping

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks and sends signals"),
    pytest.mark.usefixtures("blank_pictures"),
]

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
    # Earlier tests leave idle threads behind, which would rule out a fork.
    every_thread, old = threading.enumerate, set(threading.enumerate()[1:])
    monkeypatch.setattr(threading, "enumerate", lambda: [t for t in every_thread() if t not in old])


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(sharing, "_FORK_SECONDS", 0)


def trainers():
    return {int(path.name.rpartition("-")[2]) for path in Path().glob("trained-in-*")}


def histories(runs):
    return {run.folder.name: (run.folder / "history.csv").read_text() for run in runs}


@cache
def in_one_process():
    with patch.object(processes, "share", lambda work, pieces, *rest: list(range(pieces))):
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


def test_workers_give_the_results_of_one_process(eager):
    shared = histories(train_all(*SWEEP))
    assert len(trainers() - {os.getpid()}) == 2
    assert all(map(has_ended, trainers() - {os.getpid()}))
    assert shared == in_one_process()


@pytest.mark.parametrize(
    ("dataset", "fork"), [("augmented", True), ("own_generator", True), ("stream", False)]
)
def test_workers_read_a_users_dataset_as_one_process_does(eager, monkeypatch, dataset, fork):
    sweep = *own_experiment(dataset), "train.steps=25", "seed=0,1", "callbacks=[mine.log_head]"
    left, share = [], processes.share
    monkeypatch.setattr(sharing, "_SPAWN_SECONDS", 0)
    monkeypatch.setattr(sharing, "can_fork", lambda stacks: fork)
    monkeypatch.setattr(processes, "share", lambda *given: left.append(share(*given)) or [])
    shared = train_all(*sweep)[0].folder.parent
    assert left == [[]]
    monkeypatch.setattr(sharing, "cores", lambda: 1)
    assert_same_histories(shared, train_all(*sweep)[0].folder.parent)


def test_a_dead_workers_runs_are_trained_all_the_same(eager):
    Path("fatal").touch()
    shared = histories(train_all(*SWEEP))
    assert not Path("fatal").exists()
    assert shared == in_one_process()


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
def test_a_stopped_sweep_leaves_no_process_and_resumes_exactly(send, number, eager):
    Path("slow").touch()
    with script("fork") as parent:
        workers = wait_for(lambda: len(found := trainers() - {parent.pid}) == 2 and found)
        send(parent.pid, number)
        out, err = parent.communicate(timeout=60)
    assert err == ""
    assert ("interrupted" in out) == (number == signal.SIGINT)
    wait_for(lambda: all(map(has_ended, workers)), seconds=5)
    Path("slow").unlink()
    assert histories(runner.resume("out").runs) == in_one_process()


def test_without_fork_a_script_needs_no_main_guard(eager):
    with script("spawn") as parent:
        assert parent.communicate(timeout=120) == ("started\n", "")
    assert len(trainers() - {parent.pid}) == 2
    assert histories(runner.load("out").runs) == in_one_process()


def test_another_thread_rules_out_a_fork():
    long = "task=blobs", "train.epochs=4000000", "optimizer.lr=logspace(1e-5,1,64)"
    stacks, done = stacks_of(*long), threading.Event()
    assert sharing.can_fork(stacks)
    thread = threading.Thread(target=done.wait, daemon=True)
    thread.start()
    assert not sharing.can_fork(stacks)
    assert sharing.processes_for(stacks) == 2
    for stack in stacks:
        stack.runs[0].tree = stack.runs[0].tree | {"metrics": ["__main__.score"]}
    assert sharing.processes_for(stacks) == 1
    done.set()
    thread.join()


@pytest.mark.parametrize("kind", [TMonitor, Heartbeat])
def test_the_threads_of_a_progress_bar_and_a_lock_do_not(kind, monkeypatch):
    threads = [threading.main_thread(), object.__new__(kind)]
    monkeypatch.setattr(threading, "enumerate", lambda: threads)
    assert sharing.can_fork(stacks_of("optimizer.lr=0.1,0.2"))


@pytest.mark.parametrize(
    ("swept", "forks"),
    [("seed=0,1", True), ("dataset.fold=0,1", True), ("dataset.seed=0,1", False)],
)
def test_no_forked_worker_has_to_call_a_dataset_function(swept, forks):
    runs = planned("dataset=custom", "dataset._target_=mine.rows", "dataset.folds=2", swept)
    assert forking.can_fork([run.config.dataset for run in runs], needs_autograd=False) == forks


POOLS = """
import os
from sklearn.cluster import KMeans  # before torch, so it has an OpenMP of its own
import numpy as np, torch
from runner.parallel import processes

def use_pools(*_):
    KMeans(2, n_init=1).fit(np.arange(2000.0)[:, None])
    torch.set_num_threads(2)
    torch.ones(10**6).exp()

use_pools()
print(processes.share(use_pools, 2, 2, True, print))
"""


def test_a_forked_worker_may_use_the_libraries_whose_pools_its_parent_started():
    command, threads = [sys.executable, "-c", POOLS], os.environ | {"OMP_NUM_THREADS": "2"}
    assert subprocess.check_output(command, env=threads, text=True, timeout=60) == "[]\n"


def test_what_a_new_interpreter_cannot_set_up_trains_in_this_one(monkeypatch):
    monkeypatch.setattr(sharing, "_SPAWN_SECONDS", 0)
    monkeypatch.setattr(sharing, "can_fork", lambda stacks: False)
    monkeypatch.syspath_prepend(Path.cwd())
    mine = importlib.import_module("mine")
    mine.Added = mine.Net  # as a notebook might
    runs = train_all(*(word.replace("mine.Net", "mine.Added") for word in SWEEP))
    assert {run.status for run in runs} == {"finished"}
