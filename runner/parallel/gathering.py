"""Lends the cores to work that returns its results and needs this process's memory."""

import pickle
import sys
from collections.abc import Callable
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import Any

import torch

from runner.display.cores import ONE_CORE, Cores
from runner.parallel import processes, sharing


def forked_cores() -> Cores:
    """Only on Linux, as a new interpreter would take longer to start than the work does."""
    return Cores(sharing.cores(), _gather) if sys.platform == "linux" else ONE_CORE


def _gather(make: Callable[[int], Any], pieces: int) -> list[Any]:
    with ExitStack() as stack:
        files = [stack.enter_context(TemporaryFile()) for _ in range(pieces)]

        def work(piece: int, _: object) -> None:
            torch.set_num_threads(1)  # the parent's threads are not in this process
            pickle.dump(make(piece), files[piece])
            files[piece].seek(0)

        left = processes.share(work, pieces, pieces, fork=True, on_progress=lambda _: None)
        return [make(n) if n in left else pickle.load(file) for n, file in enumerate(files)]
