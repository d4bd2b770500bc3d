"""What the page shows of each run once it is chosen. In a large sweep this is most of the work."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.analysis.ranking import Entry
from runner.analysis.result import Result
from runner.analysis.values import describe
from runner.display import terminal
from runner.display.stored import RunCharts, Stored
from runner.display.sweep_charts import SweepCharts
from runner.display.text import short
from runner.display.web import tables
from runner.display.web.packing import Packer
from runner.errors import command

_MOST_ARRAY_BYTES = 2_700_000  # past this, runs go without charts, and the page stays under 10 MB
_MOST_CHARTED_RUNS = 1200
_TABLE_ROWS, _TABLE_ROWS_IN_FULL = 12, 60


def pack(folders: Sequence[SweepCharts], packer: Packer) -> list[int]:
    """Returns the address of each run's panel."""
    runs = [(sweep.stored, run) for sweep in folders for run in sweep.stored.verdict.runs]
    winners = [number for number, (stored, run) in enumerate(runs) if run.name in stored.in_full]
    # In a scattered order, so that a page which runs out of room has charts for runs of every kind.
    scattered = np.random.default_rng(0).permutation(len(runs)).tolist()
    addresses: dict[int, int] = {}
    for number in dict.fromkeys([*winners, *scattered]):
        has_room = len(addresses) < _MOST_CHARTED_RUNS and packer.size < _MOST_ARRAY_BYTES
        addresses[number] = packer.add(_panel(*runs[number], has_room))
    return [addresses[number] for number in range(len(runs))]


def diagnosis(stored: Stored, name: str, result: Result) -> list[str]:
    if result.error:
        return [f"The run failed: {result.error}"]
    return [*terminal.diagnosis(result, stored.planned[name], stored.plan), *result.notes]


def _panel(stored: Stored, run: Entry, has_room: bool) -> dict[str, Any]:
    name, result = run.name, stored.result(run.name)
    lines = diagnosis(stored, name, result)
    if not has_room:
        lines.append("This page has no room for the run's charts.")
        lines.append(f"Try: {command('report', short(stored.folder / name))}")
    most_rows = _TABLE_ROWS_IN_FULL if name in stored.in_full else _TABLE_ROWS
    return {
        "name": name,
        "values": describe(run.values),
        "status": result.status,
        "outcome": (result.diagnosis or result.status).replace("_", " "),
        "unit": result.axis,
        "lines": lines,
        "tables": tables.of_run(result, most_rows) if has_room else [],
        "charts": stored.charts(name, result) if has_room else RunCharts(),
    }
