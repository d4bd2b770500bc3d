"""Sorts jobs into stacks, and finds how far each has already come."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from runner.analysis.verdict import grouped
from runner.errors import UserError
from runner.launch.setup import Setups, recipe_of, setup_key
from runner.launch.stack import Progress
from runner.launch.workers import THREAD_SECONDS, THREADS
from runner.store import checkpoints, history, runs
from runner.store.checkpoints import Checkpoint
from runner.store.history import History
from runner.store.model import StoredModel
from runner.store.plan import Job
from runner.training import cost
from runner.training.state import State


@dataclass(frozen=True)
class Group:
    """Jobs that train as one stack."""

    jobs: list[Job]
    progress: Progress | None = None
    lr: float | None = None  # replaces an `auto` rate that diverged


def stack_key(job: Job) -> tuple[str, str]:
    """Equal for jobs that differ only in rate, momentum, weight decay and seed."""
    config = job.config
    optimizer = config.optimizer
    shared = replace(optimizer, name=optimizer.rule, lr=0, weight_decay=0)
    shared = shared if optimizer.momentum == "auto" else replace(shared, momentum=0)
    return setup_key(config), repr((shared, config.scheduler, config.train, config.plot))


def partition(jobs: Sequence[Job], setups: Setups) -> list[list[Job]]:
    """The stacks, with those that share a setup side by side.

    This builds every setup once, so a mistake in any job is raised before training starts.
    """
    by_setup: dict[str, dict[str, list[Job]]] = {}
    for job in jobs:
        setup, rest = stack_key(job)
        by_setup.setdefault(setup, {}).setdefault(rest, []).append(job)
    stacks = []
    for alike in (alike for groups in by_setup.values() for alike in groups.values()):
        count = _stack_count(alike, setups)
        stacks += [
            alike[len(alike) * i // count : len(alike) * (i + 1) // count] for i in range(count)
        ]
    return stacks


def _stack_count(alike: list[Job], setups: Setups) -> int:
    config = alike[0].config
    try:
        problem = setups.for_jobs(alike).problem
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
    folder: Path, stacks: list[list[Job]], wanted: Collection[str]
) -> Iterator[Group]:
    """The stacks that hold a wanted run: from a checkpoint, from stored runs, or afresh."""
    jobs = {job.name: job for stack in stacks for job in stack}
    for path in checkpoints.find(folder):
        found = Checkpoint.read(path)
        if not all(name in jobs for name in found.names):
            continue
        members = [jobs[name] for name in found.names]
        if any(name in wanted for name in found.names) and len(set(map(stack_key, members))) == 1:
            for name in found.names:
                del jobs[name]
            yield Group(members, _resumed(members[0], found.state, found.history))
    for stack in stacks:
        stack = [job for job in stack if job.name in jobs]
        stored = {job.name: _stored(folder / job.name) for job in stack if job.name in wanted}
        if not any(stored.values()):
            yield from [Group(stack)] if stored else []
            continue
        members = [job for job in stack if job.name in stored]
        for same in grouped(members, lambda job: (s := stored[job.name]) and s[0]["step"]):  # noqa: B023
            parts = [part for job in same if (part := stored[job.name])]
            yield Group(same, _joined(same[0], parts) if parts else None)


def _stored(folder: Path) -> tuple[dict[str, Any], History] | None:
    """The state and history of a run that can go on."""
    result = runs.read_result(folder)
    if result is None or result.status == "failed":
        return None
    state = StoredModel.read(folder).training
    rows = history.read(folder)
    if rows["epoch"][-1] < state["stop_epoch"]:
        raise UserError(f"{folder / history.NAME} has lost its last rows. Restore it.")
    return (state, rows) if state["step"] and not state["stop"] else None


def _joined(job: Job, parts: list[tuple[dict[str, Any], History]]) -> Progress:
    state = State.join([state for state, _ in parts])
    end = parts[0][1]["epoch"].searchsorted(parts[0][0]["stop_epoch"], "right")
    unknown = np.full(end, np.nan)
    names = max((list(rows) for _, rows in parts), key=len)
    if "gap" not in names:
        names.insert(names.index("lr") + 1, "gap")
    columns = {
        n: np.stack([rows.get(n, unknown)[:end] for _, rows in parts], axis=1) for n in names
    }
    return _resumed(job, state, columns)


def _resumed(job: Job, state: State, columns: History) -> Progress:
    """Without a last row between regular ones, which a longer run would not have logged."""
    train, epochs = job.config.train, columns["epoch"][:, 0]
    kept = (epochs % train.interval == 0) | (epochs == train.epochs)
    return Progress(state, ({name: values[kept] for name, values in columns.items()},))
