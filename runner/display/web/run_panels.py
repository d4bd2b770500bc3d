"""What the page shows of each run once it is chosen. In a large sweep this is most of the work."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.analysis.ranking import Entry
from runner.analysis.result import Result
from runner.analysis.values import describe
from runner.display import terminal
from runner.display.cores import Cores
from runner.display.stored import RunCharts, Stored
from runner.display.sweep_charts import SweepCharts
from runner.display.text import short
from runner.display.web import tables
from runner.display.web.packing import Address, Packer, Parcel
from runner.errors import command

_MOST_ARRAY_BYTES = 2_700_000  # past this, runs go without charts, and the page stays under 10 MB
_MOST_CHARTED_RUNS = 1200
_RUNS_A_CORE = 150  # at least; fewer are packed in about the time that a process takes to start
_MOST_CORES = 6  # as each parcel has its own copy of the arrays that its runs share
_TABLE_ROWS, _TABLE_ROWS_IN_FULL = 12, 60


def pack(
    folders: Sequence[SweepCharts], packer: Packer, cores: Cores
) -> tuple[list[Address], list[Parcel]]:
    """Each run's address, and all the page's parcels, beginning with that of `packer`."""
    runs = [(sweep.stored, run) for sweep in folders for run in sweep.stored.verdict.runs]
    addresses = {
        number: packer.add(_panel(stored, run, has_room=packer.size < _MOST_ARRAY_BYTES))
        for number, (stored, run) in enumerate(runs)
        if run.name in stored.in_full
    }
    # In a scattered order, so that a page which runs out of room has charts for runs of every kind.
    scattered = np.random.default_rng(0).permutation(len(runs)).tolist()
    rest = [number for number in scattered if number not in addresses]
    pieces = max(1, min(cores.available, _MOST_CORES, len(rest) // _RUNS_A_CORE))
    most_bytes = (_MOST_ARRAY_BYTES - packer.size) / pieces
    most_runs = (_MOST_CHARTED_RUNS - len(addresses)) / pieces

    def fill(piece: int) -> tuple[dict[int, Address], Parcel]:
        own, found = Packer(1 + piece, earlier=packer), dict[int, Address]()
        for number in rest[piece::pieces]:
            has_room = len(found) < most_runs and own.size < most_bytes
            stored, run = runs[number]
            found[number] = own.add(_panel(stored, run, has_room))
        return found, own.sealed()

    parcels = [packer.sealed()]
    for found, parcel in cores.gather(fill, pieces) if pieces > 1 else [fill(0)]:
        addresses |= found
        parcels.append(parcel)
    return [addresses[number] for number in range(len(runs))], parcels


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
        "lines": lines,
        "tables": tables.of_run(result, most_rows) if has_room else [],
        "charts": stored.charts(name, result) if has_room else RunCharts(),
    }
