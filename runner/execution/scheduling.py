"""Trains stacks to their end, a slice of time at once, saving as it goes."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from pathlib import Path

from runner.errors import Unfinished
from runner.execution import start
from runner.execution.grouping import Group, with_progress
from runner.execution.setup import Setups
from runner.execution.stack import Stack
from runner.execution.workers import Slice, Work, Workers
from runner.store import checkpoints, run_files
from runner.store.plan import PlannedRun
from runner.store.runs import Writer

_RETRY_FACTOR = 1 / 3  # for a rate that `auto` chose on a shortened trial and that then diverged


class Execution:
    def __init__(
        self,
        folder: Path,
        origin: str,
        setups: Setups,
        workers: Workers,
        on_progress: Callable[[float], None],
    ) -> None:
        """`on_progress` is told of each advance, in runs."""
        self.folder, self.origin, self.setups = folder, origin, setups
        self.workers, self.on_progress = workers, on_progress
        self.wanted: Collection[str] = ()
        self.alone = True
        self.active: list[Stack] = []
        self.flying: dict[Future[Slice], Stack] = {}
        self.again: deque[Group] = deque()

    def run(self, stacks: list[list[PlannedRun]], wanted: Collection[str]) -> None:
        self.wanted, self.alone = wanted, len(stacks) == 1
        waiting = with_progress(self.folder, stacks, wanted)
        try:
            while self._fill(waiting):
                for future in wait(self.flying, return_when=FIRST_COMPLETED).done:
                    self._receive(future)
        except KeyboardInterrupt:
            started = [stack for stack in self.active if stack.progress.parts]
            for stack in started:
                stack.checkpoint()
            for stack in started:
                stack.write_runs()
            raise

    def _fill(self, waiting: Iterator[Group]) -> bool:
        capacity = self.workers.capacity
        while len(self.active) < capacity:
            group = self.again.popleft() if self.again else next(waiting, None)
            if group is None:
                break
            try:
                setup = self.setups.for_runs(group.runs)
                stack = Stack(
                    self.folder, self.origin, group.runs, self.wanted, setup, group.progress
                )
            except Unfinished:
                raise
            except Exception as error:
                self._fail(group.runs, error)
                continue
            if group.lr is not None:
                stack.state.lr[0] = group.lr
            self.active.append(stack)
            self.on_progress(stack.weight * stack.share_done)
            self._submit(stack)
        return bool(self.active)

    def _submit(self, stack: Stack) -> None:
        unchosen = stack.state.lr.isnan().nonzero().flatten().tolist()
        bounds = {k: start.bound(stack.setup, stack.configs[k]) for k in unchosen}
        work = Work(stack.recipe, stack.state, bounds, self.alone)
        self.flying[self.workers.submit(stack.setup.problem, work)] = stack

    def _receive(self, future: Future[Slice]) -> None:
        stack = self.flying.pop(future)
        before, retries = stack.share_done, []
        try:
            trained = future.result()
        except CancelledError as error:
            raise ConnectionError("The Dask scheduler went away") from error
        except ConnectionError:
            raise
        except Exception as error:
            self.active.remove(stack)
            self.on_progress(-stack.weight * before)
            self._fail(stack.runs, error)
            return
        stack.absorb(*trained)
        if stack.done:
            retries = stack.write_runs()
            self.again += [Group([run], lr=lr * _RETRY_FACTOR) for run, lr in retries]
            self.active.remove(stack)
        else:
            stack.save_if_due()
            self._submit(stack)
        self.on_progress(stack.weight * (stack.share_done - before) - len(retries))

    def _fail(self, runs: list[PlannedRun], error: Exception) -> None:
        """A stack's runs are tried again one by one, so that only those at fault fail.

        That starts them afresh, which must not happen to finished runs that are being extended.
        """
        wanted = [run for run in runs if run.name in self.wanted]
        for run in wanted:
            earlier = run_files.read_result(self.folder / run.name)
            if len(runs) == 1 or (earlier and earlier.status != "failed"):
                Writer(self.folder, run, self.origin).save_failure(error)
                self.on_progress(1)
                return
        checkpoints.remove(self.folder, [run.name for run in runs])
        self.again += [Group([run]) for run in wanted]
