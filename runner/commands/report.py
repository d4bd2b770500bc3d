"""`report`: draws stored runs and sweeps."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner.commands import console
from runner.display import page, sweep_plot
from runner.display.report import summarise
from runner.display.text import short
from runner.store import files, folders
from runner.store.plan import ITSELF, locate


def main(argv: Sequence[str]) -> int:
    parser = console.parser(
        "report", "Draw the plots and report.html of runs and sweeps, side by side."
    )
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="+")
    args = parser.parse_args(argv)

    print(f"Report:  {short(report(args.folders))}")
    return 0


def report(given: Sequence[Path]) -> Path:
    """The page for one folder lies in it. That for several is a new one under outputs/reports/."""
    sections = []
    for folder, (root, plan, run) in [(folder, locate(folder)) for folder in given]:
        if run:
            plan = replace(plan, sweep=False, runs=[replace(run, name=ITSELF)])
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
    wanted = Path("outputs/reports", time.strftime("%Y-%m-%d_%H-%M-%S"))
    with folders.claim(wanted, named=False) as folder:
        files.write(folder / "report.html", content)
    return folder / "report.html"
