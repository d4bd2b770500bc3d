"""`list`: a line for each stored run or sweep."""

import time
from collections.abc import Sequence
from pathlib import Path

from runner.analysis.values import key_of
from runner.commands import console
from runner.display.text import clipped, plain, short, table
from runner.errors import UserError
from runner.store import catalogue

# Other columns show these.
_SHOWN = ("task", "dataset.path", "dataset.target", "hydra.run.dir", "hydra.sweep.dir")
_LONGEST_PATH = 4096  # a folder's name is for pasting, so it is never cut
_LONGEST_DATA = 32
_LONGEST_OVERRIDES = 64


def main(argv: Sequence[str]) -> int:
    parser = console.parser("list", "Show the runs and sweeps under a folder, oldest first.")
    parser.add_argument("folder", metavar="FOLDER", type=Path, nargs="?", help="default: outputs")
    given = parser.parse_args(argv).folder

    if given and not given.is_dir():
        raise UserError(f"There is no folder {given}. Name one that holds runs, such as outputs.")
    root = given or Path("outputs")
    summaries = catalogue.summaries(root)
    header = ["when", "folder", "data", "status", "score", "overrides"]
    lines = table([header, *map(_row, summaries)], left=len(header), longest=_LONGEST_PATH)
    print(plain("\n".join(lines) if summaries else f"There are no runs under {root}."))
    return 0


def _row(summary: catalogue.FolderSummary) -> list[str]:
    overrides = [text for text in summary.arguments if key_of(text) not in _SHOWN]
    task = [f"task={summary.task}"] if summary.task else []
    return [
        time.strftime("%Y-%m-%d %H:%M", time.localtime(summary.time)),
        short(summary.folder),
        clipped(summary.data, _LONGEST_DATA),
        summary.status,
        "" if summary.score is None else f"{summary.metric} {summary.score:.4g}",
        clipped(" ".join([*task, *overrides]), _LONGEST_OVERRIDES),
    ]
