"""Sorts runs into stacks, and finds how far each has already come."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from runner.analysis.verdict import grouped
from runner.errors import UserError
from runner.execution.setup import Setups, recipe_of, setup_key
from runner.execution.stack import Progress
from runner.execution.workers import THREAD_SECONDS, THREADS
from runner.store import checkpoints, history, run_files
from runner.store.checkpoints import Checkpoint
from runner.store.history import History
from runner.store.model import StoredModel
from runner.store.plan import PlannedRun
from runner.training import cost
from runner.training.state import State


@dataclass(frozen=True)
class Group:
    """Jobs that train as one stack."""

    runs: list[PlannedRun]
    progress: Progress | None = None
    lr: float | None = None  # replaces an `auto` rate that diverged


def stack_key(run: PlannedRun) -> tuple[str, str]:
    """Equal for runs that differ only in rate, momentum, weight decay and seed."""
    config = run.config
    optimizer = config.optimizer
    shared = replace(optimizer, name=optimizer.rule, lr=0, weight_decay=0)
    shared = shared if optimizer.momentum == "auto" else replace(shared, momentum=0)
    return setup_key(config), repr((shared, config.scheduler, config.train, config.plot))


def partition(runs: Sequence[PlannedRun], setups: Setups) -> list[list[PlannedRun]]:
    """The stacks, with those that share a setup side by side.

    This builds every setup once, so a mistake in any run is raised before training starts.
    """
    by_setup: dict[str, dict[str, list[PlannedRun]]] = {}
    for run in runs:
        setup, rest = stack_key(run)
        by_setup.setdefault(setup, {}).setdefault(rest, []).append(run)
    stacks = []
    for alike in (alike for groups in by_setup.values() for alike in groups.values()):
        count = _stack_count(alike, setups)
        stacks += [
            alike[len(alike) * i // count : len(alike) * (i + 1) // count] for i in range(count)
        ]
    return stacks


def _stack_count(alike: list[PlannedRun], setups: Setups) -> int:
    config = alike[0].config
    try:
        problem = setups.for_runs(alike).problem
        if recipe_of(config).method.torch_class:
            return len(alike)
    except UserError:
        raise
    except Exception:
        return len(alike)  # the user's code raised; each run will fail and keep the error
    count = math.ceil(len(alike) / cost.stack_size(problem, config.train))
    even = math.ceil(count / THREADS) * THREADS  # so that no thread is left idle at the end
    load = cost.arithmetic_seconds(problem, config.train, len(alike) // even)
    return (
        even if even <= len(alike) and load >= THREAD_SECONDS and not problem.users_code else count
    )


def with_progress(
    folder: Path, stacks: list[list[PlannedRun]], wanted: Collection[str]
) -> Iterator[Group]:
    """The stacks that hold a wanted run: from a checkpoint, from stored runs, or afresh."""
    runs = {run.name: run for stack in stacks for run in stack}
    for path in checkpoints.find(folder):
        found = Checkpoint.read(path)
        if not all(name in runs for name in found.names):
            continue
        members = [runs[name] for name in found.names]
        if any(name in wanted for name in found.names) and len(set(map(stack_key, members))) == 1:
            for name in found.names:
                del runs[name]
            yield Group(members, _resumed(members[0], found.state, found.history))
    for stack in stacks:
        stack = [run for run in stack if run.name in runs]
        stored = {run.name: _stored(folder / run.name) for run in stack if run.name in wanted}
        if not any(stored.values()):
            yield from [Group(stack)] if stored else []
            continue
        members = [run for run in stack if run.name in stored]
        for same in grouped(members, lambda run: (s := stored[run.name]) and s[0]["step"]):  # noqa: B023
            parts = [part for run in same if (part := stored[run.name])]
            yield Group(same, _joined(same[0], parts) if parts else None)


def _stored(folder: Path) -> tuple[dict[str, Any], History] | None:
    """The state and history of a run that can go on."""
    result = run_files.read_result(folder)
    if result is None or result.status == "failed":
        return None
    state = StoredModel.read(folder).training
    rows = history.read(folder)
    if rows["epoch"][-1] < state["stop_epoch"]:
        raise UserError(f"{folder / history.NAME} has lost its last rows. Restore it.")
    return (state, rows) if state["step"] and not state["stop"] else None


def _joined(run: PlannedRun, parts: list[tuple[dict[str, Any], History]]) -> Progress:
    state = State.join([state for state, _ in parts])
    end = parts[0][1]["epoch"].searchsorted(parts[0][0]["stop_epoch"], "right")
    unknown = np.full(end, np.nan)
    names = max((list(rows) for _, rows in parts), key=len)
    if "gap" not in names:
        names.insert(names.index("lr") + 1, "gap")
    columns = {
        n: np.stack([rows.get(n, unknown)[:end] for _, rows in parts], axis=1) for n in names
    }
    return _resumed(run, state, columns)


def _resumed(run: PlannedRun, state: State, columns: History) -> Progress:
    """Without a last row between regular ones, which a longer run would not have logged."""
    train, epochs = run.config.train, columns["epoch"][:, 0]
    kept = (epochs % train.interval == 0) | (epochs == train.epochs)
    return Progress(state, ({name: values[kept] for name, values in columns.items()},))
