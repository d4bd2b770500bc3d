"""One Dask worker against two, and what a run costs the driver."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from distributed import Client

import runner
from benchmarks.timing import header, row, secs, times

RUNS = 256
SWEEP = (
    *("task=blobs", "dataset=moons", "model=mlp", "optimizer=adam", "train.epochs=26000"),
    *("train.log_every=20", f"optimizer.lr=logspace(1e-5,0.1,{RUNS})"),
)
LOOPBACK = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"


def cluster():
    header(f"Dask, {RUNS} MLPs", "Workers", "Time", "Speed-up", "Driver's CPU for each run")
    seconds = {}
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        info = Path(scratch, "scheduler.json")

        def start(*arguments):
            options = "--scheduler-file", info, *LOOPBACK
            command = [sys.executable, "-m", "dask", *arguments, *options]
            child = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(child.kill)

        start("scheduler", "--port", "0")
        for workers in (1, 2):
            start("worker", "--nthreads", "1", "--no-nanny")
            with Client(scheduler_file=str(info)) as client:
                client.wait_for_workers(workers)
                client.run(exec, "import runner.parallel.cluster")
            address = f"cluster.address={json.loads(info.read_text())['address']}"
            runner.sweep(address, "seed=1,2", f"hydra.sweep.dir={scratch}/warm{workers}")
            began, cpu = time.perf_counter(), time.process_time()
            runner.sweep(address, *SWEEP, f"hydra.sweep.dir={scratch}/timed{workers}")
            seconds[workers], cpu = time.perf_counter() - began, time.process_time() - cpu
            speed_up = times(seconds[1] / seconds[workers])
            row(workers, secs(seconds[workers]), speed_up, f"{cpu / RUNS * 1000:.1f} ms")
