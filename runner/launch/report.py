"""Draws a folder's pictures and report.html, from its files alone."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner.display import fit_plot, loss_plot, page, paths_plot, sweep_plot, terminal
from runner.store import events, files, folders, history, runs, sweeps
from runner.store.model import StoredModel
from runner.store.plan import ITSELF, Plan, locate

_MOST_DATASETS = 8  # whose best runs are drawn; `report` draws any other


def draw_run(folder: Path) -> dict[str, bytes]:
    """Write a run's pictures; fit.png last, as the sign that all are there."""
    result = runs.read_result(folder)
    if result is None or result.status == "failed":
        return {}
    model = StoredModel.read(folder)
    loss, fit = (
        loss_plot.draw(history.read(folder), result),
        fit_plot.draw(model, result.status == "diverged"),
    )
    files.write(folder / "loss.png", loss)
    if len(model.outputs) > 1:
        files.write(folder / "fit.gif", fit_plot.animate(model))
    if not (folder / "fit.png").exists():
        events.append_image(folder, "fit", fit, result.epochs)
    files.write(folder / "fit.png", fit)
    return {"The loss by epoch": loss, "The fit": fit}


def summarise(folder: Path, plan: Plan) -> page.Section:
    """Write a folder's pictures and page; report.html last, as the sign that all are there."""
    verdict, jobs = sweeps.read_verdict(folder, plan), {job.name: job for job in plan.jobs}
    lines, pictures = [], {}
    if plan.sweep:
        sweeps.write(folder, verdict)
        pictures["The score of each setting, and the runs' curves"] = picture = sweep_plot.draw(
            folder, verdict
        )
        files.write(folder / "sweep.png", picture)
    else:
        result = runs.read_result(folder)
        assert result is not None
        lines = terminal.diagnosis(result, plan.jobs[0], plan)
        lines += [result.error or terminal.recipe(plan.jobs[0].config, result), *result.notes]
    if plan.sweep and verdict.unfinished:
        lines.append(f"So far only: {verdict.unfinished:,} of {len(jobs):,} runs are unfinished.")
    for ranking in verdict.rankings[:_MOST_DATASETS]:
        best = ranking.settings[0].runs[0]
        lines += terminal.conclusion(folder, plan, ranking) if plan.sweep else []
        if ranking.best or not plan.sweep:
            drawn = draw_run(folder / best.name)
            pictures |= {
                f"{text}: {best.name}": png
                for text, png in drawn.items()
                if not plan.sweep or text == "The fit"
            }
        if ranking.best:
            model = StoredModel.read(folder / best.name)
            if paths := paths_plot.draw(folder, ranking, model, jobs[best.name].config):
                pictures[f"Paths over the loss contours: {best.name}"] = paths
    section = page.Section("/".join(folder.resolve().parts[-2:]), lines, pictures, verdict)
    files.write(folder / "report.html", page.render([section]))
    return section


def report(given: Sequence[Path]) -> Path:
    """The page for one folder lies in it. That for several is a new one under outputs/reports/."""
    sections = []
    for folder, (root, plan, job) in [(folder, locate(folder)) for folder in given]:
        if job:
            plan = replace(plan, sweep=False, jobs=[replace(job, name=ITSELF)])
        with folders.locked(root):
            sections.append(summarise(folder, plan))
    if len(given) == 1:
        return given[0] / "report.html"
    bests = {
        section.title: (folder, best.runs[0])
        for folder, section in zip(given, sections, strict=True)
        if (best := section.verdict.rankings[0].best)
    }
    content = page.render(sections, sweep_plot.draw_best_curves(bests) if bests else None)
    with folders.claim(
        Path("outputs/reports", time.strftime("%Y-%m-%d_%H-%M-%S")), named=False
    ) as folder:
        files.write(folder / "report.html", content)
    return folder / "report.html"
