"""Keeps a sweep's ranking fair when `resume` has trained some runs for longer than the rest."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from runner.analysis.result import Result
from runner.analysis.values import EPOCHS, override_of
from runner.store import files, history, migrations, run_files
from runner.store.plan import Plan, PlannedRun


def was_extended(run: PlannedRun, plan: Plan) -> bool:
    """Whether `resume` raised this run's epochs, but not the whole sweep's."""
    own = override_of(EPOCHS, run.overrides)
    return EPOCHS not in run.values and own not in (None, override_of(EPOCHS, plan.arguments))


def budget(run: PlannedRun, others: list[PlannedRun]) -> int:
    """The epochs of a run's peers. Another option, such as another model, may bring its own."""
    options = [key for key, value in run.values.items() if isinstance(value, str)]
    peers = [
        other for other in others if all(other.values.get(k) == run.values[k] for k in options)
    ]
    return min(int(other.tree["train"]["epochs"]) for other in peers or others)


def is_behind(result: Result, tree: dict[str, Any]) -> bool:
    """Whether the result is from before an extension that has not reached this run yet."""
    ran_its_course = result.status == "finished" and not result.stopped_by
    return bool(ran_its_course and result.epochs < tree["train"]["epochs"])


def keep_results(folder: Path, plan: Plan, runs: list[PlannedRun]) -> None:
    """Before `runs` train, copy the results of those that go on without the rest of the sweep."""
    for run in runs:
        result = run_files.read_result(folder / run.name) if was_extended(run, plan) else None
        if result and result.status == "finished":
            copy = _kept(folder / run.name, result.epochs)
            if not os.path.lexists(copy):
                files.write(copy, files.read(folder / run.name / run_files.RESULT))


def as_of(epoch: int, result: Result, folder: Path) -> Result:
    """What a run had come to by an earlier epoch: as it was kept, or else as its history shows."""
    copy = _kept(folder, epoch)
    if copy.exists():
        with files.reading(copy):
            return Result.from_json(migrations.result(files.read_json(copy)))
    rows = history.read(folder)
    reached = int(rows["epoch"].searchsorted(epoch, "right"))
    row, watched = reached - 1, rows.get(f"{result.ranking_split}_{result.rank_by}")
    if result.best_epoch is not None and watched is not None:  # early stopping keeps the best
        costs = np.nan_to_num(result.sign() * watched[1:reached], nan=np.inf)  # but not epoch 0
        row = 1 + int(costs.argmin()) if len(costs) else 0
    metrics = {name: rows[name][row].item() for name in result.metrics if name in rows}
    return replace(result, status="finished", epochs=epoch, metrics=metrics, diagnosis=None)


def _kept(folder: Path, epoch: int) -> Path:
    return folder / f"result-at-{epoch}.json"
