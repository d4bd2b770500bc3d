"""Trains stacks on a Dask cluster. Workers return tensors, and the driver writes every file."""

import multiprocessing
import random
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from runner import usercode
from runner.errors import Unfinished, UserError
from runner.parallel import same_code
from runner.runs import hydra_job
from runner.runs.slices import Slice, Slices
from runner.runs.stack import Stack
from runner.runs.trainer import Trainer
from runner.sources.datasets import DatasetSource, LoaderSource
from runner.store import provenance
from runner.store.plan import PlannedRun
from runner.training.problem import Problem

try:
    import cloudpickle
    import distributed
except ImportError as error:
    raise UserError(
        'cluster.address needs Dask. Install it: pip install "dask[distributed]"'
    ) from error

# Dask's own threads draw from Python's global generator, as when they size a heartbeat. That would
# take numbers from the user's augmentation, so on the driver and the workers they get another.
for _name in ("dask.sizeof", "distributed.comm.core", "distributed.utils_comm"):
    if getattr(sys.modules.get(_name), "random", None) is random:
        vars(sys.modules[_name])["random"] = random.Random()

_CONNECT_SECONDS = 4
_SLICE_SECONDS = 2.0
_OWN_FILES = "Workers read your files themselves, so each needs them under the same absolute path"


class _OutOfReach(ConnectionError):
    """A worker lacks what the driver has. That stops the work, and is no run's fault."""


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
        except _OutOfReach as error:
            trainer.save_unfinished()
            reason = f"A Dask worker {error}, or else add cluster.address=null to train here."
            raise Unfinished(reason, trainer.folder) from error

    def _submit(self, stack: Stack) -> Future[Slice]:
        problem = stack.problem
        code = _users_code(stack.runs[0], self.origin)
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
            self.guard, cloudpickle.dumps(partial(_train, stack.slices, code)), sent[1]
        )
        self._placed[future] = worker
        return future

    def _least_busy(self) -> str | None:
        """Left to itself, Dask queues slices on a worker that has the rows while others idle."""
        self._placed = {future: at for future, at in self._placed.items() if not future.done()}
        slices, threads = Counter(self._placed.values()), self.client.nthreads()
        return min(threads, key=lambda worker: slices[worker] / threads[worker], default=None)


def _users_code(run: PlannedRun, origin: Path) -> dict[str, Callable[..., Any]]:
    """All that a run's config names. A worker could not import it, so it is pickled whole."""
    code = {}
    for target in provenance.targets_in(run.tree):
        with suppress(UserError):  # it is an argument that the user's code reads for itself
            code[target] = usercode.locate("", target)
    for module in provenance.modules_under(origin) if code else ():
        cloudpickle.register_pickle_by_value(module)
    return code


# These two run in a worker.


def _train(slices: Slices, code: dict[str, Callable[..., Any]], problem: Problem) -> Slice:
    """A worker's threads share modules and generators, so they take turns at the user's code."""
    torch.set_num_threads(1)  # Dask runs a task on each core
    if not code:
        return slices.train(problem, _SLICE_SECONDS, sent=True)
    with usercode.borrowed_generators(), usercode.located_already(code):
        _make_datasets(problem)
        try:
            return slices.train(problem, _SLICE_SECONDS, sent=True)
        except (FileNotFoundError, PermissionError) as error:
            raise _OutOfReach(f"cannot read a file ({error}). {_OWN_FILES}") from error


def _make_datasets(problem: Problem) -> None:
    """The function has worked on the driver, so whatever it raises is this machine's fault."""
    for source in problem.sources.values():
        if not isinstance(source, DatasetSource | LoaderSource):
            continue
        name = source.function.name
        try:
            made = source.function.split(source.split)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise _OutOfReach(f"cannot call {name} ({cause}). {_OWN_FILES}") from error
        if getattr(made, "num_workers", 0) and multiprocessing.current_process().daemon:
            raise _OutOfReach(
                f"cannot start the processes of {name}'s loader. Start the workers with --no-nanny"
            )


@contextmanager
def connect(address: str, origin: Path) -> Iterator[Cluster]:
    with ExitStack() as stack:
        # Idle threads would spin on cores that local workers need.
        stack.enter_context(usercode.torch_threads(1))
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
