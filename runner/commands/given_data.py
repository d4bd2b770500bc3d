"""Data that came from Python. A copy is kept with the results, so that they can be resumed."""

import shutil
from pathlib import Path
from typing import Any

from runner.config.overrides import quoted
from runner.data.load import GIVEN_DATA
from runner.display.text import amended
from runner.store.plan import Plan


def store(data: Any, path: Path) -> list[str]:
    """Save the data, so that the run can be resumed. Returns the overrides that read it."""
    import pyarrow.parquet

    from runner.tables import frames

    overrides = ["task=table", "dataset=table", f"dataset.path={GIVEN_DATA}"]
    if isinstance(data, tuple) and len(data) == 2:
        table, features = frames.with_target(*data)
        overrides.append(f"dataset.target={table.column_names[-1]}")
        overrides += [f"dataset.features=[{','.join(features)}]"] if features else []
    else:
        table = frames.to_arrow(data)
    pyarrow.parquet.write_table(table, path, use_dictionary=False)
    return overrides


def keep(given: Path, folder: Path, plan: Plan) -> None:
    """Printed commands then name the copy, so that they work from the shell."""
    path = [f"dataset.path={quoted(str(shutil.copy(given / GIVEN_DATA, folder)))}"]
    plan.arguments = amended(plan.arguments, path)
    for run in plan.runs:
        run.overrides = amended(run.overrides, path)
