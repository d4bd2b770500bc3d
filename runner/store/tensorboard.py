"""What TensorBoard shows of a run or sweep.

TensorBoard opens on whatever sorts first: two groups of curves, and in HParams five settings and
five scores. A summary of the experiment could choose others, but only one counts in a folder of
several sweeps. So the names here are made to sort: among curves a digit comes first, and in HParams
a bracket does.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any
from zlib import crc32

from runner.analysis.result import Result
from runner.analysis.values import REPEAT_KEYS, describe
from runner.config.schema import dotted
from runner.store import events, files
from runner.store.history import History
from runner.store.plan import PlannedRun

STATUS = "(status)"
SWEPT = "(swept) "
RANKED_BY = "[ranked by]"
RANKING_SCORE = "(ranking score)"  # one column for every metric, as only the first is on screen
FINISHED = "(run finished)"  # 1 or 0; unlike a setting, a score is updated in a running TensorBoard
SAVED = "(saved model)/"
FIRST_CURVES = {"train_loss": "0 loss/train", "val_loss": "0 loss/val"}

_MEANS = "means"
_MOST_GROWTH = 10  # a diverged run's curves end before its loss is this many times the first


def begin(folder: Path, run: PlannedRun, history: History, chosen: Mapping[str, Any]) -> None:
    """Show a run that has not ended. `chosen` has the numbers that `auto` stood for."""
    session = events.session(_settings(run, chosen), _row_name(folder, run))
    events.replace(folder, session + _curves(history))


def extend(folder: Path, more: History) -> None:
    events.append(folder, _curves(more))


def add_logged(folder: Path, logged: Sequence[Mapping[str, Any]]) -> None:
    """What callbacks wrote. Their events join the run's own, and any other file takes its place."""
    for name, tensor in (entry for row in logged for entry in row.items()):
        *inner, leaf = (part for part in name.split("/") if part not in ("", ".."))
        place, content = reduce(files.subfolder, inner, folder), tensor.numpy().tobytes()
        if not inner and "tfevents" in leaf:
            events.append(folder, content)
        elif inner or leaf == "projector_config.pbtxt":
            files.write(place / leaf, content)


def end(folder: Path, run: PlannedRun, history: History, result: Result) -> None:
    """Show a run with its status, and with the scores of the saved model.

    HParams reads a curve's last point, which under early stopping is not the saved model's.
    """
    if result.status == "interrupted":
        begin(folder, run, history, vars(result))
        return
    ranked_by = f"{result.ranking_split}_{_ranking_metric(run, result)}"
    settings = _settings(run, vars(result)) | {STATUS: result.status, RANKED_BY: ranked_by}
    time = result.saved_time
    scores = {FINISHED: float(result.status == "finished")}
    if result.status == "diverged":  # its numbers would flatten every axis that they are on
        history = _before_blowing_up(history)
    else:
        scores |= _scores(result, ranked_by) | {f"{SAVED}{result.axis}": time}
    session = events.session(settings, _row_name(folder, run), result.status != "diverged")
    events.replace(folder, session + _curves(history) + events.point(scores, time))


def write_means(folder: Path, curves: Mapping[str, History]) -> None:
    """A sweep's means/, with a folder for each name. Those of an earlier call are taken away."""
    means = folder / _MEANS
    if curves:
        files.subfolder(folder, _MEANS)
    elif means.is_symlink() or not means.is_dir():
        return
    for stale in means.iterdir():
        if stale.name not in curves and stale.is_dir() and not stale.is_symlink():
            events.remove(stale)
    for name, history in curves.items():
        events.replace(files.subfolder(means, name), events.curves(history))


def write_verdict(folder: Path, lines: Sequence[str]) -> None:
    """For the Text tab. Indented, as Markdown leaves a block of code as it is."""
    text = "\n".join(f"    {line}" for line in "\n".join(lines).splitlines())
    events.replace(folder, events.text("verdict", text))


def _curves(history: History) -> bytes:
    first = {tag: history[column] for column, tag in FIRST_CURVES.items() if column in history}
    return events.curves(history | first)


def _scores(result: Result, ranked_by: str) -> dict[str, float]:
    known = {
        name: value
        for name, value in result.metrics.items()
        if value is not None and math.isfinite(value)
    }
    scores = {f"{SAVED}{name}": value for name, value in known.items()}
    if result.status == "finished" and ranked_by in known:
        scores[RANKING_SCORE] = known[ranked_by]
    return scores


def _ranking_metric(run: PlannedRun, result: Result) -> str:
    """As in the verdict, a sweep over losses is ranked by a score that they share."""
    losses_differ = any(key.partition(".")[0] == "loss" for key in run.values)
    if result.rank_by == "loss" and losses_differ:
        return "log_loss" if result.classes else "rmse"
    return result.rank_by


def _settings(run: PlannedRun, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """A column of HParams holds one type, so `auto` gives way to its number."""
    settings = {}
    for key, value in dotted(run.tree).items():
        if value == "auto" and key.startswith("optimizer."):
            value = chosen.get(key.removeprefix("optimizer."))
        elif value is not None and key.startswith("model.init."):
            value = str(value)  # a number in one run, and a list in another
        settings[key.removesuffix(".name")] = value
    for key, value in run.values.items():
        if key in REPEAT_KEYS:
            settings.pop(key, None)  # the repeats share a row
        else:
            settings[f"{SWEPT}{key}"] = settings.get(key, value)
    return {key: value for key, value in settings.items() if value is not None}


def _row_name(folder: Path, run: PlannedRun) -> str:
    """Repeats share a row, where HParams averages their scores as the verdict does."""
    setting = {key: value for key, value in run.values.items() if key not in REPEAT_KEYS}
    if len(setting) == len(run.values):
        return ""  # the run's own name
    sweep = folder.absolute().parent
    distinct = crc32(ascii((sweep, setting)).encode())
    return f"{sweep.name}/{describe(setting) or 'repeats'} #{distinct:08x}"


def _before_blowing_up(history: History) -> History:
    losses = history["train_loss"]
    tame = losses <= losses[0] + (_MOST_GROWTH - 1) * abs(losses[0])  # a loss may be negative
    rows = len(tame) if tame.all() else tame.argmin()
    return {name: values[:rows] for name, values in history.items()}
