"""What heads a page of several folders: their winners, and the settings in which those differ."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.analysis.ranking import Entry
from runner.analysis.result import Result
from runner.analysis.values import describe, show
from runner.config.schema import dotted
from runner.display.charts import colours, comparison
from runner.display.charts.marks import Chart
from runner.display.stored import Stored
from runner.display.web import tables
from runner.display.web.packing import Packer
from runner.errors import counted
from runner.store.history import times
from runner.store.plan import PlannedRun

_NOT_SETTINGS = ("task.", "lesson", "plot.", "cluster.")  # a task acts only through other keys
_DECIDED = {  # the field of a result that has what `auto` chose for a key
    "model.name": "model",
    "loss.name": "loss",
    **{f"optimizer.{name}": name for name in ("lr", "momentum", "weight_decay")},
}


def titles(folders: Sequence[Path]) -> list[str]:
    """The ends of the paths: two parts, or as many as tell them apart."""
    paths = [folder.resolve().parts for folder in folders]
    length = 2
    while len({parts[-length:] for parts in paths}) < len(set(paths)):
        length += 1
    return [Path(*parts[-length:]).as_posix() for parts in paths]


def data_name(run: PlannedRun) -> str:
    dataset = run.tree["dataset"]
    source = dataset.get("path") or dataset.get("_target_") or dataset.get("name")
    return f"{source}, predicting {dataset['target']}" if dataset.get("target") else str(source)


def overview(folders: Sequence[Stored], names: Sequence[str], packer: Packer) -> dict[str, Any]:
    """There is a name for each folder, and then for each that has no result yet."""
    rows, targets, leaders = [], [], {}
    for number, (stored, title) in enumerate(zip(folders, names, strict=False)):
        for place, ranking in enumerate(stored.verdict.rankings, 1):
            setting, best = ranking.settings[0], ranking.best
            run = setting.runs[0]
            label = title if len(stored.verdict.rankings) == 1 else f"{title} ({place})"
            leaders[label] = stored, run
            rows.append(
                [
                    label,
                    data_name(stored.planned[run.name]),
                    counted(sum(len(each.runs) for each in ranking.settings), "run"),
                    describe(best.values) if best and stored.plan.sweep else "",
                    (run.result.diagnosis or run.result.status).replace("_", " "),
                    ranking.metric,
                    tables.number(best and best.mean, 6),
                ]
            )
            targets.append(number)
    rows += [[title, "", "", "", "no result yet", "", ""] for title in names[len(folders) :]]
    header = ["folder", "data", "size", "best setting", "diagnosis", "metric", "score"]
    return {
        "table": tables.PageTable("", header, rows),
        "targets": targets,
        "differences": _differences(leaders),
        "charts": packer.add(folders[0].attempt("The curves", lambda: _curves(leaders))),
    }


def _differences(leaders: dict[str, tuple[Stored, Entry]]) -> tables.PageTable:
    trees = [_used(stored.planned[run.name], run.result) for stored, run in leaders.values()]
    rows = []
    for key in sorted({key for tree in trees for key in tree}):
        values = [tree.get(key) for tree in trees]
        if not key.startswith(_NOT_SETTINGS) and any(value != values[0] for value in values):
            cells = [_exactly(tree[key]) if key in tree else "" for tree in trees]
            rows.append([key.removesuffix(".name"), *cells])
    rows.sort(key=lambda row: ("" in row, row[0]))  # last, the keys that only some options have
    return tables.PageTable("Settings that differ", ["", *leaders], rows)


def _used(run: PlannedRun, result: Result) -> dict[str, Any]:
    """The config, with what `auto` chose, and a checksum of any data of the user's."""
    settings = dotted(run.tree)
    for key, field in _DECIDED.items():
        if settings.get(key) == "auto" and getattr(result, field) is not None:
            settings[key] = f"{_exactly(getattr(result, field))} (auto)"
    if run.fingerprint is not None:
        settings["the data (checksum)"] = f"{run.fingerprint:08x}"
    return settings


def _exactly(value: Any) -> str:
    """Rounding could hide the very difference that the row is there to show."""
    return f"{value:.10g}" if isinstance(value, float) else show(value)


def _curves(leaders: dict[str, tuple[Stored, Entry]]) -> list[Chart]:
    """In as many charts as it takes for no colour to repeat."""
    trained = [item for item in leaders.items() if item[1][1].result.status != "failed"]
    units = dict.fromkeys(run.result.axis for _, (_, run) in trained)
    charts = []
    for start in range(0, len(trained), len(colours.SERIES)):
        runs = {}
        for colour, (label, (stored, run)) in zip(colours.SERIES, trained[start:], strict=False):
            rows = stored.history(run.name)
            runs[label] = colour, times(rows), rows[f"{run.result.ranking_split}_loss"]
        axis, score = " or ".join(units), "validation loss, or else training loss"
        charts.append(comparison.curves("The best run of each", axis, score, runs))
    return charts
