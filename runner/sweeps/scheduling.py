"""Trains stacks to their end, a slice of time at once, saving as it goes."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from runner.errors import Unfinished
from runner.runs import hydra_job
from runner.runs.restoring import Group, restored
from runner.runs.setup import Setups
from runner.runs.stack import Stack
from runner.runs.work import Slice, Workers
from runner.store.plan import PlannedRun
from runner.store.runs import Writer


@dataclass
class Scheduler:
    folder: Path
    origin: str
    setups: Setups
    workers: Workers
    wanted: Collection[str]  # the runs to write; others in their stacks are only company
    on_progress: Callable[[float], None]  # is told of each advance, in runs
    pause_at: int | None = None  # an epoch

    def __post_init__(self) -> None:
        self.active: list[Stack] = []
        self.flying: dict[Future[Slice], Stack] = {}
        self.again: deque[Group] = deque()
        self.job, self.job_name = ExitStack(), ""

    def train(self, stacks: Iterable[list[PlannedRun]]) -> None:
        waiting = (group for runs in stacks for group in restored(self.folder, runs, self.wanted))
        try:
            with self.job:
                while self._fill(waiting):
                    for future in wait(self.flying, return_when=FIRST_COMPLETED).done:
                        self._receive(future)
        except (KeyboardInterrupt, ConnectionError):
            started = [stack for stack in self.active if stack.progress.pieces]
            for stack in started:
                stack.checkpoint()
            for stack in started:
                stack.write_runs()
            raise

    def _fill(self, waiting: Iterator[Group]) -> bool:
        """Start stacks until the workers are busy. Returns whether any is in training."""
        while len(self.active) < self.workers.capacity:
            group = self.again.popleft() if self.again else next(waiting, None)
            if group is None:
                break
            self._enter_job(group.runs[0])
            try:
                setup = self.setups.for_runs(group.runs)
                stack = Stack(self.folder, self.origin, group, self.wanted, setup, self.pause_at)
            except Unfinished:
                raise
            except Exception as error:
                self._fail(group, error)
                continue
            self.active.append(stack)
            self.on_progress(stack.weight * stack.share_done)
            self._submit(stack)
        return bool(self.active)

    def _submit(self, stack: Stack) -> None:
        self.flying[self.workers.submit(stack.setup.problem, stack.work)] = stack

    def _receive(self, future: Future[Slice]) -> None:
        stack = self.flying.pop(future)
        before, retries = stack.share_done, []
        try:
            stack.absorb(future.result())
            if stack.done:
                self._enter_job(stack.runs[0])
                retries = stack.write_runs()
        except CancelledError as error:
            raise ConnectionError("The Dask scheduler went away") from error
        except (ConnectionError, Unfinished):
            raise
        except Exception as error:
            if isinstance(error, OSError) and not future.exception():
                raise  # a file could not be written, which is no fault of the run
            self.active.remove(stack)
            self.on_progress(-stack.weight * before)
            self._fail(stack.set_aside(), error, in_training=True)
            return
        if stack.done:
            self.again += retries
            self.active.remove(stack)
        else:
            stack.save_if_due()
            self._submit(stack)
        self.on_progress(stack.weight * (stack.share_done - before) - len(retries))

    def _fail(self, group: Group, error: Exception, in_training: bool = False) -> None:
        """A stack's runs go on one by one from where they are, so that only those at fault fail."""
        if len(group.runs) > 1:
            self.again += group.one_by_one(self.folder, self.wanted)
            return
        Writer(self.folder, group.runs[0], self.origin).save_failure(error, in_training)
        self.on_progress(1)

    def _enter_job(self, run: PlannedRun) -> None:
        """Users' code then sees this run's Hydra job, until another's turn comes."""
        if run.name != self.job_name:
            self.job.close()
            self.job.enter_context(hydra_job.as_job(run))
            self.job_name = run.name
