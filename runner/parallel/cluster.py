"""Trains stacks on a Dask cluster. Workers get tensors and return tensors, so they need no disk."""

import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import torch

from runner.config.schema import code_in
from runner.errors import UserError
from runner.parallel import same_code
from runner.runs import hydra_job
from runner.runs.slices import Slice, Slices
from runner.runs.stack import Stack
from runner.runs.trainer import Trainer
from runner.store.plan import PlannedRun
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
        self.guard = same_code.guard()
        self._sent: dict[int, tuple[Problem, distributed.Future]] = {}
        self._placed: dict[Future[Slice], str | None] = {}  # the worker of each slice in training

    @property
    def capacity(self) -> int:
        """Twice the threads, so that no worker waits while its last result is being written."""
        return 2 * max(1, sum(self.client.nthreads().values()))

    def train(self, trainer: Trainer, stacks: Iterable[list[PlannedRun]]) -> None:
        """The workers train slices of many stacks at once. This process writes the files."""
        training: dict[Future[Slice], Stack] = {}

        def send(stack: Stack) -> None:
            with hydra_job.as_job(stack.runs[0]), trainer.guarding(stack):
                training[self._submit(stack)] = stack

        trainer.enqueue(stacks)
        try:
            while True:
                while len(training) < self.capacity and (stack := trainer.next_stack()):
                    send(stack)
                if not training:
                    return
                for future in wait(training, return_when=FIRST_COMPLETED).done:
                    stack = training.pop(future)
                    with hydra_job.as_job(stack.runs[0]), trainer.guarding(stack):
                        with trainer.training():
                            trained = future.result()
                        trainer.absorb(stack, trained)
                    if stack in trainer.active:
                        send(stack)
        except KeyboardInterrupt:
            trainer.save_unfinished()
            raise

    def _submit(self, stack: Stack) -> Future[Slice]:
        problem = stack.problem
        if code_in(stack.runs[0].tree):
            _send_source_of_modules_in(self.origin)
        # Sent as a task, not scattered: the scheduler can then redo it if its worker dies.
        sent = self._sent.pop(id(problem), None)
        if sent is None:
            with warnings.catch_warnings(action="ignore"):  # that a table is large
                packed = cloudpickle.dumps(problem)
                sent = problem, self.client.submit(self.guard, packed, pure=False)
        self._sent[id(problem)] = sent
        if len(self._sent) > self.capacity:
            del self._sent[next(iter(self._sent))]
        worker = self._least_busy()
        executor = self.client.get_executor(
            pure=False, workers=worker, allow_other_workers=worker is not None
        )
        future: Future[Slice] = executor.submit(
            self.guard, cloudpickle.dumps(partial(_train, stack.slices)), sent[1]
        )
        self._placed[future] = worker
        return future

    def _least_busy(self) -> str | None:
        """Left to itself, Dask queues slices on a worker that has the rows while others idle."""
        self._placed = {future: at for future, at in self._placed.items() if not future.done()}
        slices, threads = Counter(self._placed.values()), self.client.nthreads()
        return min(threads, key=lambda worker: slices[worker] / threads[worker], default=None)


def _send_source_of_modules_in(origin: Path) -> None:
    """A worker could not import the user's modules, so they are pickled whole."""
    for name, module in list(sys.modules.items()):
        top = name.partition(".")[0]
        file = getattr(module, "__dict__", {}).get("__file__")
        if top != "runner" and str(file).startswith(os.path.join(origin, top)):
            cloudpickle.register_pickle_by_value(module)


def _train(slices: Slices, problem: Problem) -> Slice:
    torch.set_num_threads(1)  # Dask runs a task on each core
    return slices.train(problem, _SLICE_SECONDS, sent=True)


@contextmanager
def connect(address: str, origin: Path) -> Iterator[Cluster]:
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # idle threads would spin on cores that local workers need
        try:
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UserError(
                f"No Dask scheduler answers at cluster.address={address}. "
                "Start one with `dask scheduler` and give its tcp://HOST:PORT, or use null."
            ) from error
        stack.enter_context(client)
        same_code.check(client, address)
        if not client.scheduler_info()["workers"]:
            print(f"Waiting for a worker to join {address}.", file=sys.stderr)
        yield Cluster(client, origin)
