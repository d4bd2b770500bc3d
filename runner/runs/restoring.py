"""Finds how far each stack has already come: in a checkpoint, in its runs' folders, or nowhere."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from runner.analysis.values import grouped
from runner.errors import UserError
from runner.runs.slices import Slice
from runner.setup.setup import Setup
from runner.store import checkpoints, history, run_files, state_migrations
from runner.store.checkpoints import Checkpoint
from runner.store.model import read_state
from runner.store.plan import PlannedRun
from runner.training.recipe import Recipe


def regrouped(
    folder: Path, stacks: list[list[PlannedRun]], wanted: Collection[str]
) -> list[list[PlannedRun]]:
    """The stacks that hold a wanted run. Those that a checkpoint holds stay as they were."""
    runs, kept = {run.name: run for stack in stacks for run in stack}, []
    for path in checkpoints.find(folder):
        names = Checkpoint.read(path).names
        if not (all(name in runs for name in names) and any(name in wanted for name in names)):
            continue
        if len({runs[name].config.train.budget for name in names}) == 1:  # none has been extended
            kept.append([runs.pop(name) for name in names])
    rest = [[run for run in stack if run.name in runs] for stack in stacks]
    return kept + [stack for stack in rest if any(run.name in wanted for run in stack)]


def restored(
    folder: Path, stack: list[PlannedRun], wanted: Collection[str]
) -> Iterator[Checkpoint]:
    """Where the stack starts. It falls apart where its runs have come unequally far."""
    names = [run.name for run in stack]
    if found := checkpoints.of(folder, names):
        yield found
        return
    members = [name for name in names if name in wanted]
    stored = {name: found for name in members if (found := of_run(folder, name))}
    steps = {name: each.states[0]["step"] for name, each in stored.items() if each.can_go_on}
    if not steps:
        yield Checkpoint(names)  # with the finished runs too, so that it rounds as it did before
        return
    for level in grouped(members, steps.get):
        if level[0] in steps:
            yield Checkpoint.joined([stored[name] for name in level])
        else:
            yield Checkpoint(level)


def of_run(folder: Path, name: str) -> Checkpoint | None:
    """The state and history in a run's own folder."""
    result = run_files.read_result(folder / name)
    if result is None or result.status == "failed":
        return None
    rows = history.read(folder / name)
    if history.times(rows)[-1] < result.time:
        raise UserError(f"{folder / name / history.NAME} has lost its last rows. Restore it.")
    return Checkpoint([name], [read_state(folder / name)], {n: v[:, None] for n, v in rows.items()})


def progress_of(
    start: Checkpoint, setup: Setup, recipes: Sequence[Recipe], seeds: Sequence[int]
) -> Slice:
    """The runs' states and history, as training goes on from them."""
    fresh = [setup.first_state(recipe, seed) for recipe, seed in zip(recipes, seeds, strict=True)]
    if not start.states:
        return Slice(fresh, [])
    states = [
        state_migrations.state(stored, state, setup.problem, recipes[0])
        for stored, state in zip(start.states, fresh, strict=True)
    ]
    if not start.history:
        return Slice(states, [])
    # A longer run would not have logged a last row between regular ones.
    steps = recipes[0].steps_of(start.history)[:, 0]
    kept = np.asarray(recipes[0].ends_row(steps))
    for state in states:
        state.logged = state.logged[: kept.sum()]
    return Slice(states, [{name: values[kept] for name, values in start.history.items()}])
