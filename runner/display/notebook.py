"""A run or a sweep as a notebook shows it: the terminal's summary, with real tables and plots."""

import base64
from html import escape
from pathlib import Path

from runner.analysis.result import Result
from runner.analysis.values import describe
from runner.analysis.verdict import Verdict
from runner.display import grids, painter, report, terminal
from runner.display.stored import Detail, Stored
from runner.display.text import number, short
from runner.store import files, sweeps
from runner.store.plan import ITSELF, Plan, PlannedRun

_MOST_RANKINGS = 8  # each brings a picture, which is saved in the notebook

# Jupyter reads text between dollar signs as LaTeX, except inside these classes.
_WRAPPER = '<div class="tex2jax_ignore mathjax_ignore">{}</div>'


def run_html(folder: Path, result: Result, run: PlannedRun, plan: Plan) -> str:
    if result.status == "failed":
        return _WRAPPER.format(_lines(terminal.run_summary(folder, run, plan)))
    blocks = [
        _lines(terminal.introduction(result, run)),
        _lines(terminal.diagnosis(result, run, plan)),
        _table(grids.score_rows(result)),
        _table(grids.confusion_rows(result)),
        _table(grids.parameter_rows(result)),
        *_drawn(folder, result, report.alone(plan, run)),
        _lines([f"Folder: {short(folder)}"]),
    ]
    return _WRAPPER.format("".join(blocks))


def sweep_html(folder: Path, plan: Plan, verdict: Verdict) -> str:
    blocks = [_lines(terminal.overview(folder, plan, verdict))]
    for ranking in verdict.rankings[:_MOST_RANKINGS]:
        if ranking.label:
            blocks.append(_lines([f"With {describe(ranking.label)}:"]))
        blocks.append(_lines(terminal.conclusion(folder, plan, ranking)))
        blocks.append(_table(grids.ranking_rows(ranking)))
        if ranking.best:
            name = ranking.best.runs[0].name
            blocks.append(_picture(folder / name / "fit.png", f"The fit of {name}"))
    blocks.append(_picture(folder / "sweep.png", "The score of each setting, and the curves"))
    if lesson := terminal.lesson_of(plan, verdict):
        blocks.append(_lines(lesson.lines))
        blocks.append(_picture(folder / terminal.LESSON_PICTURE, "The lesson"))
    page = f"Everything is in {short(folder / report.PAGE)}"
    blocks.append(_lines([*terminal.failures(folder, verdict), page]))
    return _WRAPPER.format("".join(blocks))


def _lines(lines: list[str]) -> str:
    text = "\n".join(lines)
    return f'<p style="white-space: pre-wrap">{escape(text)}</p>'


def _table(rows: grids.Rows) -> str:
    if not rows:
        return ""
    header, *body = grids.abridged(rows)
    if len(body) < len(rows) - 1:
        body.insert(-1, ["..."] * len(header))
    lines = "".join(_row(row, "td") for row in body)
    return f"<table><thead>{_row(header, 'th')}</thead><tbody>{lines}</tbody></table>"


def _row(cells: list[object], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(number(cell))}</{tag}>" for cell in cells) + "</tr>"


def _drawn(folder: Path, result: Result, plan: Plan) -> list[str]:
    """A run's pictures, drawn afresh, as most runs of a sweep have none stored."""
    stored = Stored(folder, plan, sweeps.read_verdict(folder, plan), Detail.among(1))
    charts = stored.charts(ITSELF, result)
    wanted = {"The curves": charts.curves, "The fit": charts.fit, "The path": charts.path}
    wanted = {description: panels for description, panels in wanted.items() if panels}
    pictures = painter.paint([(panels, False) for panels in wanted.values()])
    return [
        _image(picture, description) if isinstance(picture, bytes) else _lines([picture])
        for description, picture in zip(wanted, pictures, strict=True)
    ]


def _picture(path: Path, description: str) -> str:
    return _image(files.read(path), description) if files.is_plain(path) else ""


def _image(png: bytes, description: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    size = "max-height: 24em; max-width: 100%"
    return f'<img alt="{escape(description)}" src="{source}" style="{size}">'
