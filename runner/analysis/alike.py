"""Which runs may be ranked together: those scored on the same rows, in the same unit."""

import math
from collections.abc import Hashable, Sequence

from runner.analysis.ranking import Entry
from runner.analysis.result import Result
from runner.analysis.values import grouped


def comparable(entries: Sequence[Entry]) -> list[list[Entry]]:
    """The runs, in groups whose scores compare."""
    by_dataset = grouped(entries, lambda entry: entry.dataset)
    return [group for alike in by_dataset for group in _by_rows(alike)]


def common_metric(entries: Sequence[Entry]) -> str:
    """What ranks runs on the same rows: their `rank_by`, if that has one unit for them all."""
    trained = _trained(entries)
    if not trained:
        return "loss"
    wanted = {entry.result.rank_by for entry in trained}
    for metric in [*wanted, "loss"] if len(wanted) == 1 else ["loss"]:
        if _has_one_unit(trained, metric) and _is_defined(trained, metric):
            return metric
    return "log_loss" if trained[0].result.classes else "rmse"


def scored_rows(entries: Sequence[Entry]) -> dict[str, Hashable]:
    """By the name of each run that trained, a value that is equal for the same rows."""
    trained = _trained(entries)
    exact = all(entry.result.rows_checksum is not None for entry in trained)
    return {entry.name: _rows(entry.result, exact) for entry in trained}


def _by_rows(entries: list[Entry]) -> list[list[Entry]]:
    """Repeats may each have their own rows, so a setting has a set of them.

    A setting with failed or unfinished repeats has only part of its peers' set, and joins them.
    """
    rows = scored_rows(entries)
    settings = [
        ({rows[run.name] for run in repeats if run.name in rows}, repeats)
        for repeats in grouped(entries, lambda entry: repr(entry.setting))
    ]
    groups: list[tuple[set[Hashable], list[Entry]]] = []
    for own_rows, repeats in sorted(settings, key=lambda setting: -len(setting[0])):
        peers = next((runs for their_rows, runs in groups if own_rows <= their_rows), None)
        if peers is None:
            groups.append((own_rows, repeats))
        else:
            peers += repeats
    return [runs for _, runs in groups]


def _rows(result: Result, exact: bool) -> Hashable:
    split = result.ranking_split
    outline = (split, result.rows.get(split), result.incomplete, repr(result.classes))
    if exact:
        return outline, result.rows_checksum
    # Without a checksum: on other rows, a constant guess gets another score.
    guess = result.baseline.get(f"{split}_{'accuracy' if result.classes else 'rmse'}")
    return outline, f"{guess or 0:.5g}"


def _trained(entries: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.result.status != "failed"]


def _has_one_unit(entries: list[Entry], metric: str) -> bool:
    if metric == "loss" and len({entry.loss for entry in entries}) > 1:
        return False
    stated = (entry.result for entry in entries if "loss" in entry.result.scales)
    return len({result.scale(metric).unit for result in stated}) <= 1


def _is_defined(entries: list[Entry], metric: str) -> bool:
    """Not so for the AUC of rows of one class, say."""
    finished = [entry.result for entry in entries if entry.result.status == "finished"]
    return not finished or any(result.cost(metric) < math.inf for result in finished)
