"""The Python interface. It takes the command line's overrides, as strings or in a dict."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner import results, usercode
from runner.commands import given_data
from runner.commands.launch import launch
from runner.config.compose import Composer
from runner.config.dictionaries import Overrides, as_strings
from runner.config.overrides import quoted
from runner.data.load import GIVEN_DATA
from runner.data.own import is_torch_data
from runner.errors import UserError
from runner.results import LoneModel, RunResult, SweepResult
from runner.sweeps.request import Request


def run(*overrides: Overrides, data: Any = None, target: str | None = None) -> RunResult:
    """Train one run. `data` is a pair (x, y), or a data frame with a `target` column."""
    result = _launch(overrides, False, data, target)
    assert isinstance(result, RunResult)
    if result.error:
        raise RuntimeError(str(result))
    return result


def sweep(*overrides: Overrides, data: Any = None, target: str | None = None) -> SweepResult:
    """Train a sweep, such as `sweep("task=blobs", "optimizer.lr=0.01,0.1")`."""
    result = _launch(overrides, True, data, target)
    assert isinstance(result, SweepResult)
    return result


def load(
    folder: str | os.PathLike[str], *, trust: bool = False
) -> RunResult | SweepResult | LoneModel:
    """Open a stored run or sweep, or a model.pt by itself.

    `trust=True` lets one from elsewhere run the code that it names, now and later.
    """
    return results.load(Path(folder).absolute(), trust)


def resume(
    folder: str | os.PathLike[str], *overrides: Overrides, trust: bool = False
) -> RunResult | SweepResult:
    """Finish a stored run or sweep, or extend it with `"train.epochs=N"`."""
    from runner.commands import resume as resuming  # imports torch

    with usercode.outside_callers_modes():
        resuming.resume(Path(folder), as_strings(overrides, sweep=False), trust)
    return results.of_folder(Path(folder).absolute())


def extend(
    folder: str | os.PathLike[str], *overrides: Overrides, trust: bool = False, only: bool = False
) -> SweepResult:
    """Add to a stored sweep the runs that new values make, such as `"optimizer.lr=3,10"`."""
    from runner.commands import extend as extending  # imports torch

    with usercode.outside_callers_modes():
        finished = extending.extend(Path(folder), as_strings(overrides, sweep=True), trust, only)
    result = results.of_folder(finished.folder)
    assert isinstance(result, SweepResult)
    return result


def _launch(
    overrides: Sequence[Overrides], multirun: bool, data: Any, target: str | None
) -> RunResult | SweepResult:
    arguments = as_strings(overrides, sweep=multirun)
    if is_torch_data(data):
        raise UserError(
            "data= takes arrays or a data frame, which can be stored. For a Dataset, a loader or "
            "your own splits, use task=custom dataset._target_=MODULE.FUNCTION."
        )
    if target is not None:
        arguments.append(f"dataset.target={quoted(str(target))}")
    with tempfile.TemporaryDirectory() as scratch, usercode.outside_callers_modes():
        given = None if data is None else Path(scratch)
        if given:
            arguments = [*given_data.store(data, given / GIVEN_DATA), *arguments]
        request = Request.read(Composer(), arguments, multirun)
        if request.sweep and not multirun:
            raise UserError("That experiment is a sweep. Call runner.sweep instead of runner.run.")
        return results.of_folder(launch(request, given=given).folder)
