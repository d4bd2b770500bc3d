"""Data that came from Python. A copy is kept with the results, so that they can be resumed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.config.overrides import quoted
from runner.data.load import GIVEN_ARRAYS, GIVEN_DATA, Loader
from runner.display.text import amended
from runner.store import files
from runner.store.plan import Plan, PlannedRun
from runner.tables.table import Table


def store(data: Any, path: Path) -> list[str]:
    """Save the data at `path`, or arrays beside it. Returns the overrides that read it."""
    from runner.tables import arrays, frames  # these import the table libraries
    from runner.tables.files import parquet_bytes

    if frames.is_pair(data) and arrays.holds_numbers(data[0]):
        path.with_name(GIVEN_ARRAYS).write_bytes(arrays.npz_bytes(*data))
        return ["task=table", "dataset=arrays", f"dataset.path={GIVEN_ARRAYS}"]
    overrides = ["task=table", "dataset=table", f"dataset.path={GIVEN_DATA}"]
    if frames.is_pair(data):
        table, features = frames.with_target(*data)
        overrides.append(f"dataset.target={table.column_names[-1]}")
        if features:
            overrides += [f"dataset.features=[{','.join(features)}]", "dataset.totals=false"]
    else:
        table = frames.to_arrow(data)
    path.write_bytes(parquet_bytes(table, withheld=[]))
    return overrides


def keep(given: Path, folder: Path, plan: Plan, example: PlannedRun | None = None) -> None:
    """Printed commands then name the copy, so that they work from the shell.

    Where a sweeper has yet to propose the runs, `example` stands for the columns that they use.
    """
    if (given / GIVEN_ARRAYS).exists():
        name, content = GIVEN_ARRAYS, (given / GIVEN_ARRAYS).read_bytes()
    else:
        runs = plan.runs or ([example] if example else [])
        name, content = GIVEN_DATA, _columns_in_use(given, runs, Path(plan.origin))
    files.write(folder / name, content)
    path = [f"dataset.path={quoted(str(folder / name))}"]
    plan.arguments = amended(plan.arguments, path)
    for run in plan.runs:
        run.overrides = amended(run.overrides, path)


def _columns_in_use(given: Path, runs: Sequence[PlannedRun], origin: Path) -> bytes:
    from runner.tables.files import parquet_bytes, read
    from runner.tables.options import Dialect
    from runner.tables.sheet import Wanted

    sheet = read(given / GIVEN_DATA, Wanted(), Dialect())
    loader, used = Loader(origin, given), set()
    datasets = {repr(run.tree["dataset"]): run for run in runs}
    for run in datasets.values():
        table = loader.rows(run.config.dataset)
        assert isinstance(table, Table)
        columns = *table.features, table.target, table.group, table.time
        used |= {column.name for column in columns if column}
    kept = [at for at, name in enumerate(sheet.names) if name in used or not runs]
    withheld = [name for at, name in enumerate(sheet.names) if at not in kept]
    return parquet_bytes(sheet.table.select(kept), withheld)
