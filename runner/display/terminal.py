"""The summaries that end a run and a sweep."""

import os
from itertools import islice
from pathlib import Path
from typing import get_args

from runner.analysis.lesson import Lesson, teach
from runner.analysis.ranking import Ranking
from runner.analysis.result import Result, Status
from runner.analysis.trend_wording import next_runs
from runner.analysis.values import describe, key_of, written_like
from runner.analysis.verdict import Verdict
from runner.analysis.wording import explain, why_alone, why_apart
from runner.display import grids
from runner.display.recipe import recipe
from runner.display.text import amended, short
from runner.errors import command, counted, listing, shell_word
from runner.store import history, run_files
from runner.store.plan import Plan, PlannedRun

LESSON_PICTURE = "lesson.png"

_MOST_RANKINGS = 20
_MOST_FAILURES = 20

# TensorBoard's fast loader holds a file open for each run, and macOS allows a program 256 in all.
_MOST_OPEN_FILES = 200


def run_summary(folder: Path, run: PlannedRun, plan: Plan) -> list[str]:
    result = run_files.read_result(folder)
    assert result is not None
    if result.status == "failed":
        trace = short(run_files.error_path(folder))
        return [f"The run failed: {result.error}", f"Traceback: {trace}"]
    return _paragraphs(
        introduction(result, run),
        grids.fitted(grids.history_rows(history.read(folder)), history.NAME, left=0),
        grids.fitted(grids.score_rows(result), run_files.RESULT),
        grids.fitted(grids.confusion_rows(result), run_files.RESULT),
        grids.fitted(grids.parameter_rows(result), run_files.RESULT),
        diagnosis(result, run, plan),
        places(folder),
    )


def sweep_summary(folder: Path, plan: Plan, verdict: Verdict) -> list[str]:
    paragraphs = [overview(folder, plan, verdict)]
    for ranking in verdict.rankings[:_MOST_RANKINGS]:
        title = [f"With {describe(ranking.label)}:"] if ranking.label else []
        paragraphs += [[*title, *grids.ranking_lines(ranking)], conclusion(folder, plan, ranking)]
    if len(verdict.rankings) > _MOST_RANKINGS:
        paragraphs.append([f"... {len(verdict.rankings) - _MOST_RANKINGS:,} more in verdict.json"])
    ending = [*places(folder), f"Report:  {short(folder / 'report.html')}"]
    lesson = lesson_of(plan, verdict)
    paragraphs += [failures(folder, verdict), lesson.lines if lesson else []]
    if lesson and lesson.pictures:
        ending.append(f"Picture: {short(folder / LESSON_PICTURE)}")
    return _paragraphs(*paragraphs, ending)


def introduction(result: Result, run: PlannedRun) -> list[str]:
    """What a run trained, and on which rows."""
    config = run.config
    rows = ", ".join(f"{count:,} {name}" for name, count in result.rows.items() if count)
    lines = [recipe(config, result), *([f"Rows: {rows}"] if rows else []), *result.notes]
    if config.dataset.folds:
        sweep = shell_word(f"dataset.fold=range({config.dataset.folds})")
        lines.append(
            f"This is fold {config.dataset.fold} alone. To cross-validate, add -m {sweep}."
        )
    return lines


def diagnosis(result: Result, run: PlannedRun, plan: Plan) -> list[str]:
    title = (result.diagnosis or result.status).replace("_", " ").capitalize()
    cut = "It has not finished."
    if result.status == "pruned":
        cut = f"Other settings were ahead at {result.unit} {result.length:,}."
    first, *rest = result.explanation or [cut]
    lines = [first if result.beats_constant is False else f"{title}. {first}", *rest]
    if result.advice:
        alone = [text for text in run.overrides if not key_of(text).startswith("sweep.")]
        lines += _suggestion(plan, [], [*plan.flags, *amended(alone, result.advice)])
    return lines


def overview(folder: Path, plan: Plan, verdict: Verdict) -> list[str]:
    """What holds for a whole sweep."""
    counts = {status: verdict.count(status) for status in get_args(Status)}
    outcomes = ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)
    lines = [f"{counted(len(plan.runs), 'run')}: {outcomes}."]
    if verdict.unfinished:
        lines.append(f"{verdict.unfinished:,} are unfinished: {command('resume', short(folder))}")
    return [*lines, *why_alone(verdict), *why_apart(verdict), *_extensions(folder, verdict)]


def conclusion(folder: Path, plan: Plan, ranking: Ranking) -> list[str]:
    """The verdict on one ranking, and the best run's own diagnosis."""
    lines = [*explain(ranking), *_more_runs(folder, plan, ranking)]
    if ranking.best:
        name = ranking.best.runs[0].name
        run = next(run for run in plan.runs if run.name == name)
        result = run_files.read_result(folder / name)
        assert result is not None
        first, *rest = diagnosis(result, run, plan)
        lines.append(f"The best run, {name}: {first}")
        lines += [f"  {line}" for line in (*rest, *result.notes)]
    return lines


def lesson_of(plan: Plan, verdict: Verdict) -> Lesson | None:
    """None unless the sweep is a study."""
    section = plan.runs[0].tree.get("lesson")
    return teach(section, verdict) if section and plan.sweep else None


def failures(folder: Path, verdict: Verdict) -> list[str]:
    failed = [run for run in verdict.runs if run.result.error]
    lines = []
    for run in failed[:_MOST_FAILURES]:
        trace = run_files.error_path(folder / run.name).name
        lines.append(f"Failed: {run.name}: {run.result.error} (see its {trace})")
    if len(failed) > _MOST_FAILURES:
        lines.append(f"... {len(failed) - _MOST_FAILURES:,} more in summary.csv")
    return lines


def _extensions(folder: Path, verdict: Verdict) -> list[str]:
    extended = [run for run in verdict.runs if run.extended_to]
    if not extended:
        return []
    longest = max(run.extended_to or 0 for run in extended)
    unit = extended[0].result.unit
    each = (f"{run.name} to {run.extended_to:,} {unit}s" for run in extended)
    fairness = f"Such a run ranks as it stood at {unit} {extended[0].result.length:,}"
    settings = (setting for ranking in verdict.rankings for setting in ranking.settings)
    scored = {run.name for setting in settings for run in setting.finished}
    if any(run.name not in scored for run in extended):
        fairness += ", or not at all if its history lacks the score"
    return [
        f"Trained on for longer than the rest: {listing(each, most=3)}.",
        f"{fairness}.",
        f"To let the rest catch up: {command('resume', short(folder), f'train.{unit}s={longest}')}",
    ]


def _more_runs(folder: Path, plan: Plan, ranking: Ranking) -> list[str]:
    """A grid can grow. An interval cannot, as all its draws would change."""
    if any(key_of(text) in ranking.drawn for text in ranking.wider):
        return _suggestion(plan, ["-m"], [*plan.flags, *amended(plan.arguments, ranking.wider)])
    lines, further, trend = [], ranking.further, ranking.trend
    if trend and ranking.best and (wanted := next_runs(trend)):
        for values in wanted:
            values = [written_like(plan.arguments, text) for text in values]
            lines += _suggestion(plan, ["extend", short(folder), "--only"], values)
        # These go past the same edges with fewer runs, except that of the smallest value.
        is_smallest = ranking.best.values[trend.key] == trend.points[0].value
        further = [text for text in further if is_smallest and key_of(text) == trend.key]
    return lines + (_suggestion(plan, ["extend", short(folder)], further) if further else [])


def _suggestion(plan: Plan, opening: list[str], stored: list[str]) -> list[str]:
    """No command, if what a stranger's folder has `stored` could make it run their code."""
    return [f"Try: {command(*opening, *stored)}"] if plan.can_repeat(stored) else []


def places(folder: Path) -> list[str]:
    path = Path(short(folder))
    if path.parts[:1] == ("outputs",) and _has_few_runs(Path("outputs")):
        options = "--logdir outputs"
    elif _has_few_runs(folder):
        options = f"--logdir {shell_word(str(path))}"
    else:
        options = f"--logdir {shell_word(str(path))} --load_fast=false"
    return [f"Folder:  {path}", f"Curves:  tensorboard {options}"]


def _has_few_runs(folder: Path) -> bool:
    names = (name for _, _, names in os.walk(folder) for name in names if "tfevents" in name)
    return len(list(islice(names, _MOST_OPEN_FILES))) < _MOST_OPEN_FILES


def _paragraphs(*paragraphs: list[str]) -> list[str]:
    """With a blank line between each two."""
    return [line for paragraph in paragraphs if paragraph for line in ("", *paragraph)][1:]
