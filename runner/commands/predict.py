"""`predict`: applies a stored model to the rows of a file."""

import argparse
import csv
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from runner import results
from runner.commands import console
from runner.data.notes import by_column
from runner.errors import UserError, counted, listing
from runner.store import files

if TYPE_CHECKING:
    from runner.predict.predictions import Predictions

_NOT_CSV = (".xlsx", ".xls", ".xlsm", ".ods", ".parquet", ".pq", ".npy", ".npz", ".gz", ".pt")


def main(argv: Sequence[str]) -> int:
    args = _parser().parse_intermixed_args(argv)
    pairs = (option.removeprefix("dataset.").partition("=") for option in args.options)
    flags = {"true": True, "false": False}
    dialect: dict[str, object] = {key: flags.get(text, text) for key, _, text in pairs}
    if str(dialect.get("label_rows")).isdecimal():
        dialect["label_rows"] = int(str(dialect["label_rows"]))
    keep = [name.strip() for name in next(csv.reader([args.keep]), [])]
    if args.output:
        _check_output(args.output, args.file, args.force)

    stored = results.load(args.folder, args.trust)
    predictions = stored.predict(args.file, keep=keep, **dialect)
    if args.output:
        # Excel takes a file for UTF-8 only if it starts with a byte order mark.
        files.write(args.output, predictions.to_csv().encode("utf-8-sig"))
        console.remark(f"Wrote {counted(len(predictions), 'prediction')} to {args.output}.")
    else:
        sys.stdout.buffer.write(predictions.to_csv().encode())  # UTF-8 loses no label
        sys.stdout.flush()
    if isinstance(stored, results.RunResult) and stored.status != "finished":
        console.remark(
            f"That run was {stored.status} at {stored.unit} {stored.length:,}, before its end."
        )
    for remark in _remarks(predictions, isinstance(stored, results.SweepResult)):
        console.remark(remark)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = console.parser("predict", "Write a CSV row of predictions for each row of FILE.")
    parser.add_argument(
        "folder", metavar="FOLDER", type=Path, help="a run, its model.pt, or a sweep"
    )
    parser.add_argument("file", metavar="FILE", type=Path, help="CSV, TSV, xlsx, Parquet or .npy")
    keys = "dataset.header, .separator, .decimal, .encoding or .sheet, for FILE"
    parser.add_argument("options", metavar="KEY=VALUE", nargs="*", default=[], help=keys)
    parser.add_argument("--keep", metavar="A,B", default="", help="copy these columns of FILE")
    parser.add_argument(
        "-o", "--output", metavar="CSV", type=Path, help="write to this file, for Excel too"
    )
    parser.add_argument("--force", action="store_true", help="replace that file if it exists")
    console.add_trust_flag(parser)
    return parser


def _check_output(output: Path, source: Path, force: bool) -> None:
    if output.suffix.lower() in _NOT_CSV or output.is_dir():
        raise UserError(f"-o writes CSV, which {output} would not be. Name a .csv file.")
    if not output.parent.is_dir():
        raise UserError(f"There is no folder {output.parent} to write {output.name} in. Make it.")
    if not output.exists() and not output.is_symlink():
        return
    if output.exists() and source.exists() and output.samefile(source):
        raise UserError(f"-o {output} would overwrite the input. Name another file.")
    if not output.is_file():
        raise UserError(f"-o {output} is not a plain file. Name another, or leave -o out.")
    if output.stat().st_size and not force:
        raise UserError(f"{output} exists. Name another file, or add --force to replace it.")


def _remarks(predictions: "Predictions", of_sweep: bool) -> Iterator[str]:
    runs, missing, unknown = predictions.runs, predictions.missing, predictions.unknown
    if len(runs) > 1:
        names = listing((run.name for run in runs), most=3)
        yield f"Averaged the best setting's {len(runs)} runs: {names}."
    elif of_sweep:
        yield f"Predicted with the best run, {runs[0].name}."
    if predictions.skipped:
        yield f"Left {counted(predictions.skipped, 'line')} without data blank."
    if predictions.empty:
        rows, columns = counted(predictions.empty, "row"), listing(missing | unknown)
        yield f"No prediction for {rows}: a missing value or unseen category in {columns}."
        return
    if missing:
        yield f"Filled {counted(sum(missing.values()), 'missing value')} (in {by_column(missing)})."
    if unknown:
        cells = counted(sum(unknown.values()), "cell")
        yield f"Pooled {cells} of a rare or unseen category (in {by_column(unknown)})."
