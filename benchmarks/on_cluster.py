"""One Dask worker against two, and what a run costs the driver."""

import tempfile
import time

from distributed import LocalCluster

import runner
from benchmarks.timing import header, row, secs, times

RUNS = 256
SWEEP = (
    *("task=blobs", "dataset=moons", "model=mlp", "optimizer=adam", "train.epochs=12000"),
    *("train.log_every=20", f"optimizer.lr=logspace(1e-5,0.1,{RUNS})"),
)


def cluster():
    header(f"Dask, {RUNS} MLPs", "Workers", "Time", "Speed-up", "Driver's CPU for each run")
    seconds = {}
    for workers in (1, 2):
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
        with (
            LocalCluster(n_workers=workers, **options) as local,
            tempfile.TemporaryDirectory() as scratch,
        ):
            address = f"cluster.address={local.scheduler_address}"
            runner.sweep(address, "train.batch_size=1,2,3,4", f"hydra.sweep.dir={scratch}/warm")
            began, cpu = time.perf_counter(), time.process_time()
            runner.sweep(address, *SWEEP, f"hydra.sweep.dir={scratch}/timed")
            seconds[workers], cpu = time.perf_counter() - began, time.process_time() - cpu
        row(
            workers,
            secs(seconds[workers]),
            times(seconds[1] / seconds[workers]),
            f"{cpu / RUNS * 1000:.1f} ms",
        )
