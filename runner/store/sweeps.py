"""A sweep's own files: the summary, the verdict, and mean curves for TensorBoard."""

import shutil
from functools import reduce
from pathlib import Path

import numpy as np

from runner.analysis.result import SPLIT_PREFIXES, Result
from runner.analysis.verdict import Entry, Setting, Verdict, judge, show
from runner.errors import UserError
from runner.store import events, files, history, run_files
from runner.store.plan import Plan, run_name

_RANKED = (
    "status",
    "epochs",
    "lr",
    "loss",
    "metrics",
    "classes",
    "rows",
    "incomplete",
    "max_stable_lr",
    "diagnosis",
    "error",
)


def read_verdict(folder: Path, plan: Plan) -> Verdict:
    """Of the runs that have a result so far."""
    entries = []
    for run in plan.runs:
        if result := run_files.read_result(folder / run.name):
            brief = Result(**{name: getattr(result, name) for name in _RANKED})
            entries.append(Entry.of(run.name, run.values, brief, run.config))
    if not entries:
        raise UserError(f"{folder} has no results yet. Finish it: python -m runner resume {folder}")
    return judge(entries, len(plan.runs))


def best_run(folder: Path, verdict: Verdict) -> Path:
    bests = [folder / ranking.best.runs[0].name for ranking in verdict.rankings if ranking.best]
    if verdict.unfinished:
        name = f"or name one run, such as {bests[0]}" if bests else "first"
        raise UserError(f"{folder} is unfinished. Resume it, {name}.")
    if not bests:
        raise UserError(f"No run in {folder} finished. Sweep again, with lower rates.")
    if len(bests) > 1:
        raise UserError(f"{folder} spans several datasets. Name one run, such as {bests[0]}.")
    return bests[0]


def write(folder: Path, verdict: Verdict) -> None:
    keys = list(dict.fromkeys(key for run in verdict.runs for key in run.values))
    metrics = list(dict.fromkeys(name for run in verdict.runs for name in run.result.metrics))
    rows = (
        [
            run.name,
            *(_cell(run.values[key]) if key in run.values else "" for key in keys),
            run.result.status,
            *map(run.result.metrics.get, metrics),
            *(run.result.epochs, run.result.lr, run.result.diagnosis),
        ]
        for run in verdict.runs
    )
    header = ["run", *keys, "status", *metrics, "epochs", "lr", "diagnosis"]
    files.write(folder / "summary.csv", files.csv_text([header]) + files.csv_text(rows))
    files.write_json(folder / "verdict.json", verdict.to_json())

    shutil.rmtree(folder / "means", ignore_errors=True)
    settings = [s for ranking in verdict.rankings for s in ranking.settings if len(s.scores) > 1]
    for number, setting in enumerate(settings):
        labels = {key: show(value) for key, value in setting.values.items()}
        target = folder / "means" / run_name(number, len(settings), labels)
        target.mkdir(parents=True)
        events.start(target, _mean_curves(folder, setting))


def _cell(value: object) -> object:
    return value if type(value) in (int, float) else show(value)


def _mean_curves(folder: Path, setting: Setting) -> history.History:
    """Over the repeats that finished, at the epochs that all of them reached."""
    repeats = [history.read(folder / run.name) for run in setting.runs[: len(setting.scores)]]
    epochs = reduce(np.intersect1d, (rows["epoch"] for rows in repeats))
    curves = {"epoch": epochs}
    for name in repeats[0]:
        if name.startswith(SPLIT_PREFIXES) and all(name in rows for rows in repeats):
            values = np.array([rows[name][rows["epoch"].searchsorted(epochs)] for rows in repeats])
            curves[f"mean/{events.tag(name)}"] = values.mean(0)
            curves[f"spread/{events.tag(name)}"] = values.std(0, ddof=1)
    return curves
