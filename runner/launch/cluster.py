"""Trains stacks on a Dask cluster. Workers get tensors and return tensors, so they need no disk."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from runner.errors import UserError
from runner.launch.workers import Slice, Work, Workers
from runner.training.problem import Problem

try:
    import cloudpickle
    import distributed
except ImportError as error:
    raise UserError(
        'cluster.address needs Dask. Install it: pip install "dask[distributed]"'
    ) from error

_CONNECT_SECONDS = 4
_SLICE_SECONDS = 2.0


class Cluster:
    def __init__(self, client: distributed.Client, origin: Path) -> None:
        self.client, self.origin = client, origin
        self.executor = client.get_executor(pure=False)
        self._sent: dict[int, tuple[Problem, distributed.Future]] = {}

    @property
    def capacity(self) -> int:
        """Twice the threads, so that no worker waits while its last result is being written."""
        return 2 * max(1, self.client.scheduler_info()["total_threads"])

    def submit(self, problem: Problem, work: Work) -> Future[Slice]:
        # Sent as a task, not scattered: the scheduler can then redo it if its worker dies.
        sent = self._sent.pop(id(problem), None)
        if sent is None:
            with warnings.catch_warnings(action="ignore"):  # that a table is large
                sent = (
                    problem,
                    self.client.submit(cloudpickle.loads, self._pack(problem), pure=False),
                )
        self._sent[id(problem)] = sent
        if len(self._sent) > self.capacity:
            del self._sent[next(iter(self._sent))]
        future: Future[Slice] = self.executor.submit(_train, sent[1], self._pack(work))
        return future

    def _pack(self, content: object) -> bytes:
        """With the source of any of the user's modules, which a worker could not import."""
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
            top = name.partition(".")[0]
            if file and top != "runner" and str(file).startswith(str(self.origin / top)):
                cloudpickle.register_pickle_by_value(module)
        return bytes(cloudpickle.dumps(content))


def _train(problem: Problem, packed: bytes) -> Slice:
    work: Work = cloudpickle.loads(packed)
    return work.train(problem, _SLICE_SECONDS, threads=1)  # Dask runs a task on each core


@contextmanager
def connect(address: str, origin: Path) -> Iterator[Workers]:
    with ExitStack() as stack:
        target: Any = address
        if address == "local":
            local = distributed.LocalCluster(
                n_workers=os.cpu_count(),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
            target = stack.enter_context(local)
        try:
            client = distributed.Client(target, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UserError(
                f"No Dask scheduler answers at cluster.address={address}. "
                "Start one with `dask scheduler` and give its tcp://HOST:PORT, or use local."
            ) from error
        stack.enter_context(client)
        if not client.scheduler_info()["workers"]:
            print(f"Waiting for a worker to join {address}.", file=sys.stderr)
        yield Cluster(client, origin)
