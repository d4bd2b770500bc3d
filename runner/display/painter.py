"""Turns charts into picture files, if it can in a second process.

Importing matplotlib takes longer than a small run trains. A command therefore starts this module
as a process, which loads it on another core while torch is being imported. That process ends when
its input closes, so it cannot outlive the command.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from runner.limits import cores

if TYPE_CHECKING:
    from runner.display.charts.marks import Chart

Orders = list[tuple[list["Chart"], bool]]  # for each picture its charts, and whether it is a GIF
Pictures = list[bytes | str]  # for each its file, or why it could not be drawn

_waiting: list["subprocess.Popen[bytes]"] = []  # the second process, until it gets its orders


@contextmanager
def head_start() -> Iterator[None]:
    """Have the second process ready, where that saves time."""
    if "torch" in sys.modules or cores() < 2:
        yield
        return
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment,
        bufsize=0,
    ) as process:
        _waiting.append(process)
        try:
            yield
        finally:
            _waiting.clear()
            process.kill()


def order(orders: Orders) -> Callable[[], Pictures]:
    """Returns a function that gives the pictures. Until it is called, other work can go on."""
    if not _waiting:
        return lambda: paint(orders)
    process = _waiting.pop()
    assert process.stdin
    with suppress(OSError), open(process.stdin.fileno(), "wb", closefd=False) as pipe:
        pickle.dump(orders, pipe)

    def collect() -> Pictures:
        assert process.stdout
        try:
            return list(pickle.loads(process.stdout.read()))
        except (EOFError, pickle.UnpicklingError):  # it was killed
            return paint(orders)

    return collect


def paint(orders: Orders) -> Pictures:
    from runner.display import png

    pictures: Pictures = []
    for charts, animated in orders:
        try:
            pictures.append(png.animate(charts) if animated else png.draw(charts))
        except Exception as error:
            pictures.append(f"{type(error).__name__}: {error}")
    return pictures


def _serve() -> None:
    gc.set_threshold(200_000)  # as in cli.py: imports make many objects that never die
    paint([])  # imports matplotlib
    pickle.dump(paint(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # the command is waiting for the output to close, and there is nothing to tidy


if __name__ == "__main__":
    _serve()
