"""Each feature, small and large, and the cost of checkpoints."""

import shutil
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.csv

import runner
from benchmarks.timing import RUNNER, call, header, process, row, secs


def write_csv(path, rows):
    """Twenty correlated features on different scales, in full precision."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, rows)) + rng.normal(size=rows)
    y = rng.normal(size=20) @ x + rng.logistic(size=rows)
    columns = {f"x{i}": values * 10.0 ** (i % 5) for i, values in enumerate(x)}
    pyarrow.csv.write_csv(pa.table(columns | {"y": (y > 0).astype(int)}), path)
    return "task=table", f"dataset.path={path}", "dataset.target=y"


def features():
    header("Features", "Command", "Small", "Time", "Large", "Time")
    with tempfile.TemporaryDirectory() as scratch:

        def timed(*arguments, repeats=1):
            return secs(process(*RUNNER, *arguments, cwd=scratch, repeats=repeats).seconds)

        small, large = (write_csv(Path(scratch, f"{n}.csv"), n) for n in (100, 1_000_000))
        row(
            "`task=table`, two classes",
            "100 rows",
            timed(*small, "hydra.run.dir=s"),
            "1,000,000 rows",
            timed(*large, "hydra.run.dir=l"),
        )
        row(
            "`predict`",
            "100 rows",
            timed("predict", "l", "100.csv"),
            "1,000,000 rows",
            timed("predict", "l", "1000000.csv"),
        )
        timed("task=logistic", "hydra.run.dir=run")
        timed("-m", "task=logistic", "optimizer.lr=logspace(1e-4,1,1000)", "hydra.sweep.dir=sweep")
        row("`list`", "a run", timed("list", "run"), "1,000 runs", timed("list", "."))
        row("`report`", "a run", timed("report", "run"), "1,000 runs", timed("report", "sweep"))
        row(
            "`resume`, complete",
            "a run",
            timed("resume", "run"),
            "1,000 runs",
            timed("resume", "sweep"),
        )
        longer = "train.epochs=2000"
        row(
            f"`resume {longer}`",
            "a run",
            timed("resume", "run", longer),
            "1,000 runs",
            timed("resume", "sweep", longer),
        )
        timed("-m", "task=logistic", "optimizer.lr=0.1,0.2", "hydra.sweep.dir=pair")
        added = "optimizer.lr=2,3"
        row(
            "`extend` by two rates",
            "2 runs",
            timed("extend", "pair", added),
            "1,000 runs",
            timed("extend", "sweep", added),
        )
        search = "-m", "task=moons", "optimizer.lr=tag(log,interval(1e-4,1))", "sweep.prune=true"
        row(
            "`sweep.samples` with `sweep.prune`, on `moons`",
            "9 settings",
            timed(*search, "sweep.samples=9"),
            "729 settings",
            timed(*search, "sweep.samples=729"),
        )
        animate = "plot.animate=true"
        row(
            f"`{animate}`",
            "`linear`",
            timed("task=linear", animate),
            "`plane`",
            timed("task=plane", animate),
        )

        def in_python(function, *overrides):
            def once():
                function(*overrides, f"hydra.run.dir={scratch}/py", f"hydra.sweep.dir={scratch}/py")
                shutil.rmtree(f"{scratch}/py")

            return secs(call(once))

        row(
            "From Python, warm",
            "`task=logistic`",
            in_python(runner.run, "task=logistic"),
            "64 rates",
            in_python(runner.sweep, "task=logistic", "optimizer.lr=logspace(1e-4,1,64)"),
        )


def checkpoints():
    """Timed inside the process: a difference between two processes would drown in noise."""
    from runner.store.checkpoints import Checkpoint  # its torch would swell the others' memory

    header("Checkpoints", "Work", "Time", "Checkpoints", "Their share")
    cases = {
        "blobs, 512 rates, 400,000 epochs": "task=blobs train.epochs=400000 "
        "optimizer.lr=logspace(1e-5,1,512)",
        "MLP 2-1024-1024-1, Adam": "task=blobs model=mlp model.hidden=[1024,1024] "
        "optimizer=adam train.epochs=600 seed=1",
    }
    for title, overrides in cases.items():
        spent = []

        def timed(checkpoint, folder, spent=spent, real=Checkpoint.write):
            began = time.perf_counter()
            real(checkpoint, folder)
            spent.append(time.perf_counter() - began)

        with (
            tempfile.TemporaryDirectory() as scratch,
            mock.patch.object(Checkpoint, "write", timed),
            mock.patch("runner.parallel.sharing.cores", lambda: 1),
        ):
            began = time.perf_counter()
            runner.sweep(*overrides.split(), f"hydra.sweep.dir={scratch}")
            seconds = time.perf_counter() - began
        row(title, secs(seconds), len(spent), f"{sum(spent) / seconds:.1%}")
