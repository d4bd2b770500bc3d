"""Writes one run's folder, in an order that leaves it usable wherever the work stops."""

import traceback
from dataclasses import replace
from pathlib import Path

import numpy as np

from runner.analysis.result import Result
from runner.errors import Unfinished
from runner.store import files, history, run_files, splits, tensorboard
from runner.store.history import History
from runner.store.model import StoredModel
from runner.store.plan import PlannedRun

_DIVERGED_LATER = "Training on diverged"


class Writer:
    def __init__(self, folder: Path, run: PlannedRun, origin: str) -> None:
        """`folder` is the plan's."""
        self.root, self.run, self.origin = folder, run, origin
        self.folder = files.inside(folder, run.name)
        self._published = 0  # rows of history that TensorBoard has

    def publish(self, rows: History, lr: float, momentum: float) -> None:
        """Show TensorBoard the history so far."""
        sent, self._published = self._published, 0  # after an interrupt here, start afresh
        if not sent:
            if not (self.folder / ".hydra").exists():
                run_files.write_config(self.folder, self.run)
            tensorboard.begin(self.folder, self.run, rows, {"lr": lr, "momentum": momentum})
        elif sent < len(rows["epoch"]):
            tensorboard.extend(self.folder, {name: column[sent:] for name, column in rows.items()})
        self._published = len(rows["epoch"])

    def save(self, result: Result, rows: History, model: StoredModel, roles: np.ndarray) -> None:
        """A finished run is not replaced by an extension that diverged or is part of the way."""
        earlier = run_files.read_result(self.folder)
        if earlier and earlier.status == "finished":
            if result.status == "diverged":
                self._keep(earlier, result)
            if result.status in ("diverged", "interrupted"):
                return
        run_files.write_config(self.folder, self.run)
        history.write(self.folder, rows, self.run.tree["train"].get("dtype", "float32"))
        model.write(self.folder)
        result = replace(result, splits_file=splits.write(self.root, roles))
        tensorboard.end(self.folder, self.run, rows, result)
        run_files.remove_error(self.folder, earlier)
        run_files.write_result(self.folder, result, self.run, self.origin)

    def mark_pruned(self, paused: Result) -> None:
        result = replace(paused, status="pruned", stopped_by="pruned")
        tensorboard.end(self.folder, self.run, history.read(self.folder), result)
        run_files.write_result(self.folder, result, self.run, self.origin)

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
        run_files.write_result(self.folder, Result("failed", error=cause), self.run, self.origin)

    def _keep(self, earlier: Result, diverged: Result) -> None:
        notes = [note for note in earlier.notes if not note.startswith(_DIVERGED_LATER)]
        notes.append(
            f"{_DIVERGED_LATER} at epoch {diverged.epochs:,}, so this is still the model of epoch "
            f"{earlier.epochs:,}. To go further, start a new run at a lower rate."
        )
        run_files.write_result(self.folder, replace(earlier, notes=notes), self.run, self.origin)
