"""When workers may be forked, and how a forked one stays clear of its parent's threads.

A fork copies only the thread that calls it. In the child, a lock that another thread held stays
locked, and a thread pool waits forever for threads that are not there.
"""

import os
import sys
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from runner.config.schema import DatasetConfig

_SLEEPING_THREADS = ("TMonitor", "Heartbeat")  # the classes of tqdm's, and of a folder's lock


def can_fork(datasets: Sequence[DatasetConfig], needs_autograd: bool) -> bool:
    """Only where that is known to be safe. `datasets` are those that the workers will train on."""
    if sys.platform != "linux":  # macOS's libraries do not survive a fork
        return False
    if needs_autograd and _has_gpu():  # nor does autograd, once it has seen a GPU
        return False
    if sum(type(thread).__name__ not in _SLEEPING_THREADS for thread in threading.enumerate()) > 1:
        return False
    # Workers inherit one dataset. For more they call the user's function, which may use any pool.
    distinct = {repr((each.name, each.target, each.options, each.seed)) for each in datasets}
    return len(distinct) == 1 or not any(each.part.runs_code for each in datasets)


def has_files_open() -> bool:
    """For reading. Forked workers would share each one's position, and read each other's rows."""
    links = Path("/proc/self/fd").glob("*")
    return any(
        int(link.name) > 2
        and link.is_file()
        and link.stat().st_size
        and os.lstat(link).st_mode & 0o400
        for link in links
        if link.exists()
    )


def keep_to_one_thread() -> None:
    """For a forked worker, where OpenMP would hang on more, whoever asks for them."""
    threadpool_limits(1, user_api="openmp")  # scikit-learn and others bring their own OpenMP
    torch.set_num_threads(1)
    torch.set_num_threads = lambda nthreads: None


@cache
def _has_gpu() -> bool:
    return torch.cuda.device_count() > 0 or torch.xpu.device_count() > 0
