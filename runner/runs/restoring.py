"""Finds how far each stack has already come: in a checkpoint, in its runs' folders, or nowhere."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runner.analysis.values import grouped
from runner.errors import UserError
from runner.store import checkpoints, history, run_files
from runner.store.checkpoints import Checkpoint
from runner.store.history import History
from runner.store.model import StoredModel
from runner.store.plan import PlannedRun
from runner.training.state import State


@dataclass(frozen=True)
class Progress:
    """Replaced as a whole, so that an interrupt never finds the state and history out of step."""

    state: State
    pieces: tuple[History, ...] = ()  # of the history; each column is (rows, runs)


@dataclass(frozen=True)
class Group:
    """Runs that train as one stack."""

    runs: list[PlannedRun]
    progress: Progress | None = None
    lr: float | None = None  # replaces an `auto` rate that diverged

    def one_by_one(self, folder: Path, wanted: Collection[str]) -> list["Group"]:
        """Its wanted runs, each with its share of the progress and a checkpoint of that."""
        groups = []
        for k, run in enumerate(self.runs):
            if run.name not in wanted:
                continue
            if self.progress is None:
                groups.append(Group([run]))
                continue
            state, (rows,) = self.progress.state.select([k]), self.progress.pieces
            own = {name: values[:, k : k + 1] for name, values in rows.items()}
            Checkpoint([run.name], state, own).write(folder)
            groups.append(Group([run], Progress(state, (own,))))
        checkpoints.remove(folder, [run.name for run in self.runs])
        return groups


def checkpointed(folder: Path, runs: list[PlannedRun], wanted: Collection[str]) -> list[list[str]]:
    """The names in each checkpoint that holds a wanted run, and whose runs still train alike."""
    planned, found = {run.name: run for run in runs}, []
    for path in checkpoints.find(folder):
        names = Checkpoint.read(path).names
        if all(name in planned for name in names) and any(name in wanted for name in names):
            epochs = {planned.pop(name).config.train.epochs for name in names}
            if len(epochs) == 1:  # else one run of them has been extended
                found.append(names)
    return found


def regrouped(
    folder: Path, stacks: list[list[PlannedRun]], wanted: Collection[str]
) -> list[list[PlannedRun]]:
    """The stacks that hold a wanted run. Those that a checkpoint holds stay as they were."""
    runs = {run.name: run for stack in stacks for run in stack}
    kept = [
        [runs.pop(name) for name in names]
        for names in checkpointed(folder, list(runs.values()), wanted)
    ]
    rest = [[run for run in stack if run.name in runs] for stack in stacks]
    return kept + [stack for stack in rest if any(run.name in wanted for run in stack)]


def restored(folder: Path, stack: list[PlannedRun], wanted: Collection[str]) -> Iterator[Group]:
    """The stack with its progress. It falls apart where its runs have come unequally far."""
    found = checkpoints.of(folder, [run.name for run in stack])
    if found:
        yield Group(stack, _progress(stack[0], found.state, found.history))
        return
    members = [run for run in stack if run.name in wanted]
    stored = {run.name: found for run in members if (found := _stored(folder / run.name))}
    if not stored:
        yield Group(stack)  # with the finished runs too, so that it rounds as it did before
        return
    steps = {name: each.state.step for name, each in stored.items()}
    for level in grouped(members, lambda run: steps.get(run.name)):
        parts = [stored[run.name] for run in level if run.name in stored]
        yield Group(level, _joined(level[0], parts) if parts else None)


def _stored(folder: Path) -> Checkpoint | None:
    """The state and history of a run that can go on."""
    result = run_files.read_result(folder)
    if result is None or result.status == "failed":
        return None
    state, rows = StoredModel.read(folder).training, history.read(folder)
    if rows["epoch"][-1] < state.stop_epoch:
        raise UserError(f"{folder / history.NAME} has lost its last rows. Restore it.")
    return Checkpoint([folder.name], state, rows) if state.step and state.running else None


def _joined(run: PlannedRun, parts: list[Checkpoint]) -> Progress:
    first = parts[0]
    end = first.history["epoch"].searchsorted(int(first.state.stop_epoch), "right")
    unknown = np.full(end, np.nan)  # such as the gap of a run without an optimum
    columns = {
        name: np.stack([part.history.get(name, unknown)[:end] for part in parts], axis=1)
        for name in dict.fromkeys(name for part in parts for name in part.history)
    }
    return _progress(run, State.join([part.state for part in parts]), columns)


def _progress(run: PlannedRun, state: State, columns: History) -> Progress:
    """Without a last row between regular ones, which a longer run would not have logged."""
    train, epochs = run.config.train, columns["epoch"][:, 0]
    kept = (epochs % train.interval == 0) | (epochs == train.epochs)
    return Progress(state, ({name: values[kept] for name, values in columns.items()},))
