"""How every command that trains ends: with the pictures, the page and a summary."""

from dataclasses import dataclass
from pathlib import Path

from runner.display import report, terminal
from runner.display.text import plain
from runner.store import checkpoints, run_files
from runner.store.plan import Plan


@dataclass(frozen=True)
class Finished:
    folder: Path
    lines: list[str]  # the summary for the terminal
    succeeded: bool


def finish(folder: Path, plan: Plan) -> Finished:
    drawn = report.draw(folder, plan)
    verdict = drawn.verdict
    if plan.sweep:
        lines = terminal.sweep_summary(folder, plan, verdict)
    else:
        lines = terminal.run_summary(folder, plan.runs[0], plan)
    lines += drawn.complaints
    _clear_checkpoints(folder, plan)
    return Finished(folder, lines, verdict.count("finished") > 0 and not verdict.count("failed"))


def is_drawn(folder: Path, plan: Plan) -> bool:
    """Whether the pictures and the page show the results as they now are."""
    last = folder / ("report.html" if plan.sweep else "loss.png")
    results = (folder / run.name / run_files.RESULT for run in plan.runs)
    return last.exists() and not any(_is_older(last, result) for result in results)


def redraw_runs(folder: Path, plan: Plan) -> None:
    """Bring up to date the pictures and pages that runs had before they trained on."""
    for run in plan.runs:
        place, result = folder / run.name, folder / run.name / run_files.RESULT
        if _is_older(place / "report.html", result):
            report.draw(place, report.alone(plan, run), page=True)
        elif plan.sweep and _is_older(place / "loss.png", result):
            report.draw(place, report.alone(plan, run))


def show(finished: Finished) -> int:
    """Print the summary, and return the exit status."""
    print(plain("\n".join(finished.lines)), flush=True)
    return 0 if finished.succeeded else 1


def _clear_checkpoints(folder: Path, plan: Plan) -> None:
    """Only once every run has ended."""
    if not (folder / "checkpoints").exists():
        return
    if not any(run_files.is_pending(folder, run) for run in plan.runs):
        checkpoints.clear(folder)


def _is_older(path: Path, other: Path) -> bool:
    return path.exists() and other.exists() and path.stat().st_mtime < other.stat().st_mtime
