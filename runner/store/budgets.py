"""Keeps a sweep's ranking fair when `resume` has trained some runs for longer than the rest."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from runner.analysis.result import Result
from runner.analysis.values import budget_in, override_of
from runner.store import files, history, migrations, run_files
from runner.store.plan import Plan, PlannedRun


def was_extended(run: PlannedRun, plan: Plan) -> bool:
    """Whether `resume` raised this run's budget, but not the whole sweep's."""
    key, _ = budget_in(run.tree)
    own = override_of(key, run.overrides)
    return key not in run.values and own not in (None, override_of(key, plan.arguments))


def budget(run: PlannedRun, others: list[PlannedRun]) -> int:
    """The budget of a run's peers. Another option, such as another model, may bring its own."""
    options = [key for key, value in run.values.items() if isinstance(value, str)]
    peers = [
        other for other in others if all(other.values.get(k) == run.values[k] for k in options)
    ]
    return min(budget_in(other.tree)[1] for other in peers or others)


def is_behind(result: Result, tree: dict[str, Any]) -> bool:
    """Whether the result is from before an extension that has not reached this run yet."""
    ran_its_course = result.status == "finished" and not result.stopped_by
    return bool(ran_its_course and result.length < budget_in(tree)[1])


def keep_results(folder: Path, plan: Plan, runs: list[PlannedRun]) -> None:
    """Before `runs` train, copy the results of those that go on without the rest of the sweep."""
    for run in runs:
        result = run_files.read_result(folder / run.name) if was_extended(run, plan) else None
        if result and result.status == "finished":
            copy = _kept(folder / run.name, result.length)
            if not os.path.lexists(copy):
                files.write(copy, files.read(folder / run.name / run_files.RESULT))


def as_of(length: int, result: Result, folder: Path) -> Result:
    """What a run had come to by an earlier epoch or step: as kept, or as its history shows."""
    copy = _kept(folder, length)
    if copy.exists():
        with files.reading(copy):
            return Result.from_json(migrations.result(files.read_json(copy)))
    rows = history.read(folder)
    reached = max(2, int(rows[result.unit].searchsorted(length, "right")))  # a trained row
    row = min(reached, len(rows["train_loss"])) - 1
    watched = rows.get(f"{result.ranking_split}_{result.rank_by}")
    if result.best_time is not None and watched is not None:  # early stopping keeps the best
        costs = np.nan_to_num(result.sign() * watched[1:reached], nan=np.inf)  # but not the start
        row = 1 + int(costs.argmin()) if len(costs) else 0
    metrics = {name: rows[name][row].item() for name in result.metrics if name in rows}
    counts: dict[str, Any] = {f"{result.unit}s": length}
    return replace(result, status="finished", metrics=metrics, diagnosis=None, **counts)


def _kept(folder: Path, length: int) -> Path:
    return folder / f"result-at-{length}.json"
