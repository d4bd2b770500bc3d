"""`report`: draws stored runs and sweeps."""

import errno
import time
from collections.abc import Sequence
from pathlib import Path

from runner.commands import console
from runner.display import report as drawing
from runner.display.stored import Detail, Stored
from runner.display.sweep_charts import SweepCharts
from runner.display.text import short
from runner.display.web.page import render
from runner.errors import UserError
from runner.store import files, folders, opening, run_files, sweeps
from runner.store.plan import Plan, locate

_SHARED_PAGES = Path("outputs/reports")
_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)


def main(argv: Sequence[str]) -> int:
    parser = console.parser(
        "report", "Draw the plots and report.html of runs and sweeps, side by side."
    )
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="+")
    console.add_trust_flag(parser)
    args = parser.parse_args(argv)

    if args.trust:
        for folder in _wanted(args.folders):
            opening.approve(folder)
    print(f"Report:  {short(report(args.folders))}")
    return 0


def report(given: Sequence[Path]) -> Path:
    """The page for one folder lies in it, if it can be written. Any other is a new one."""
    located = {folder: _locate(folder) for folder in _wanted(given)}
    if len(located) == 1:
        ((folder, (root, plan)),) = located.items()
        if _draw_in_place(folder, root, plan, page=True):
            return folder / drawing.PAGE
        return _shared_page({folder: plan}, [])

    ready = {}
    for folder, (root, plan) in located.items():
        if any((folder / run.name / run_files.RESULT).exists() for run in plan.runs):
            ready[folder] = plan
            if not (folder / ("sweep.png" if plan.sweep else "loss.png")).exists():
                _draw_in_place(folder, root, plan, page=False)
    if not ready:
        raise UserError("None of these folders has a result yet. Finish them with `resume`.")
    return _shared_page(ready, [folder for folder in located if folder not in ready])


def _wanted(given: Sequence[Path]) -> Sequence[Path]:
    distinct = {folder.resolve(): folder for folder in given}.values()
    return [folder for folder in distinct if not _is_no_run(folder)] or given[:1]


def _is_no_run(path: Path) -> bool:
    """A pattern such as outputs/*/* also matches files, and the folders of earlier shared pages."""
    if not path.is_dir():
        return path.exists()
    return [entry.name for entry in path.glob("[!.]*")] == [drawing.PAGE]


def _locate(folder: Path) -> tuple[Path, Plan]:
    """The folder to lock, and a plan of this folder alone."""
    root, plan, run = locate(folder)
    return root, drawing.alone(plan, run) if run else plan


def _draw_in_place(folder: Path, root: Path, plan: Plan, page: bool) -> bool:
    """False if the folder is read-only."""
    try:
        with folders.locked(root):
            for complaint in drawing.draw(folder, plan, page).complaints:
                console.remark(complaint)
    except OSError as error:
        if error.errno not in _READ_ONLY:
            raise
        return False
    return True


def _shared_page(plans: dict[Path, Plan], unfinished: list[Path]) -> Path:
    verdicts = {folder: sweeps.read_verdict(folder, plan) for folder, plan in plans.items()}
    detail = Detail.among(sum(len(verdict.runs) for verdict in verdicts.values()))
    sections, runs_so_far = [], 0
    for folder, verdict in verdicts.items():
        sections.append(SweepCharts(Stored(folder, plans[folder], verdict, detail), runs_so_far))
        runs_so_far += len(verdict.runs)
    content = render(sections, unfinished)
    with folders.claim(_SHARED_PAGES / time.strftime("%Y-%m-%d_%H-%M-%S"), named=False) as folder:
        files.write(folder / drawing.PAGE, content)
    return folder / drawing.PAGE
