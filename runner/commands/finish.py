"""How every command that trains ends: with the pictures, the page and a summary."""

from dataclasses import dataclass
from pathlib import Path

from runner.display import report, terminal
from runner.display.text import plain
from runner.store import checkpoints, sweeps
from runner.store.plan import Plan


@dataclass(frozen=True)
class Finished:
    folder: Path
    lines: list[str]  # the summary for the terminal
    succeeded: bool


def finish(folder: Path, plan: Plan) -> Finished:
    if plan.sweep:
        verdict = report.summarise(folder, plan).verdict
        lines = terminal.sweep_summary(folder, plan, verdict)
    else:
        report.draw_run(folder)
        verdict = sweeps.read_verdict(folder, plan)
        lines = terminal.run_summary(folder, plan.runs[0], plan)
    if verdict.count("finished") + verdict.count("diverged") == len(plan.runs):
        checkpoints.clear(folder)
    return Finished(folder, lines, verdict.count("finished") > 0 and not verdict.count("failed"))


def show(finished: Finished) -> int:
    """Print the summary, and return the exit status."""
    print(plain("\n".join(finished.lines)), flush=True)
    return 0 if finished.succeeded else 1
