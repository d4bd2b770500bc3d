"""The summaries that end a run and a sweep."""

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from runner.analysis.result import SPLIT_PREFIXES, Result
from runner.analysis.verdict import Ranking, Verdict, explain, show
from runner.config.schema import Config
from runner.display.recipe import recipe
from runner.display.text import amended, command, short, table
from runner.errors import counted
from runner.store import history, run_files
from runner.store.plan import Plan, PlannedRun

_MOST_ROWS = 20
_SCORES = {"loss": "loss", "accuracy": "accuracy", "auc": "AUC", "r2": "R²", "rmse": "RMSE"}


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[float], None]]:
    """Appears only on a terminal, and only once the work has taken a moment."""
    if not sys.stderr.isatty():
        yield lambda runs: None
        return
    from tqdm import tqdm

    layout = (
        f"Training {counted(total, 'run')} " + "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    )
    with tqdm(total=total + 1e-6, bar_format=layout, delay=0.5, leave=False, miniters=0) as bar:
        yield bar.update


def run_summary(folder: Path, run: PlannedRun, plan: Plan) -> list[str]:
    result = run_files.read_result(folder)
    assert result is not None
    if result.status == "failed":
        return [f"The run failed: {result.error}", f"Traceback: {short(folder / 'error.txt')}"]
    sections = [
        [recipe(run.config, result), _rows(result), *result.notes, *_fold(run.config)],
        _history(history.read(folder)),
        _scores(result) if result.status == "finished" else [],
        _confusion(result),
        _parameters(result) if result.status == "finished" else [],
        diagnosis(result, run, plan),
        _where(folder),
    ]
    return [line for section in sections if section for line in ("", *section)][1:]


def sweep_summary(folder: Path, plan: Plan, verdict: Verdict) -> list[str]:
    outcomes = [
        f"{verdict.count(status):,} {status}"
        for status in ("finished", "diverged", "failed", "interrupted")
        if verdict.count(status)
    ]
    lines = [f"{counted(len(plan.runs), 'run')}: {', '.join(outcomes)}."]
    if verdict.unfinished:
        lines.append(f"{verdict.unfinished:,} are unfinished: {command('resume', short(folder))}")
    for ranking in verdict.rankings[:_MOST_ROWS]:
        lines += ["", *_ranked(ranking), "", *conclusion(folder, plan, ranking)]
    if len(verdict.rankings) > 1:
        lines += [
            "",
            "The datasets or their usable rows differ, so each has its own best; see verdict.json.",
        ]
    for run in verdict.runs:
        if run.result.error:
            lines.append(f"Failed: {run.name}: {run.result.error} (see its error.txt)")
    return [*lines, "", *_where(folder), f"Report:  {short(folder / 'report.html')}"]


def diagnosis(result: Result, run: PlannedRun, plan: Plan) -> list[str]:
    first, *rest = result.explanation or ["It has not finished."]
    lines = [
        f"{(result.diagnosis or result.status).replace('_', ' ').capitalize()}. {first}",
        *rest,
    ]
    if result.advice:
        lines.append(f"Try: {command(*plan.flags, *amended(run.overrides, result.advice))}")
    return lines


def conclusion(folder: Path, plan: Plan, ranking: Ranking) -> list[str]:
    """The verdict on one dataset, and the best run's own diagnosis."""
    lines = explain(ranking)
    if ranking.wider:
        lines.append(f"Try: {command(*plan.flags, '-m', *amended(plan.arguments, ranking.wider))}")
    if ranking.best:
        name = ranking.best.runs[0].name
        run, result = (
            next(j for j in plan.runs if j.name == name),
            run_files.read_result(folder / name),
        )
        assert result is not None
        first, *rest = diagnosis(result, run, plan)
        lines += [
            f"The best run, {name}: {first}",
            *(f"  {line}" for line in (*rest, *result.notes)),
        ]
    return lines


def _rows(result: Result) -> str:
    return "Rows: " + ", ".join(f"{count:,} {name}" for name, count in result.rows.items() if count)


def _fold(config: Config) -> list[str]:
    fold, folds = config.dataset.fold, config.dataset.folds
    sweep = f"-m 'dataset.fold=range({folds})'"
    return [f"This is fold {fold} alone. To cross-validate, add {sweep}."] if folds else []


def _history(rows: history.History) -> list[str]:
    names = [name for name in rows if name.startswith(SPLIT_PREFIXES)]
    picked = np.unique(np.linspace(0, len(rows["epoch"]) - 1, 11).round().astype(int))
    body = [[int(rows["epoch"][i]), *(float(rows[name][i]) for name in names)] for i in picked]
    return table([["epoch", *names], *body], left=0)


def _scores(result: Result) -> list[str]:
    shown = ("loss", "accuracy", "auc") if result.classes else ("loss", "r2", "rmse")
    guessed = "accuracy" if result.classes else "rmse"
    guess = "accuracy of the commonest class" if result.classes else "RMSE of the mean"
    body = [
        [
            split,
            *(result.metrics.get(f"{split}_{name}") for name in shown),
            result.baseline.get(f"{split}_{guessed}"),
        ]
        for split in ("train", "val", "test")
        if result.rows[split]
    ]
    corner = "final" if result.best_epoch is None else f"epoch {result.best_epoch}"
    return table([[corner, *(_SCORES[name] for name in shown), guess], *body])


def _confusion(result: Result) -> list[str]:
    if not result.confusion or not result.classes or len(result.classes) > 12:
        return []
    header = [f"{result.last_split} confusion matrix", *(f"predicted {c}" for c in result.classes)]
    body = [[f"actual {c}", *row] for c, row in zip(result.classes, result.confusion, strict=True)]
    return table([header, *body])


def _parameters(result: Result) -> list[str]:
    if result.weights is None:
        return []
    names = [*result.weights, "bias"]
    learned = [*result.weights.values(), result.bias]
    if isinstance(result.bias, list):
        header, columns = list(result.classes or ()), list(zip(*learned, strict=True))[:12]
    else:
        header, columns = ["learned"], [tuple(learned)]
        for title, known in (("true", result.truth), ("optimum", result.optimum)):
            if known:
                header.append(title)
                columns.append((*known["weights"].values(), known["bias"]))
            if known and title == "true":
                header.append("error")
                columns.append(tuple(f"{a - b:+.2g}" for a, b in zip(*columns, strict=True)))
    body = [list(row) for row in zip(names, *columns, strict=True)]
    return _abridged(table([["parameter", *header[:12]], *body]), "result.json")


def _ranked(ranking: Ranking) -> list[str]:
    keys = list(ranking.settings[0].values)
    repeats = any(len(setting.runs) > 1 for setting in ranking.settings)
    header = [
        "rank",
        *keys,
        ranking.metric,
        *(["spread", "diverged or failed"] if repeats else ["diagnosis"]),
    ]
    body = []
    for rank, setting in enumerate(ranking.settings, 1):
        result, values = setting.runs[0].result, setting.values
        rest = [setting.spread, f"{setting.lost} of {len(setting.runs)}"]
        body.append(
            [
                rank,
                *(show(values.get(key)) for key in keys),
                setting.mean if setting.scores else None,
                *(rest if repeats else [result.diagnosis or result.status]),
            ]
        )
    return _abridged(table([header, *body], left=0), "summary.csv")


def _abridged(lines: list[str], file: str) -> list[str]:
    """A table's header, its first rows and its last."""
    hidden = len(lines) - 1 - _MOST_ROWS
    if hidden <= 5:
        return lines
    return [*lines[:_MOST_ROWS], f"  ... {hidden:,} more in {file}", lines[-1]]


def _where(folder: Path) -> list[str]:
    path = Path(short(folder))
    logdir = "outputs" if path.parts[:1] == ("outputs",) else str(path)
    return [f"Folder:  {path}", f"Curves:  tensorboard --logdir {shlex.quote(logdir)}"]
