"""Has stacks trained where they train best: here, in a process for each core, or on a cluster."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from runner.data.load import Loader
from runner.display.progress import progress_bar
from runner.parallel import processes, sharing
from runner.parallel.sharing import PlannedStack
from runner.runs import hydra_job
from runner.runs.restoring import regrouped
from runner.runs.setup import Setups
from runner.runs.work import Workers, in_process
from runner.store import run_files
from runner.store.plan import Plan, PlannedRun
from runner.sweeps import grouping
from runner.sweeps.pruning import Halving
from runner.sweeps.scheduling import Scheduler

Stacks = list[list[PlannedRun]]
OnProgress = Callable[[float], None]  # is told of each advance, in runs


@dataclass(frozen=True)
class Trainer:
    folder: Path
    plan: Plan
    setups: Setups
    cluster: Workers | None = None

    @contextmanager
    def using(self, address: str | None) -> Iterator["Trainer"]:
        """With the cluster at `address`. `local` is this machine, whose cores are used anyway."""
        if address in (None, "null", "local"):
            yield self
            return
        from runner.parallel import cluster

        with cluster.connect(str(address), Path(self.plan.origin)) as workers:
            yield replace(self, cluster=workers)

    def train(self, stacks: Sequence[PlannedStack], wanted: Collection[str]) -> None:
        """Train the `wanted` runs, and write their folders."""
        if self.plan.sweep and stacks[0].runs[0].config.sweep.prune:
            rise_epochs = max(stack.rise_epochs for stack in stacks)
            Halving(self.folder, self.plan, rise_epochs, self._train_packed).train(wanted)
        else:
            self._train(stacks, wanted)

    def _train_packed(self, runs: list[PlannedRun], wanted: set[str], epoch: int | None) -> None:
        self._train(grouping.partition(runs, self.setups), wanted, pause_at=epoch)

    def _train(
        self, stacks: Sequence[PlannedStack], wanted: Collection[str], pause_at: int | None = None
    ) -> None:
        # Decided from all the stacks, so that a resumed run rounds as an unbroken one would.
        count = 1 if self.cluster else sharing.processes_for(stacks)
        task = _Task(self, wanted, pause_at, one_thread=count > 1)
        waiting = regrouped(self.folder, [stack.runs for stack in stacks], wanted)
        with progress_bar(len(wanted)) as on_progress:
            if min(count, len(waiting)) > 1:
                fork = sharing.can_fork(stacks)
                if not fork:  # a new process reads the data itself
                    loader = Loader(self.setups.loader.origin, self.setups.loader.folder)
                    task = replace(task, trainer=replace(self, setups=Setups(loader)))
                work = partial(task.train_as_worker, waiting, fork)
                left = processes.share(work, len(waiting), count, fork, on_progress)
                # What a worker could not finish goes on here, where an error is seen as it is.
                waiting = [waiting[number] for number in left]
                task = replace(task, trainer=self, wanted=self._unfinished(waiting, wanted))
                waiting = regrouped(self.folder, waiting, task.wanted)
            task.train(waiting, on_progress)

    def _unfinished(self, stacks: Stacks, wanted: Collection[str]) -> set[str]:
        runs = (run for stack in stacks for run in stack if run.name in wanted)
        return {run.name for run in runs if run_files.is_pending(self.folder, run)}


@dataclass(frozen=True)
class _Task:
    trainer: Trainer
    wanted: Collection[str]
    pause_at: int | None
    one_thread: bool

    def train(self, stacks: Stacks, on_progress: OnProgress) -> None:
        trainer, cluster = self.trainer, self.trainer.cluster
        with nullcontext(cluster) if cluster else in_process(self.one_thread) as workers:
            scheduler = Scheduler(
                trainer.folder,
                trainer.plan.origin,
                trainer.setups,
                workers,
                self.wanted,
                on_progress,
                self.pause_at,
            )
            scheduler.train(stacks)

    def train_as_worker(
        self, stacks: Stacks, forked: bool, number: int, on_progress: OnProgress
    ) -> None:
        with hydra_job.launched(self.trainer.folder, self.trainer.plan):
            if not forked:  # if it lacks the parent's code or data, this leaves the stack to that
                with hydra_job.as_job(stacks[number][0]):
                    self.trainer.setups.for_runs(stacks[number])
            self.train([stacks[number]], on_progress)
