"""Has stacks trained where they train best: here, in a process for each core, or on a cluster."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from runner.data.load import Loader
from runner.display.progress import progress_bar
from runner.parallel import processes, sharing
from runner.parallel.sharing import PlannedStack
from runner.runs import hydra_job
from runner.runs.restoring import regrouped
from runner.runs.trainer import Trainer
from runner.setup.cache import Setups
from runner.store import run_files
from runner.store.plan import Plan, PlannedRun
from runner.sweeps import grouping
from runner.sweeps.pruning import Halving
from runner.usercode import torch_threads

if TYPE_CHECKING:
    from runner.parallel.cluster import Cluster

Stacks = list[list[PlannedRun]]


@dataclass(frozen=True)
class Sweep:
    """The runs of a folder. A single run is a sweep of one."""

    folder: Path
    plan: Plan
    setups: Setups
    cluster: "Cluster | None" = None

    @contextmanager
    def using(self, address: str | None) -> Iterator["Sweep"]:
        """With the cluster at `address`. `local` is this machine, whose cores are used anyway."""
        if address in (None, "null", "local"):
            yield self
            return
        from runner.parallel import cluster

        with cluster.connect(str(address), Path(self.plan.origin)) as connected:
            yield replace(self, cluster=connected)

    def train(
        self,
        stacks: Sequence[PlannedStack],
        wanted: Collection[str],
        pause_at: int | None = None,
        prunes: bool = True,
    ) -> None:
        """Train the `wanted` runs, and write their folders."""
        if prunes and self.plan.sweep and stacks[0].runs[0].config.sweep.prune:
            rise = max(stack.rise for stack in stacks)
            Halving(self.folder, self.plan, rise, self._train_to_rung).train(wanted)
            return
        # Decided from all the stacks, so that a resumed run rounds as an unbroken one would.
        count = 1 if self.cluster else sharing.processes_for(stacks)
        waiting = regrouped(self.folder, [stack.runs for stack in stacks], wanted)
        with progress_bar(len(wanted)) as on_progress, torch_threads(1 if count > 1 else None):
            if min(count, len(waiting)) > 1:
                fork = sharing.can_fork(stacks)
                sweep = self._for_workers(fork)
                work = partial(sweep._train_as_worker, waiting, wanted, pause_at, fork)
                left = processes.share(work, len(waiting), count, fork, on_progress)
                # What a worker could not finish goes on here, where an error is seen as it is.
                runs = (run for number in left for run in waiting[number] if run.name in wanted)
                wanted = {run.name for run in runs if run_files.is_pending(self.folder, run)}
                waiting = regrouped(self.folder, [waiting[number] for number in left], wanted)
            trainer = Trainer(self.folder, self.plan, self.setups, wanted, on_progress, pause_at)
            if self.cluster:
                self.cluster.train(trainer, waiting)
            else:
                trainer.train(waiting)

    def _train_to_rung(self, runs: list[PlannedRun], wanted: set[str], rung: int | None) -> None:
        self.train(grouping.partition(runs, self.setups), wanted, rung, prunes=False)

    def _for_workers(self, fork: bool) -> "Sweep":
        """A new process reads the data itself."""
        if fork:
            return self
        loader = Loader(self.setups.loader.origin, self.setups.loader.folder)
        return replace(self, setups=Setups(loader, self.setups.threads))

    def _train_as_worker(
        self,
        stacks: Stacks,
        wanted: Collection[str],
        pause_at: int | None,
        forked: bool,
        number: int,
        on_progress: Callable[[float], None],
    ) -> None:
        with hydra_job.launched(self.folder, self.plan), torch_threads(1):
            if not forked:  # if it lacks the parent's code or data, this leaves the stack to that
                with hydra_job.as_job(stacks[number][0]):
                    self.setups.for_runs(stacks[number])
            trainer = Trainer(self.folder, self.plan, self.setups, wanted, on_progress, pause_at)
            trainer.train([stacks[number]])
