"""The whole process of `task=table` with its defaults, against scikit-learn's usual pipeline.

With BASELINE=FOLDER, it is also timed against the version of runner that is checked out there.
"""

import os
import tempfile
from pathlib import Path

from benchmarks.timing import RUNNER, header, process, row, secs, times

ALL_ROWS = ("dataset.val=0", "dataset.test=0")  # as the peer trains on
TABLES = {  # the call that makes each, and its overrides
    "breast cancer": ("bundled('breast_cancer')", ()),
    "digits": ("bundled('digits')", ()),
    "diabetes": ("bundled('diabetes')", ()),
    "300 x 200, two classes": ("generated(300, 200, classes=2)", ()),
    "10,000 x 20, amounts": ("generated(10_000, 20)", ()),
    "10,000 x 20, two classes": ("generated(10_000, 20, classes=2)", ()),
    "10,000 x 50, ten classes": ("generated(10_000, 50, classes=10)", ()),
    "10,000, 130 categories, gaps": ("with_gaps(generated(10_000, 8, [100, 30], classes=2))", ()),
    "10,000, 1,000 categories": ("generated(10_000, 4, [1000], classes=2)", ()),
    "digits, `model=mlp`": ("bundled('digits')", ("model=mlp",)),
    "10,000 x 20, `model=mlp`": ("generated(10_000, 20, bent=1)", ("model=mlp",)),
    "1,000,000 x 20, amounts": ("generated(1_000_000, 20)", ALL_ROWS),
    "1,000,000 x 20, two classes": ("generated(1_000_000, 20, classes=2)", ALL_ROWS),
}

WRITE = """
import sys, pyarrow.csv
from benchmarks.sample_tables import *
pyarrow.csv.write_csv(pyarrow.Table.from_pandas(eval(sys.argv[1])), sys.argv[2])
"""


def table_speed():
    baseline = os.environ.get("BASELINE")
    theirs = ("scikit-learn", "Ratio", *(("Baseline", "Its memory", "Ratio") if baseline else ()))
    header("`task=table`; a ratio is our time over theirs", "Table", "runner", "Memory", *theirs)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "t.csv")
        for name, (call, overrides) in TABLES.items():
            process("-c", WRITE, call, path, repeats=1)  # apart, or its memory would count as ours
            command = *RUNNER, "task=table", f"dataset.path={path}", "dataset.target=y", *overrides
            ours = process(*command)
            model = "mlp" if "model=mlp" in overrides else "auto"
            peer = process("-m", "benchmarks.table_peer", path, model, repeats=1)
            cells = [secs(ours.seconds), f"{ours.megabytes:.0f} MB"]
            cells += [secs(peer.seconds), times(ours.seconds / peer.seconds)]
            if baseline:
                repeats = 3 if overrides == ALL_ROWS else 1
                old = process(*command, repeats=repeats, prefix=("env", f"PYTHONPATH={baseline}"))
                cells += [secs(old.seconds), f"{old.megabytes:.0f} MB"]
                cells.append(times(ours.seconds / old.seconds))
            row(name, *cells)
