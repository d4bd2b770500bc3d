"""`sweep.prune`: successive halving. At each rung, only the best third of the settings go on.

Every decision is made from stored histories, so a resumed or extended sweep makes the same ones.
"""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from runner.analysis.ranking import Entry
from runner.analysis.result import Result
from runner.analysis.verdict import judge
from runner.store import budgets, run_files
from runner.store.plan import Plan, PlannedRun
from runner.store.runs import Writer

# Rungs at a ninth and a third of the budget come to about a quarter of the full sweep's steps.
_FACTOR = 3
_RUNGS = 2


@dataclass
class Halving:
    folder: Path
    plan: Plan
    rise: int  # epochs or steps, until every run's rate has stopped rising
    # Packs runs into stacks, and trains the named ones up to a rung, or to their end.
    train_until: Callable[[list[PlannedRun], set[str], int | None], None]

    def __post_init__(self) -> None:
        self.trains = {run.name: run.config.train for run in self.plan.runs}
        self.results = {run.name: self._read(run) for run in self.plan.runs}
        self.failed: set[str] = set()  # in this command, and so not tried again
        self.lost: set[str] = set()  # diverged or failed, by the rungs that have been judged

    def train(self, wanted: Collection[str]) -> None:
        runs = self.plan.runs
        pending = [run for run in runs if run_files.is_pending(self.folder, run)]
        if any(run.name not in wanted for run in pending):  # the user has picked one run
            self._advance([run for run in runs if run.name in wanted], None)
            return
        # A finished run that is given more epochs has won its place already.
        extended = [run for run in pending if self._status(run) == "finished"]
        self._advance(extended, None)
        if len(extended) == len(pending):
            return
        while self._halve_until_a_loss():
            pass
        self._cut(runs)

    def _halve_until_a_loss(self) -> bool:
        """Returns whether a run was lost. If so, it ranks last at every rung from then on."""
        runs = self.plan.runs
        for rung in self._rungs():
            self._advance(runs, rung)
            if self._note_losses(runs, rung):
                return True
            ahead = self._ahead(runs, rung)
            if len(ahead) == len(runs):
                break
            runs = [run for run in runs if run.name in ahead]
        self._advance(runs, None)
        return self._note_losses(runs, None)

    def _note_losses(self, runs: list[PlannedRun], rung: int | None) -> bool:
        """Only those up to `rung`, so that a resumed sweep meets them in the same order."""
        before = len(self.lost)
        for run in runs:
            result, row = self.results[run.name], self.trains[run.name].row_from(rung)
            assert result is not None
            if result.status == "failed" or (result.status == "diverged" and result.length <= row):
                self.lost.add(run.name)
        return len(self.lost) > before

    def _rungs(self) -> Iterator[int]:
        """Under early stopping the budget says little, so the first comes no later."""
        trains = self.trains.values()
        budget = min(train.budget for train in trains) - self.rise
        patience = min(train.patience or budget for train in trains)
        rung = min(budget / _FACTOR**_RUNGS, patience)
        while max(1, round(rung)) < budget:
            if round(rung):
                yield self.rise + round(rung)
            rung *= _FACTOR

    def _advance(self, runs: list[PlannedRun], rung: int | None) -> None:
        behind = [run for run in runs if self._is_behind(run, rung)]
        if behind:
            self.train_until(runs, {run.name for run in behind}, rung)
        self.results |= {run.name: self._read(run) for run in behind}
        self.failed |= {run.name for run in behind if self._status(run) == "failed"}

    def _is_behind(self, run: PlannedRun, rung: int | None) -> bool:
        result, train = self.results[run.name], self.trains[run.name]
        if result is None or result.status == "failed":
            return run.name not in self.failed
        has_ended = result.stopped_by and result.status != "pruned"
        return not has_ended and result.length < train.row_from(rung)

    def _ahead(self, runs: list[PlannedRun], rung: int) -> set[str]:
        """The runs of the best settings. Settings meet only those that the verdict ranks alike."""
        entries = [Entry(run.name, run.values, self._as_of(run, rung), run.tree) for run in runs]
        ahead = set()
        for ranking in judge(entries, len(entries), self.plan.arguments).rankings:
            for setting in ranking.settings[: math.ceil(len(ranking.settings) / _FACTOR)]:
                ahead |= {run.name for run in setting.runs}
        return ahead

    def _as_of(self, run: PlannedRun, rung: int) -> Result:
        result, row = self.results[run.name], self.trains[run.name].row_from(rung)
        assert result is not None
        if run.name in self.lost:
            return result
        return replace(budgets.as_of(row, result, self.folder / run.name), stopped_by=None)

    def _cut(self, runs: list[PlannedRun]) -> None:
        """Last of all: until then a paused run may go on, and keeps the sweep unfinished."""
        for run in runs:
            result = self.results[run.name]
            if result and result.status == "interrupted":
                Writer(self.folder, run, self.plan.origin).mark_pruned(result)

    def _status(self, run: PlannedRun) -> str | None:
        result = self.results[run.name]
        return result.status if result else None

    def _read(self, run: PlannedRun) -> Result | None:
        result = run_files.read_result(self.folder / run.name)
        return result and replace(result, weights=None, optimum=None, truth=None)  # to save memory
