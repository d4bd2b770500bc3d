"""Trains stacks to their end, saving as it goes. An error costs only the runs that are at fault."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from runner import steppers
from runner.errors import CannotStack, Unfinished, Unrepeatable
from runner.runs import hydra_job
from runner.runs.restoring import restored
from runner.runs.slices import Slice
from runner.runs.stack import Stack
from runner.setup.cache import Setups
from runner.stacking.check import why_not
from runner.store import checkpoints
from runner.store.checkpoints import Checkpoint
from runner.store.plan import Plan, PlannedRun
from runner.store.runs import Writer

_SLICE_SECONDS = 0.25  # about this much is lost to Ctrl-C


@dataclass
class Trainer:
    folder: Path
    plan: Plan
    setups: Setups
    wanted: Collection[str]  # the runs to write; the others in their stacks only train along
    on_progress: Callable[[float], None]  # is told of each advance, in runs
    pause_at: int | None = None  # an epoch or a step

    def train(self, stacks: Iterable[list[PlannedRun]]) -> None:
        """In this process, one stack after another."""
        threads = torch.get_num_threads()
        self.enqueue(stacks)
        try:
            while stack := self.next_stack():
                busy = steppers.busy_threads(stack.problem, stack.recipes[0], len(stack.runs))
                torch.set_num_threads(max(1, min(threads, int(busy))))
                with hydra_job.as_job(stack.runs[0]), self.guarding(stack):
                    while not stack.done:
                        with self.training():
                            trained = stack.slices.train(stack.problem, _SLICE_SECONDS)
                        self.absorb(stack, trained)
        except KeyboardInterrupt:
            self.save_unfinished()
            raise
        finally:
            torch.set_num_threads(threads)

    def enqueue(self, stacks: Iterable[list[PlannedRun]]) -> None:
        self.runs = {run.name: run for run in self.plan.runs}
        self.waiting = (
            found for runs in stacks for found in restored(self.folder, runs, self.wanted)
        )
        self.again: deque[Checkpoint] = deque()
        self.active: list[Stack] = []

    def next_stack(self) -> Stack | None:
        while start := (self.again.popleft() if self.again else next(self.waiting, None)):
            runs = [self.runs[name] for name in start.names]
            try:
                with hydra_job.as_job(runs[0]):
                    setup = self.setups.for_runs(runs)
                    stack = Stack(
                        self.folder, self.plan, runs, start, setup, self.wanted, self.pause_at
                    )
            except Exception as error:
                self._fail(start, error)
                continue
            self.active.append(stack)
            self.on_progress(stack.runs_done)
            if not stack.done:
                return stack
            with hydra_job.as_job(runs[0]), self.guarding(stack):
                self._finish(stack)
        return None

    def absorb(self, stack: Stack, trained: Slice) -> None:
        before = stack.runs_done
        stack.absorb(trained)
        self.on_progress(stack.runs_done - before)
        if stack.done:
            self._finish(stack)

    def save_unfinished(self) -> None:
        started = [stack for stack in self.active if stack.progress.rows]
        for stack in started:
            stack.checkpoint().write(self.folder)
        for stack in started:
            stack.write_runs()

    @contextmanager
    def training(self) -> Iterator[None]:
        """In here an OSError is the run's own fault. Elsewhere a file could not be written."""
        try:
            yield
        except ConnectionError:
            raise
        except OSError as error:
            raise _InTraining from error

    @contextmanager
    def guarding(self, stack: Stack) -> Iterator[None]:
        """After an error, the stack's runs go on from their last slice in a plainer way."""
        try:
            yield
        except (OSError, Unfinished):
            raise
        except Exception as caught:
            error = caught.__cause__ if isinstance(caught, _InTraining) else caught
            assert isinstance(error, Exception)
            self.active.remove(stack)
            self.on_progress(-stack.runs_done)
            start, stack.slices.loop = stack.checkpoint(), None
            if start.history:
                start.write(self.folder)
            shared = steppers.shares_work(stack.problem, stack.recipes[0], stack.states)
            if stack.problem.objective.code and (shared or isinstance(error, CannotStack)):
                reason = {"plain_because": why_not(stack.problem, error)}
                start = replace(start, states=[state | reason for state in start.states])
                if shared:
                    self.again.append(start)
                    return
            self._fail(start, error, in_training=True)

    def _finish(self, stack: Stack) -> None:
        retries = stack.write_runs()
        self.active.remove(stack)
        self.again += retries
        self.on_progress(-len(retries))

    def _fail(self, start: Checkpoint, error: Exception, in_training: bool = False) -> None:
        if isinstance(error, Unfinished):
            raise error
        if isinstance(error, Unrepeatable):
            raise Unfinished(str(error), self.folder) from error
        if len(start.names) == 1:
            run = self.runs[start.names[0]]
            writer = Writer(self.folder, run, self.plan.origin, self.plan.code_of(run))
            writer.save_failure(error, in_training)
            self.on_progress(1)
            return
        for alone in start.one_by_one():
            if alone.names[0] in self.wanted:
                if alone.history:
                    alone.write(self.folder)
                self.again.append(alone)
        checkpoints.remove(self.folder, start.names)


class _InTraining(Exception):
    """Carries an OSError of the user's code past the handlers for runner's own."""
