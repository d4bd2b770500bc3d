"""A real Dask scheduler and two workers, each in a folder of its own, all on loopback."""

import json
import random
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

import distributed
import numpy as np
import pytest
from dask.sizeof import sizeof
from support import (
    ROOT,
    assert_same_histories,
    own_experiment,
    planned,
    read_csv,
    spawn,
    wait_for,
    write_table,
)

import runner
from runner import usercode
from runner.data.load import Loader
from runner.parallel.cluster import _make_datasets
from runner.setup.cache import Setups

pytestmark = pytest.mark.usefixtures("blank_pictures")

LOOPBACK = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"
NET = """
import os, pathlib, time
from torch import nn
from helper import WIDTH

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(1, WIDTH), nn.Dropout(0.1), nn.Linear(WIDTH, 1))

    def forward(self, x):
        pathlib.Path("worked").touch()
        time.sleep(0.002 * os.path.basename(os.getcwd()).startswith("worker"))
        return super().forward(x)
"""


@contextmanager
def dask_processes():
    """Starts a Dask process in a new folder, where `runner` is whatever `runner_code` holds."""
    with ExitStack() as stack:

        def start(name, *arguments, runner_code=None):
            Path(name).mkdir()
            if runner_code is not None:
                Path(name, "runner").mkdir()
                for file, code in runner_code.items():
                    Path(name, "runner", file).write_text(code)
            command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
            process = stack.enter_context(
                subprocess.Popen(command, cwd=name, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def dask():
    with dask_processes() as start:
        yield start


def start_scheduler(dask, **options):
    dask("scheduler", "scheduler", "--port", "0", "--scheduler-file", "info.json", **options)
    info = Path("scheduler/info.json")
    wait_for(lambda: info.exists() and info.read_text().rstrip().endswith("}"))
    return json.loads(info.read_text())["address"]


def start_worker(dask, name, address, threads=1, **options):
    return dask(name, "worker", address, "--nthreads", str(threads), "--no-nanny", **options)


@pytest.fixture
def cluster(dask):
    address = start_scheduler(dask)
    workers = [start_worker(dask, f"worker{i}", address) for i in range(2)]
    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)
    return address, workers


@pytest.fixture(scope="module")
def threaded(tmp_path_factory):
    """The override for a cluster whose one worker has several threads, as is Dask's default."""
    with dask_processes() as start:
        with chdir(tmp_path_factory.mktemp("cluster")):
            address = start_scheduler(start)
            start_worker(start, "worker", address, threads=4)
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=60)
        yield f"cluster.address={address}"


def saved_files(folder):
    paths = (path for path in folder.rglob("*") if path.suffix in (".pt", ".csv"))
    return {path: path.read_bytes() for path in [*paths, *folder.rglob("result.json")]}


def progress(folder):
    runs = runner.load(folder).runs
    return {run.folder.name: (run.status, run.epochs, run.metrics["train_loss"]) for run in runs}


def test_a_scheduler_without_runner_is_named_and_nothing_is_lost(dask, cli):
    address = start_scheduler(dask, runner_code={"__init__.py": "raise ModuleNotFoundError"})
    folder = Path(shutil.copytree(ROOT / "tests/fixtures/format1-more/interrupted", "s"))
    before = saved_files(folder)
    status, _, err = cli("resume", folder, f"cluster.address={address}")
    assert status == 2 and f"scheduler at {address} lacks runner" in err
    assert saved_files(folder) == before


def test_a_worker_with_other_code_is_refused_whenever_it_joins(dask, cli):
    address = start_scheduler(dask)
    folder = Path(shutil.copytree(ROOT / "tests/fixtures/format1-more/interrupted", "s"))
    before, command = progress(folder), ("resume", folder, f"cluster.address={address}")
    with spawn(*command) as driver:
        assert "Waiting for a worker" in driver.stderr.readline()
        start_worker(dask, "worker", address, runner_code={"__init__.py": "", "errors.py": ""})
        err = driver.stderr.read()
    assert driver.returncode == 1 and "another version" in err and "Traceback" not in err
    status, _, err = cli(*command)
    assert status == 2 and "worker at tcp://127.0.0.1" in err and "another version" in err
    assert progress(folder) == before


def test_a_killed_worker_and_a_killed_driver_lose_nothing(cluster, cli):
    address, workers = cluster
    Path("mine.py").write_text(NET)
    Path("helper.py").write_text("WIDTH = 4")
    table = write_table("t.csv", x=np.arange(40), y=np.sqrt(np.arange(40)))
    sweep = (
        "-m",
        *table,
        "model=custom",
        "model._target_=mine.Net",
        "train.epochs=90",
        "optimizer.lr=logspace(1e-3,0.05,12)",
        "seed=0,1",  # dropout gives each seed a stack of its own
        "sweep.prune=true",
    )
    with spawn(*sweep, f"cluster.address={address}", "hydra.sweep.dir=far") as driver:
        wait_for(lambda: all(Path(f"worker{i}/worked").exists() for i in range(2)))
        workers[0].kill()
        wait_for(lambda: len(list(Path("far").glob("*/result.json"))) >= 12)
        driver.kill()
    assert cli("resume", "far")[0] == cli(*sweep, "hydra.sweep.dir=near")[0] == 0
    assert read_csv("far/summary.csv") == read_csv("near/summary.csv")
    assert [row["status"] for row in read_csv("far/summary.csv")].count("pruned") == 20


SIZES = "train.batch_size=4,5,8,10"
OWN = "task=custom model._target_=mine.Net dataset._target_=mine."
ON_A_CLUSTER = {
    "module": f"task=moons loss=cross_entropy model=custom model._target_=mine.small {SIZES}",
    "built-in": f"task=moons model.dropout=0.2 {SIZES}",
    "nested": f"{OWN}augmented +dataset.transform._target_=mine.Jitter {SIZES}",
    "objective": f"{OWN}loaders loss=objective loss._target_=mine.objective seed=0,1",
    "processes": f"{OWN}loaders +dataset.workers=1 seed=0,1",
    "callback": f"{OWN}stream callbacks=[mine.log_head] seed=0,1",
    "optimizer": f"{OWN}loaders optimizer=custom optimizer._target_=mine.adamax seed=0,1",
}


@pytest.mark.parametrize("name", ON_A_CLUSTER)
def test_a_worker_with_several_threads_gives_the_local_numbers(cli, threaded, name):
    own_experiment()
    steps = "train.steps=60", "train.eval_every=15"
    sweep = "-m", *ON_A_CLUSTER[name].split(), *steps, "optimizer.lr=0.01,0.03"
    assert cli(*sweep, "hydra.sweep.dir=near")[0] == 0
    status, out, err = cli(*sweep, threaded, "hydra.sweep.dir=far")
    assert status == 0, out + err
    assert_same_histories("far", "near", 1e-5)


def test_a_worker_that_cannot_reach_the_files_says_so(cli, threaded):
    np.save("rows.npy", 16)
    sweep = "-m", *own_experiment("from_file"), "train.steps=4", "seed=0,1", threaded
    status, _, err = cli(*sweep, "+dataset.file=rows.npy", "hydra.sweep.dir=s")
    assert status == 1 and "A Dask worker cannot call mine.from_file" in err and "rows.npy" in err
    assert not list(Path("s").glob("*/result.json"))
    assert cli("resume", "s", "cluster.address=null")[0] == 0
    assert cli(*sweep, f"+dataset.file={Path('rows.npy').absolute()}")[0] == 0


def test_a_worker_under_a_nanny_says_that_it_cannot_start_a_loaders_processes(monkeypatch):
    (run,) = planned(*own_experiment("loaders"), "+dataset.workers=1")
    usercode.search_in(Path.cwd())
    problem = Setups(Loader(Path.cwd())).get(run.config).problem
    monkeypatch.setattr("multiprocessing.process.BaseProcess.daemon", True)
    with pytest.raises(ConnectionError, match="--no-nanny"):
        _make_datasets(problem)


def test_dasks_messages_take_no_number_from_the_users_generator(threaded):
    with distributed.Client(threaded.partition("=")[2], set_as_default=False) as client:
        before = random.getstate()
        client.run(len, list(range(100)))
        sizeof(list(range(100)))
        assert random.getstate() == before


def test_a_package_that_a_worker_lacks_is_named(cli, threaded, monkeypatch):
    Path("site").mkdir()
    Path("site/library.py").write_text("import torch\nclass Net(torch.nn.Linear): pass")
    monkeypatch.syspath_prepend(Path("site").absolute())
    status, _, err = cli("model=custom", "model._target_=library.Net", threaded)
    assert status == 1 and "A Dask worker lacks library" in err
    assert not list(Path().rglob("result.json"))


def test_an_unreachable_scheduler_is_a_clear_error(refused, monkeypatch):
    monkeypatch.setattr("runner.parallel.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert "No Dask scheduler" in refused(f"cluster.address={address}")
