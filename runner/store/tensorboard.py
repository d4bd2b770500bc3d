"""What TensorBoard shows of a run or sweep.

TensorBoard opens on whatever sorts first: two groups of curves, and in HParams five settings and
five scores. Its plots drop each row that lacks one of those. So what every run has is named to sort
first: curves by a digit, scores by a bracket, and settings by spaces. A running TensorBoard keeps
the settings that it first read, so how a run ended is among its scores.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from runner.analysis.result import Result
from runner.analysis.values import RATE, REPEAT_KEYS, describe
from runner.analysis.verdict import Verdict
from runner.config.schema import dotted
from runner.parts.metrics import metric_name
from runner.store import events, files
from runner.store.history import History, times
from runner.store.plan import Plan, PlannedRun

RANKED_BY = "[ranked by]"
RANKING_SCORE = "(ranking score)"  # one column for every metric, as only the first is on screen
SAVED = "(saved model)/"
FIRST_CURVES = {"train_loss": "0 loss/train", "val_loss": "0 loss/val"}

_ENDINGS = ("diverged", "failed", "finished", "pruned")
_PARTS = ("task", "dataset", "model", "loss", "optimizer", "scheduler")
_SPACES = {RATE: "  "} | dict.fromkeys((RANKED_BY, *_PARTS, "train.batch_size"), " ")

# A column holds one type, or TensorBoard hides rows. These have 0 for null, and the others "null".
_NUMBERS = ("train.batch_size", "train.patience", "train.tolerance", "optimizer.clip")
_WORDS = ("train.dtype", "train.precision", "loss.class_weight")

_MEANS = "means"
_MOST_GROWTH = 10  # a loss this many times the first would flatten every other curve


def begin(folder: Path, run: PlannedRun, history: History, chosen: Mapping[str, Any]) -> None:
    """Show a run that has not ended. `chosen` has the numbers that `auto` stood for."""
    ranked_by = _ranking_column(run, history)
    session = events.session(_settings(run, chosen, ranked_by), _row_name(folder, run))
    scores = events.point(_flags("running"), 0) + _last_score(history, ranked_by)
    events.replace(folder, session + _whole(history) + scores)


def extend(folder: Path, run: PlannedRun, more: History) -> None:
    score = _last_score(more, _ranking_column(run, more))
    events.append(folder, events.curves(more | _first_curves(more)) + score)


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
    metric = _ranking_metric(run, result.rank_by, bool(result.classes))
    ranked_by, time = f"{result.ranking_split}_{metric}", result.saved_time
    scores = _flags(result.status)
    if result.status == "diverged":  # its numbers would flatten every axis that they are on
        tame = _is_tame(history["train_loss"])
        rows = len(tame) if tame.all() else tame.argmin()
        history = {name: values[:rows] for name, values in history.items()}
        if rows and ranked_by in history:  # it has learnt nothing that could be kept
            scores[RANKING_SCORE] = history[ranked_by][0]
    else:
        scores |= _scores(result, ranked_by) | {f"{SAVED}{result.axis}": time}
    succeeded = None if result.status == "interrupted" else result.status != "diverged"
    settings = _settings(run, vars(result), ranked_by)
    session = events.session(settings, _row_name(folder, run), succeeded)
    events.replace(folder, session + _whole(history) + events.point(scores, time))


def agree_with(folder: Path, plan: Plan, verdict: Verdict) -> None:
    """Mark the runs that failed, and score those that trained on as the verdict does."""
    planned = {run.name: run for run in plan.runs}
    for entry in verdict.runs:
        place, run, result = files.inside(folder, entry.name), planned[entry.name], entry.result
        if result.status == "failed":
            session = events.session(_settings(run, {}, "nothing"), _row_name(place, run), False)
            write = events.append if events.has_any(place) else events.replace
            write(place, session + events.point(_flags("failed"), 0))
        elif plan.sweep and (entry.extended_to or any(place.glob("result-at-*.json"))):
            metric = _ranking_metric(run, result.rank_by, bool(result.classes))
            if (score := result.last_score(metric)) is not None:
                events.append(place, events.point({RANKING_SCORE: score}, result.saved_time))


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


def _whole(history: History) -> bytes:
    """A run's curves from its start. Those that TensorBoard opens on have gaps for any spikes."""
    first = _first_curves(history)
    first = {tag: np.where(_is_tame(losses), losses, np.nan) for tag, losses in first.items()}
    metrics = tuple(name.removeprefix("train_") for name in history if name.startswith("train_"))
    return events.layout(metrics) + events.curves(history | first)


def _first_curves(history: History) -> History:
    return {tag: history[column] for column, tag in FIRST_CURVES.items() if column in history}


def _is_tame(losses: np.ndarray) -> np.ndarray:
    return losses <= losses[:1] + (_MOST_GROWTH - 1) * abs(losses[:1])  # a loss may be negative


def _flags(status: str) -> dict[str, float]:
    return {f"(run {ending})": float(status == ending) for ending in _ENDINGS}


def _scores(result: Result, ranked_by: str) -> dict[str, float]:
    known = {
        name: value
        for name, value in result.metrics.items()
        if value is not None and math.isfinite(value)
    }
    scores = {f"{SAVED}{name}": value for name, value in known.items()}
    if ranked_by in known:
        scores[RANKING_SCORE] = known[ranked_by]
    return scores


def _last_score(history: History, ranked_by: str) -> bytes:
    scores = history.get(ranked_by, np.empty(0))[-1:]
    if not np.isfinite(scores).any():
        return b""
    return events.point({RANKING_SCORE: scores[0]}, int(times(history)[-1]))


def _ranking_column(run: PlannedRun, history: History) -> str:
    metric = _ranking_metric(run, metric_name(run.config.rank_by), "train_accuracy" in history)
    return f"{'val' if 'val_loss' in history else 'train'}_{metric}"


def _ranking_metric(run: PlannedRun, rank_by: str, classifies: bool) -> str:
    """As in the verdict, a sweep over losses is ranked by a score that they share."""
    losses_differ = any(key.partition(".")[0] == "loss" for key in run.values)
    if rank_by == "loss" and losses_differ:
        return "log_loss" if classifies else "rmse"
    return rank_by


def _settings(run: PlannedRun, chosen: Mapping[str, Any], ranked_by: str) -> dict[str, Any]:
    """A column of HParams holds one type, so `auto` gives way to its number."""
    settings: dict[str, Any] = {RANKED_BY: ranked_by}
    for key, value in dotted(run.tree).items():
        if value == "auto" and key.startswith("optimizer."):
            value = chosen.get(key.removeprefix("optimizer."))
        elif value is None and key in _NUMBERS + _WORDS:
            value = 0 if key in _NUMBERS else "null"
        elif value is not None and key.startswith("model.init."):
            value = str(value)  # a number in one run, and a list in another
        if value is not None and not (run.values and key in REPEAT_KEYS):  # repeats share a row
            settings[key.removesuffix(".name")] = value
    for part in _PARTS:
        if f"{part}._target_" in settings:
            settings[part] = settings.pop(f"{part}._target_")
    return {_SPACES.get(key, "") + key: value for key, value in settings.items()}


def _row_name(folder: Path, run: PlannedRun) -> str:
    """A setting has one row, where HParams averages any repeats as the verdict does."""
    if not run.values:
        return ""  # the run's own name
    setting = {key: value for key, value in run.values.items() if key not in REPEAT_KEYS}
    sweep = folder.absolute().parent
    distinct = crc32(ascii((sweep, setting)).encode())
    leaves = describe({key.rpartition(".")[2]: value for key, value in setting.items()})
    return f"{sweep.name} {leaves or 'repeats'} #{distinct:08x}"
