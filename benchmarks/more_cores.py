"""Whole sweeps on all the cores, against the same on fewer."""

import os

from benchmarks.timing import RUNNER, header, process, row, secs, times

MOONS = "task=moons train.patience=null"
NORMED = "model=custom model._target_=benchmarks.modules.mlp loss=cross_entropy optimizer=adamw"
DIGITS = "task=table dataset=custom dataset._target_=benchmarks.modules.digits +dataset.form=rows"

# With the number of rates that takes about 20 s on one core.
SWEEPS = [
    ("Short runs of `logistic`", "task=logistic", 6000),
    ("`blobs`", "task=blobs", 1200),
    ("Batches of 2 rows", f"{MOONS} train.batch_size=2 train.epochs=150", 256),
    ("MLP 2-128-128-1", f"{MOONS} model.hidden=[128,128] train.epochs=500", 64),
    (
        "A user's module with batch norm and dropout",
        f"{DIGITS} {NORMED} train.batch_size=32 train.patience=null train.epochs=100",
        96,
    ),
]


def cores():
    """Two cores against one. A larger machine is set against two, on sweeps of a minute there."""
    allowed = sorted(os.sched_getaffinity(0))
    few, scale = (allowed[:2], 6) if len(allowed) > 2 else (allowed[:1], 1)
    header("Cores", "Work", "Runs", f"On {len(few)}", f"On {len(allowed)}", "Ratio")
    for title, overrides, runs in SWEEPS:
        sweep = *RUNNER, "-m", *overrides.split(), f"optimizer.lr=logspace(1e-5,0.1,{runs * scale})"
        slow, fast = (
            process(*sweep, repeats=1, prefix=("taskset", "-c", ",".join(map(str, each)))).seconds
            for each in (few, allowed)
        )
        row(title, f"{runs * scale:,}", secs(slow), secs(fast), times(slow / fast))
