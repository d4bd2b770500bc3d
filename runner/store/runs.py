"""Writes one run's folder, in an order that leaves it usable wherever the work stops."""

import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from runner.analysis.result import Result
from runner.errors import Unfinished
from runner.store import files, history, run_files, splits, tensorboard
from runner.store.history import History
from runner.store.model import StoredModel, read_state
from runner.store.plan import ITSELF, PlannedRun
from runner.training.state import State

_DIVERGED_LATER = "Training on diverged"


class Writer:
    def __init__(
        self, folder: Path, run: PlannedRun, origin: str, code: dict[str, Any] | None = None
    ) -> None:
        """`folder` is the plan's. `code` goes into the results of new training."""
        self.root, self.run, self.origin, self.code = folder, run, origin, code
        self.folder = files.inside(folder, run.name)
        self._published = 0, 0  # the rows of history, and of callbacks' logs, that TensorBoard has

    def publish(self, rows: History, state: State) -> None:
        """Show TensorBoard the history so far, and what callbacks have logged."""
        sent, logged = self._published
        self._published = 0, 0  # after an interrupt, start afresh
        if not sent:
            if not (self.folder / ".hydra").exists():
                run_files.write_config(self.folder, self.run)
            tensorboard.begin(self.folder, self.run, rows, state.settings)
        elif sent < len(rows["train_loss"]):
            more = {name: column[sent:] for name, column in rows.items()}
            tensorboard.extend(self.folder, self.run, more)
        tensorboard.add_logged(self.folder, state.logged[logged:])
        self._published = len(rows["train_loss"]), len(state.logged)

    def save(
        self, result: Result, rows: History, model: StoredModel, roles: np.ndarray | None
    ) -> None:
        """A finished run is not replaced by an extension that diverged or is part of the way."""
        earlier = run_files.read_result(self.folder)
        if earlier and earlier.status == "finished":
            if result.status == "diverged":
                self._keep(earlier, result)
            if result.status in ("diverged", "interrupted"):
                return
        run_files.write_config(self.folder, self.run)
        history.write(self.folder, rows, self.run.tree["train"].get("dtype") or "float32")
        model.store(self.folder, None if self.run.name == ITSELF else self.root)
        splits_file = None if roles is None else splits.write(self.root, roles)
        result = replace(result, splits_file=splits_file, code=self.code)
        tensorboard.end(self.folder, self.run, rows, result)
        tensorboard.add_logged(self.folder, model.training.logged)
        run_files.remove_error(self.folder, earlier)
        run_files.write_result(self.folder, result, self.run, self.origin)

    def mark_pruned(self, paused: Result) -> None:
        result = replace(paused, status="pruned", stopped_by="pruned")
        self.show_stored(result)
        run_files.write_result(self.folder, result, self.run, self.origin)

    def show_stored(self, result: Result) -> None:
        """Show TensorBoard the run as its files have it."""
        tensorboard.end(self.folder, self.run, history.read(self.folder), result)
        if self.run.tree.get("callbacks"):
            tensorboard.add_logged(self.folder, read_state(self.folder)["logged"])

    def save_failure(self, error: Exception, in_training: bool = False) -> None:
        """A run with saved training keeps it. The work then stops, as `Unfinished`.

        One that pruning had only paused at a rung fails as it would have without the pause.
        """
        cause = f"{type(error).__name__}: {error}"
        earlier = run_files.read_result(self.folder)
        self.folder.mkdir(exist_ok=True)
        run_files.remove_error(self.folder, earlier)
        trace = run_files.write_error(self.folder, "".join(traceback.format_exception(error)))
        paused = ("interrupted", "pruned") if in_training and self.run.config.sweep.prune else ()
        if earlier and earlier.status not in ("failed", *paused):
            kept = f"{self.folder} keeps its earlier result, as training on failed"
            raise Unfinished(f"{kept}: {cause} (see its {trace.name}).", self.root) from error
        run_files.write_config(self.folder, self.run)
        failed = Result("failed", code=self.code, error=cause)
        run_files.write_result(self.folder, failed, self.run, self.origin)

    def _keep(self, earlier: Result, diverged: Result) -> None:
        notes = [note for note in earlier.notes if not note.startswith(_DIVERGED_LATER)]
        notes.append(
            f"{_DIVERGED_LATER} at {diverged.axis} {diverged.time:,}, so this is still the model "
            f"of {earlier.axis} {earlier.time:,}. To go further, start a new run at a lower rate."
        )
        run_files.write_result(self.folder, replace(earlier, notes=notes), self.run, self.origin)
