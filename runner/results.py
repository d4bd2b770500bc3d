"""What `runner.run`, `runner.sweep` and `runner.load` return."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from runner import usercode
from runner.analysis.result import Result
from runner.analysis.verdict import Verdict, rate_for
from runner.display import notebook, terminal
from runner.display.text import plain
from runner.errors import UserError, command
from runner.keys import checked
from runner.store import files, history, opening, run_files, splits, sweeps
from runner.store.plan import Plan, PlannedRun, locate

if TYPE_CHECKING:
    from torch import nn

    from runner.predict.predictions import Predictions


@dataclass(frozen=True, kw_only=True, repr=False)
class RunResult(Result):
    """The fields of result.json, and the folder. Printing it gives the terminal's summary."""

    folder: Path
    _run: PlannedRun
    _plan: Plan

    @property
    def config(self) -> dict[str, Any]:
        return self._run.tree

    @property
    def values(self) -> dict[str, Any]:
        """In a sweep, this run's value of each swept key."""
        return self._run.values

    @cached_property
    def history(self) -> history.History:
        """The columns of history.csv, as arrays."""
        return history.read(self.folder)

    @cached_property
    def splits(self) -> dict[str, np.ndarray]:
        """The positions in the data of the `train`, `val`, `test` and `dropped` rows, from 0."""
        return splits.read(locate(self.folder)[0], self.splits_file)

    def predict(self, data: Any, keep: Sequence[str] = (), **dialect: Any) -> "Predictions":
        """`data` is a file, a data frame, a dict of columns, a list of records or an array.

        `keep` names columns to copy into `to_frame()`. For a file, `header`, `separator`,
        `decimal`, `encoding` and `sheet` act as those keys of a dataset do.
        """
        return _predict([self.folder], data, keep, dialect)

    def module(self) -> "nn.Module":
        """The trained model, as a torch module that runs without runner.

        It is your own module, if that got the data as given. Otherwise it includes the scaling,
        and maps encoded inputs in their own units to predictions, or to logits.
        """
        return _module(self.folder)

    def export(self, file: str | os.PathLike[str]) -> None:
        """Write the model as one file that predicts by itself, frozen weights included."""
        _export(self.folder, Path(file))

    def __repr__(self) -> str:
        state = self.diagnosis or self.status
        return f"RunResult({state}, score={self.score():.6g}, folder={self.folder})"

    def __str__(self) -> str:
        return plain("\n".join(terminal.run_summary(self.folder, self._run, self._plan)))

    def _repr_html_(self) -> str:
        return notebook.run_html(self.folder, self, self._run, self._plan)


@dataclass(frozen=True)
class SweepResult:
    """A sweep's runs and verdict. Printing it gives the terminal's summary."""

    folder: Path
    _plan: Plan = field(repr=False)

    @cached_property
    def _verdict(self) -> Verdict:
        return sweeps.read_verdict(self.folder, self._plan)

    @property
    def verdict(self) -> dict[str, Any]:
        """As in verdict.json."""
        return dict(files.finite(self._verdict.to_json()))

    @cached_property
    def runs(self) -> list[RunResult]:
        """Best first."""
        runs = {run.name: run for run in self._plan.runs}
        return [
            _run(self.folder / run.name, runs[run.name], self._plan) for run in self._verdict.runs
        ]

    @property
    def best(self) -> RunResult:
        folder = sweeps.best_run(self.folder, self._verdict)
        planned = next(run for run in self._plan.runs if run.name == folder.name)
        return _run(folder, planned, self._plan)

    def rate_for(self, value: float | Sequence[float]) -> float:
        """The best rate to expect at this value of the key that was swept beside the rate."""
        return rate_for(self._verdict, value)

    def to_frame(self) -> Any:
        """The rows of summary.csv, as a pandas frame."""
        return sweeps.frame(self._verdict)

    def predict(self, data: Any, keep: Sequence[str] = (), **dialect: Any) -> "Predictions":
        """The mean over the best setting's folds or seeds."""
        return _predict(sweeps.best_runs(self.folder, self._verdict), data, keep, dialect)

    def __str__(self) -> str:
        return plain("\n".join(terminal.sweep_summary(self.folder, self._plan, self._verdict)))

    def _repr_html_(self) -> str:
        return notebook.sweep_html(self.folder, self._plan, self._verdict)


@dataclass(frozen=True)
class LoneModel:
    """A model.pt without the rest of its run. It can only predict."""

    path: Path

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def predict(self, data: Any, keep: Sequence[str] = (), **dialect: Any) -> "Predictions":
        return _predict([self.path], data, keep, dialect)

    def module(self) -> "nn.Module":
        return _module(self.path)

    def export(self, file: str | os.PathLike[str]) -> None:
        _export(self.path, Path(file))


def load(folder: Path, trust: bool = False) -> RunResult | SweepResult | LoneModel:
    if trust:
        opening.approve(folder)
    if opening.is_lone_model(folder):
        return LoneModel(folder)
    return of_folder(folder)


def of_folder(folder: Path) -> RunResult | SweepResult:
    _, plan, run = locate(folder)
    return _run(folder, run, plan) if run else SweepResult(folder, plan)


def _predict(
    runs: list[Path], data: Any, keep: Sequence[str], dialect: dict[str, Any]
) -> "Predictions":
    from runner.predict.predictions import predict
    from runner.tables.options import Dialect  # these import torch and the table libraries

    with usercode.outside_callers_modes():
        return predict(runs, data, Dialect(**checked(Dialect, dialect, "dataset.")), keep)


def _module(path: Path) -> "nn.Module":
    from runner.predict import inference  # imports torch

    with usercode.outside_callers_modes():
        return inference.module(inference.usable_model(path), path)


def _export(path: Path, file: Path) -> None:
    from runner.predict import inference  # imports torch

    if os.path.lexists(file):
        raise UserError(f"{file} exists already. Choose another name.")
    inference.usable_model(path).write(file)


def _run(folder: Path, run: PlannedRun, plan: Plan) -> RunResult:
    result = run_files.read_result(folder)
    if result is None:
        raise UserError(f"{folder} has no result yet. Finish it: {command('resume', folder)}")
    return RunResult(**vars(result), folder=folder, _run=run, _plan=plan)
