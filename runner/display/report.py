"""Draws a folder's pictures and report.html, from its files alone."""

from dataclasses import replace
from pathlib import Path

from runner.display import painter
from runner.display.charts.marks import Chart
from runner.display.stored import Detail, Stored
from runner.display.sweep_charts import SweepCharts
from runner.display.terminal import LESSON_PICTURE
from runner.errors import UserError
from runner.store import events, files, sweeps, tensorboard
from runner.store.plan import ITSELF, Plan, PlannedRun

PAGE = "report.html"


def draw(folder: Path, plan: Plan, page: bool = False) -> Stored:
    """Write the pictures, and the page if it is a sweep or `page` is set.

    A run's loss.png and a sweep's page are written last, as the sign that all are there.
    """
    verdict = sweeps.read_verdict(folder, plan)
    stored = Stored(folder, plan, verdict, Detail.among(len(verdict.runs)))
    sweep = SweepCharts(stored)
    wanted = _pictures(sweep)
    collect = painter.order([(charts, path.suffix == ".gif") for path, charts in wanted.items()])

    if plan.sweep:
        sweeps.write(folder, verdict)
    tensorboard.agree_with(folder, plan, verdict)
    html = None
    if plan.sweep or page:
        from runner.display.web.page import render  # Jinja takes a moment to import

        html = render([sweep])
    for path, picture in zip(wanted, collect(), strict=True):
        _write(stored, path, picture)
    if html:
        files.write(folder / PAGE, html)
    return stored


def alone(plan: Plan, run: PlannedRun) -> Plan:
    """The plan of one run's own folder."""
    return replace(plan, sweep=False, runs=[replace(run, name=ITSELF)])


def _pictures(sweep: SweepCharts) -> dict[Path, list[Chart]]:
    stored, pictures = sweep.stored, {}
    if stored.plan.sweep:
        pictures[stored.folder / "sweep.png"] = sweep.for_png
        pictures[stored.folder / LESSON_PICTURE] = sweep.lesson_charts
    for name in sorted(stored.in_full):
        folder, result = files.inside(stored.folder, name), stored.result(name)
        if result.status != "failed":  # refuse a damaged file, rather than spoil a good picture
            stored.history(name)
            stored.staged(name, result)
        charts = stored.charts(name, result)
        pictures[folder / "path.png"] = charts.path
        pictures[folder / "fit.gif"] = list(charts.frames.values())
        pictures[folder / "fit.png"] = charts.fit
        pictures[folder / "loss.png"] = charts.curves
    return {path: charts for path, charts in pictures.items() if charts}


def _write(stored: Stored, path: Path, picture: bytes | str) -> None:
    """In place of a picture that failed goes one that says so."""
    if isinstance(picture, str):
        excuse = stored.excuse(path.name, UserError(picture))
        (picture,) = painter.paint([([excuse], path.suffix == ".gif")])
    if isinstance(picture, str):
        return
    if path.name == "fit.png":
        time = stored.result(str(path.parent.relative_to(stored.folder))).time
        events.append_image(path.parent, "fit", picture, time)
    files.write(path, picture)
