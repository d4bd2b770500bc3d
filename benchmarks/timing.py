"""Clocks for whole processes and for calls, and the tables that they fill."""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
RUNNER = ("-m", "runner")


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def process(*arguments, repeats=3, cwd=None, status=0, prefix=()):
    """The median time and peak memory of `python ARGUMENTS`, each in an empty folder by default."""
    costs = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as output:
            began = time.perf_counter()
            child = subprocess.Popen(
                [*prefix, sys.executable, *map(str, arguments)],
                cwd=cwd or scratch,
                env={**os.environ, "PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": ""},
                stdout=output,
                stderr=output,
            )
            _, outcome, usage = os.wait4(child.pid, 0)
            costs.append((time.perf_counter() - began, usage.ru_maxrss / 1024))
            child.returncode = os.waitstatus_to_exitcode(outcome)
            if child.returncode != status:
                output.seek(0)
                raise RuntimeError(f"{arguments} failed:\n{output.read().decode()[-3000:]}")
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def with_all_memory(*arguments):
    """As one `process`, with the peak memory of all its processes. Shared pages count once."""
    done, peaks = threading.Event(), []

    def watch():
        while not done.wait(0.5):
            with suppress(psutil.Error):  # one has just ended
                children = psutil.Process().children(recursive=True)
                peaks.append(sum(child.memory_full_info().pss for child in children) / 2**20)

    threading.Thread(target=watch, daemon=True).start()
    cost = process(*arguments, repeats=1)
    done.set()
    return Cost(cost.seconds, max([cost.megabytes, *peaks]))


def call(function, repeats=3):
    """The median seconds of a call, after one to warm up."""
    seconds = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds[1:])


def header(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def secs(seconds):
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"


def times(ratio):
    return f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x"


def listed(values):
    return ",".join(map(str, values))
