"""Finds stored runs and sweeps, and reads just enough of each to tell what it was."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.analysis.result import Result
from runner.errors import UserError, counted
from runner.store import budgets, files, migrations
from runner.store.plan import NAME as PLAN
from runner.store.plan import of_copied_run
from runner.store.run_files import RESULT, VERDICT

_START_OF_PLAN = 20_000  # characters; about ten times what a run takes


@dataclass(frozen=True)
class FolderSummary:
    folder: Path
    time: float  # when it was launched, or last extended
    status: str
    task: str = ""
    data: str = ""
    arguments: tuple[str, ...] = ()
    metric: str = ""
    score: float | None = None


def summaries(root: Path) -> list[FolderSummary]:
    """Oldest first."""
    return sorted(_search(root), key=lambda summary: (summary.time, summary.folder))


def _search(folder: Path) -> Iterator[FolderSummary]:
    """A sweep's runs, hidden folders and links are not looked into."""
    signs = [folder / name for name in (PLAN, RESULT) if files.is_plain(folder / name)]
    if signs:
        time = signs[0].stat().st_mtime
        try:
            with files.reading(folder):
                summary = _read(folder, time)
        except UserError:  # damaged, or another program's, and then runs may lie further in
            yield FolderSummary(folder, time, "unreadable")
        else:
            yield summary
            return
    if os.access(folder, os.R_OK | os.X_OK):
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                yield from _search(Path(entry.path))


def _read(folder: Path, time: float) -> FolderSummary:
    path = folder / VERDICT
    verdict = migrations.verdict(files.read_json(path)) if path.exists() else {}
    arguments, trees = _launch(folder, whole="runs" not in verdict)
    status, metric, score = "unfinished", "", None
    if verdict:
        status = _status_of_sweep(verdict, verdict.get("runs", len(trees)))
        metric, score = verdict.get("metric", ""), verdict.get("mean")
    elif (folder / RESULT).exists():
        result = Result.from_json(migrations.result(files.read_json(folder / RESULT)))
        status = (result.diagnosis or result.status).replace("_", " ")
        if budgets.is_behind(result, trees[0]):
            status = "unfinished"
        elif result.status == "finished":
            metric, score = f"{result.ranking_split}_{result.rank_by}", result.last_score()
    return FolderSummary(
        folder,
        time,
        status,
        task=str(trees[0]["task"]["name"]),
        data=_data(trees[0]["dataset"]),
        arguments=tuple(map(str, arguments)),
        metric=str(metric),
        score=None if score is None else float(score),
    )


def _launch(folder: Path, whole: bool) -> tuple[list[str], list[dict[str, Any]]]:
    """The overrides as given, and the runs' configs: unless `whole`, perhaps only the first."""
    path = folder / PLAN
    if not files.is_plain(path):
        (run,) = of_copied_run(folder).runs
        return run.overrides, [run.tree]
    plan = None if whole else _start_of_plan(path)
    plan = plan or migrations.plan(files.read_json(path))
    return plan["arguments"], [run["tree"] for run in plan["runs"]]


def _start_of_plan(path: Path) -> dict[str, Any] | None:
    """A plan as far as its first run. All of a large sweep's is megabytes."""
    with path.open(encoding="utf-8") as file:
        head, opening, runs = file.read(_START_OF_PLAN).partition('"runs": [')
    try:
        _, end = json.JSONDecoder().raw_decode(runs)
    except ValueError:
        return None
    return dict(json.loads(head + opening + runs[:end] + "]}"))


def _data(dataset: dict[str, Any]) -> str:
    if dataset.get("path"):
        return f"{Path(dataset['path']).name}: {dataset.get('target')}"
    return str(dataset.get("_target_") or dataset["name"])


def _status_of_sweep(verdict: dict[str, Any], runs: int) -> str:
    """Such as `64 runs, 3 diverged`, naming the outcome that matters most."""
    for outcome in ("unfinished", "failed", "diverged", "pruned"):
        if verdict[outcome]:
            return f"{counted(runs, 'run')}, {verdict[outcome]:,} {outcome}"
    return counted(runs, "run")
