"""A sweep's own files: the summary, the verdict, and mean curves for TensorBoard."""

from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from runner.analysis.ranking import Entry, Setting
from runner.analysis.result import SPLIT_PREFIXES, Result
from runner.analysis.values import show
from runner.analysis.verdict import Verdict, judge
from runner.analysis.wording import explain, why_apart
from runner.errors import UserError, command
from runner.store import budgets, events, files, history, run_files, tensorboard
from runner.store.plan import Plan, run_name
from runner.store.run_files import VERDICT

_FEW_NUMBERS = 200  # of weights and confusion counts, which take no more room than the rest


def read_verdict(folder: Path, plan: Plan) -> Verdict:
    """Of the runs that have a result so far."""
    entries = []
    launched = [run for run in plan.runs if not budgets.was_extended(run, plan)]
    for run in plan.runs:
        result = run_files.read_result(folder / run.name)
        if result is None:
            continue
        extended_to, stored = None, result if _is_small(result) else None
        if budgets.was_extended(run, plan):
            budget = budgets.budget(run, launched or plan.runs)
            if result.length > budget:
                extended_to = result.length
                result = budgets.as_of(budget, result, folder / run.name)
        elif plan.sweep and budgets.is_behind(result, run.tree):
            result = replace(result, status="interrupted", diagnosis=None)
        # A large sweep's weights need not all be in memory at once.
        result = replace(result, weights=None, optimum=None, truth=None, confusion=None)
        entries.append(Entry(run.name, run.values, result, run.tree, extended_to, stored))
    if not entries:
        raise UserError(f"{folder} has no results yet. Finish it: {command('resume', folder)}")
    return judge(entries, len(plan.runs), plan.arguments)


def _is_small(result: Result) -> bool:
    classes = len(result.classes or ()) or 1
    return (len(result.weights or ()) + classes) * classes <= _FEW_NUMBERS


def best_run(folder: Path, verdict: Verdict) -> Path:
    return best_runs(folder, verdict)[0]


def best_runs(folder: Path, verdict: Verdict) -> list[Path]:
    """The best setting's repeats that are worth predicting with, best first."""
    bests = [ranking.best for ranking in verdict.rankings if ranking.best]
    examples = [folder / best.runs[0].name for best in bests]
    if verdict.unfinished:
        otherwise = f", or name one run, such as {examples[0]}" if bests else " first"
        raise UserError(f"{folder} is unfinished. Resume it{otherwise}.")
    if not bests:
        raise UserError(f"No run in {folder} finished. Sweep again, with lower rates.")
    if len(bests) > 1:
        raise UserError(
            f"{folder} spans several datasets, or sets of rows, and each has its own best. "
            f"Name one run, such as {examples[0]}."
        )
    trained = [run for run in bests[0].finished if not run.untrained]
    return [folder / run.name for run in trained or bests[0].finished]


def summary(verdict: Verdict) -> list[dict[str, object]]:
    """A row for each run, best first, all with the same columns."""
    keys = dict.fromkeys(key for run in verdict.runs for key in run.values)
    metrics = dict.fromkeys(name for run in verdict.runs for name in run.result.metrics)
    counts = sorted({f"{run.result.unit}s" for run in verdict.runs})  # epochs, steps or both
    return [
        {
            "run": run.name,
            **{key: _cell(run.values[key]) if key in run.values else None for key in keys},
            "status": run.result.status,
            **{name: run.result.metrics.get(name) for name in metrics},
            **{count: getattr(run.result, count) for count in counts},
            "lr": run.result.lr,
            "diagnosis": run.result.diagnosis,
            "rank": verdict.ranks[run.name],
            "ranking": number,
        }
        for number, ranking in enumerate(verdict.rankings, 1)
        for setting in ranking.settings
        for run in setting.runs
    ]


def frame(verdict: Verdict) -> Any:
    """The summary, as a pandas DataFrame."""
    try:
        import pandas
    except ImportError as error:
        raise UserError("to_frame needs pandas. Install it: pip install pandas") from error
    return pandas.DataFrame(summary(verdict))


def write(folder: Path, verdict: Verdict) -> None:
    rows = summary(verdict)
    files.write(folder / "summary.csv", files.csv_text([rows[0], *map(dict.values, rows)]))
    files.write_json(folder / VERDICT, verdict.to_json())

    lines = [line for ranking in verdict.rankings for line in explain(ranking)]
    tensorboard.write_verdict(folder, [*why_apart(verdict), *lines])

    settings = [s for ranking in verdict.rankings for s in ranking.settings if len(s.scores) > 1]
    means = {}
    for number, setting in enumerate(settings):
        labels = {key: show(value) for key, value in setting.values.items()}
        means[run_name(number, len(settings), labels)] = _mean_curves(folder, setting)
    tensorboard.write_means(folder, means)


def withdraw_verdict(folder: Path) -> None:
    """While a sweep trains on, its old verdict would pass it off as finished."""
    (folder / VERDICT).unlink(missing_ok=True)


def _cell(value: object) -> object:
    return value if type(value) in (int, float) else show(value)


def _mean_curves(folder: Path, setting: Setting) -> history.History:
    """Over the repeats that finished, at the times that all of them reached."""
    repeats = [history.read(folder / run.name) for run in setting.finished]
    times = reduce(np.intersect1d, map(history.times, repeats))
    curves = {history.axis(repeats[0]): times}
    for name in repeats[0]:
        if name.startswith(SPLIT_PREFIXES) and all(name in rows for rows in repeats):
            values = np.array(
                [rows[name][history.times(rows).searchsorted(times)] for rows in repeats]
            )
            curves[f"mean/{events.tag(name)}"] = values.mean(0)
            curves[f"spread/{events.tag(name)}"] = values.std(0, ddof=1)
    return curves
