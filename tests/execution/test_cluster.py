"""A real Dask scheduler and two workers, each in a folder of its own, all on loopback."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from support import read_csv, shell, spawn, wait_for, write_table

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


@pytest.fixture
def cluster():
    with ExitStack() as stack:

        def start(name, *arguments):
            Path(name).mkdir()
            command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
            process = stack.enter_context(
                subprocess.Popen(command, cwd=name, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        start("scheduler", "scheduler", "--port", "0", "--scheduler-file", "info.json")
        info = Path("scheduler/info.json")
        wait_for(lambda: info.exists() and info.read_text().rstrip().endswith("}"))
        address = json.loads(info.read_text())["address"]
        yield (
            address,
            [
                start(f"worker{i}", "worker", address, "--nthreads", "1", "--no-nanny")
                for i in range(2)
            ],
        )


def test_a_killed_worker_and_a_killed_driver_lose_nothing(cluster):
    address, workers = cluster
    Path("mine.py").write_text(NET)
    Path("helper.py").write_text("WIDTH = 4")
    table = write_table("t.csv", x=np.arange(40), y=np.sqrt(np.arange(40)))
    sweep = (
        "-m",
        *table,
        "model=custom",
        "model._target_=mine.Net",
        "train.epochs=60",
        "optimizer.lr=logspace(1e-3,0.05,24)",
    )
    with spawn(*sweep, f"cluster.address={address}", "hydra.sweep.dir=far") as driver:
        wait_for(lambda: all(Path(f"worker{i}/worked").exists() for i in range(2)))
        workers[0].kill()
        wait_for(lambda: len(list(Path("far").glob("*/result.json"))) >= 12)
        driver.kill()
    assert shell("resume", "far")[0] == shell(*sweep, "hydra.sweep.dir=near")[0] == 0
    assert read_csv("far/summary.csv") == read_csv("near/summary.csv")


def test_local_workers_give_the_same_results():
    sweep = "-m", "task=multivariate", "optimizer.lr=0.01,auto", "train.batch_size=10,20"
    status, _, err = shell(*sweep, "cluster.address=local", "hydra.sweep.dir=far")
    assert (status, err) == (0, "")
    assert shell(*sweep, "hydra.sweep.dir=near")[0] == 0
    assert read_csv("far/summary.csv") == read_csv("near/summary.csv")


def test_an_unreachable_scheduler_is_a_clear_error():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        status, _, err = shell(f"cluster.address=tcp://127.0.0.1:{closed.getsockname()[1]}")
    assert (
        status == 2 and err.startswith("Error: No Dask scheduler") and not Path("outputs").exists()
    )
