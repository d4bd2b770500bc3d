"""Draws a folder's pictures and report.html, from its files alone."""

from pathlib import Path

from runner.display import fit_plot, loss_plot, page, paths_plot, sweep_plot, terminal
from runner.store import events, files, history, run_files, sweeps
from runner.store.model import StoredModel
from runner.store.plan import Plan

_MOST_DATASETS = 8  # whose best runs are drawn; `report` draws any other


def draw_run(folder: Path) -> dict[str, bytes]:
    """Write a run's pictures; fit.png last, as the sign that all are there."""
    result = run_files.read_result(folder)
    if result is None or result.status == "failed":
        return {}
    model = StoredModel.read(folder)
    loss = loss_plot.draw(history.read(folder), result)
    fit = fit_plot.draw(model, result.status == "diverged")
    files.write(folder / "loss.png", loss)
    if len(model.outputs) > 1:
        files.write(folder / "fit.gif", fit_plot.animate(model))
    if not (folder / "fit.png").exists():
        events.append_image(folder, "fit", fit, result.epochs)
    files.write(folder / "fit.png", fit)
    return {"The loss by epoch": loss, "The fit": fit}


def summarise(folder: Path, plan: Plan) -> page.Section:
    """Write a folder's pictures and page; report.html last, as the sign that all are there."""
    verdict = sweeps.read_verdict(folder, plan)
    section = page.Section("/".join(folder.resolve().parts[-2:]), [], {}, verdict)
    (_add_sweep if plan.sweep else _add_run)(section, folder, plan)
    runs = {run.name: run for run in plan.runs}
    for ranking in verdict.rankings[:_MOST_DATASETS]:
        if ranking.best:
            name = ranking.best.runs[0].name
            model = StoredModel.read(folder / name)
            if paths := paths_plot.draw(folder, ranking, model, runs[name].config):
                section.pictures[f"Paths over the loss contours, around {name}"] = paths
    files.write(folder / "report.html", page.render([section]))
    return section


def _add_run(section: page.Section, folder: Path, plan: Plan) -> None:
    result, (run,) = run_files.read_result(folder), plan.runs
    assert result is not None
    section.lines.extend(terminal.diagnosis(result, run, plan))
    section.lines.extend([result.error or terminal.recipe(run.config, result), *result.notes])
    section.pictures.update(draw_run(folder))


def _add_sweep(section: page.Section, folder: Path, plan: Plan) -> None:
    verdict = section.verdict
    sweeps.write(folder, verdict)
    picture = sweep_plot.draw(folder, verdict)
    files.write(folder / "sweep.png", picture)
    section.pictures["The score of each setting, and the runs' curves"] = picture
    if verdict.unfinished:
        share = f"{verdict.unfinished:,} of {len(plan.runs):,} runs"
        section.lines.append(f"So far only: {share} are unfinished.")
    for ranking in verdict.rankings[:_MOST_DATASETS]:
        section.lines.extend(terminal.conclusion(folder, plan, ranking))
        if ranking.best:
            name = ranking.best.runs[0].name
            section.pictures[f"The fit of {name}"] = draw_run(folder / name)["The fit"]
