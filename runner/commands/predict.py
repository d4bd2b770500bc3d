"""`predict`: applies a stored model to the rows of a file."""

from collections.abc import Sequence
from pathlib import Path

from runner import results
from runner.commands import console
from runner.errors import counted, listing


def main(argv: Sequence[str]) -> int:
    parser = console.parser("predict", "Write a CSV row of predictions for each row of FILE.")
    parser.add_argument(
        "folder", metavar="FOLDER", type=Path, help="a run, or a sweep for its best run"
    )
    parser.add_argument("file", metavar="FILE", type=Path, help="CSV, TSV, xlsx or Parquet")
    keys = "dataset.header, dataset.decimal, dataset.encoding or dataset.sheet, for FILE"
    parser.add_argument("options", metavar="KEY=VALUE", nargs="*", default=[], help=keys)
    args = parser.parse_args(argv)

    pairs = (option.removeprefix("dataset.").partition("=") for option in args.options)
    dialect = {key: {"true": True, "false": False}.get(text, text) for key, _, text in pairs}
    stored = results.load(args.folder)
    run = stored.best if isinstance(stored, results.SweepResult) else stored
    predictions = run.predict(args.file, **dialect)
    print(predictions.to_csv(), end="", flush=True)
    if run is not stored:
        console.remark(f"Predicted with the best run, {run.folder.name}.")
    if predictions.skipped:
        console.remark(f"Skipped {counted(predictions.skipped, 'blank row')} between the others.")
    if predictions.empty:
        rows, columns = counted(predictions.empty, "row"), listing(predictions.unusable_columns)
        console.remark(
            f"No prediction for {rows}: a missing value or unseen category in {columns}."
        )
    return 0
