"""`export`: writes a model as one file that predicts by itself."""

from collections.abc import Sequence
from pathlib import Path

from runner import results
from runner.commands import console


def main(argv: Sequence[str]) -> int:
    parser = console.parser("export", "Write a model as one file, with its frozen weights.")
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="a run, or a sweep's best")
    parser.add_argument("file", metavar="FILE.pt", type=Path)
    args = parser.parse_args(argv)

    stored = results.load(args.folder)
    (stored.best if isinstance(stored, results.SweepResult) else stored).export(args.file)
    print(f"Wrote {args.file}.")
    return 0
