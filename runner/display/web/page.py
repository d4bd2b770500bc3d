"""Fills the page's template. Jinja escapes all text, and page.js never reads any as HTML."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2

from runner.analysis.ranking import Entry, Ranking
from runner.analysis.result import Result
from runner.analysis.values import describe, override_of, show
from runner.analysis.wording import WRAPPED
from runner.display import terminal
from runner.display.charts import axes, colours
from runner.display.charts.curves import SPLIT_NAMES
from runner.display.charts.marks import Chart
from runner.display.charts.scores import key_title
from runner.display.recipe import recipe
from runner.display.stored import Stored
from runner.display.sweep_charts import SweepCharts
from runner.display.web import run_panels, side_by_side, tables
from runner.display.web.packing import Packer
from runner.errors import UserError, command, listing
from runner.store.plan import PlannedRun

_HERE = Path(__file__).parent
_PLOTLY_GOES_HERE = b"<!-- plotly -->"  # no user's text can spell it, as < is escaped


@dataclass
class Section:
    """One ranking, as the template needs it."""

    label: str
    lines: list[str]
    table: tables.PageTable
    first_runs: list[int]  # the page's number of each row's best run
    has_winner: bool
    packed: int  # where page.js finds its charts and its keys


def render(folders: Sequence[SweepCharts], unfinished: Sequence[Path] = ()) -> bytes:
    """One folder, or several side by side. The `unfinished` ones have no result to show."""
    packer = Packer()
    titles = side_by_side.titles([*(sweep.stored.folder for sweep in folders), *unfinished])
    sections = [
        _section(sweep, title, packer) for sweep, title in zip(folders, titles, strict=False)
    ]
    overview = None
    if len(titles) > 1:
        overview = side_by_side.overview([sweep.stored for sweep in folders], titles, packer)
    runs = run_panels.pack(folders, packer)

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    html = environment.from_string(_asset("page.html")).render(
        title=", ".join(section["title"] for section in sections),
        overview=overview,
        sections=sections,
        settings={"runs": runs, "chosen": colours.MODEL},
        packed=packer.sealed(),
        style=_asset("page.css"),
        scripts=[_asset("charts.js"), _asset("run.js"), _asset("page.js")],
    )
    before, after = html.encode(errors="replace").split(_PLOTLY_GOES_HERE)
    return b"".join([before, b"<script>", _plotly(), b"</script>", after])


def _asset(name: str) -> str:
    return (_HERE / name).read_text("utf-8")


def _plotly() -> bytes:
    """Its JavaScript, found without importing its Python."""
    spec = find_spec("plotly")
    assert spec and spec.origin
    return (Path(spec.origin).parent / "package_data/plotly.min.js").read_bytes()


def _section(sweep: SweepCharts, title: str, packer: Packer) -> dict[str, Any]:
    stored = sweep.stored
    folder, plan, verdict = stored.folder, stored.plan, stored.verdict
    first = verdict.runs[0].name
    run, result = stored.planned[first], stored.result(first)
    notices, overall = [], []
    if plan.sweep:
        printed = terminal.sweep_summary(folder, plan, verdict)
        overall = [*terminal.overview(folder, plan, verdict), *terminal.failures(folder, verdict)]
        if verdict.unfinished:
            share = f"{verdict.unfinished:,} of {len(plan.runs):,} runs"
            notices.append(f"So far only: {share} are unfinished.")
    else:
        printed = _run_summary(stored)
    if any(map(_is_users_data, plan.runs)) and _has_a_fit(stored):
        notices.append(
            "This page shows rows of your data in its pictures of the fit. "
            "Share it only with those who may see them."
        )
    words = [*plan.flags, "-m", *plan.arguments] if plan.sweep else [*plan.flags, *run.overrides]
    return {
        "title": _study(sweep) or title,
        "command": command(*words) if plan.can_repeat(words) else "",
        "recipe": "" if result.error else recipe(run.config, result),
        "facts": _facts(stored, result),
        "overall": overall,
        "notices": notices,
        "is_sweep": plan.sweep,
        "lesson": sweep.lesson,
        "lesson_charts": packer.add(sweep.lesson_charts),
        "groups": [_group(sweep, number, packer) for number in range(len(verdict.rankings))],
        "printed": "\n".join(printed),
    }


def _study(sweep: SweepCharts) -> str:
    """Its name, if the sweep is one."""
    chosen = sweep.lesson and override_of("experiment", sweep.stored.plan.arguments)
    return chosen.partition("=")[2].replace("_", " ").capitalize() if chosen else ""


def _is_users_data(run: PlannedRun) -> bool:
    return run.fingerprint is not None or "_target_" in run.tree["dataset"]


def _has_a_fit(stored: Stored) -> bool:
    """Where no run has won, any may have one."""
    fits = (stored.charts(name, stored.result(name)).fit for name in stored.in_full)
    return not stored.in_full or any(fits)


def _run_summary(stored: Stored) -> list[str]:
    try:
        return terminal.run_summary(stored.folder, stored.plan.runs[0], stored.plan)
    except UserError as error:  # its history is damaged, which the rest of the page survives
        return [str(error)]


def _facts(stored: Stored, result: Result) -> dict[str, str]:
    """What was run, on which data."""
    sources = dict.fromkeys(side_by_side.data_name(run) for run in stored.plan.runs)
    facts = {"Data": listing(sources)}
    counts = [f"{n:,} {SPLIT_NAMES.get(name, name)}" for name, n in result.rows.items() if n]
    if counts and len(stored.verdict.rankings) == 1:
        facts["Rows"] = ", ".join(counts)
    return facts


def _group(sweep: SweepCharts, number: int, packer: Packer) -> Section:
    stored, ranking = sweep.stored, sweep.stored.verdict.rankings[number]
    runs = [run for setting in ranking.settings for run in setting.runs]
    charts: list[Chart] = sweep.overviews[number] if number < len(sweep.overviews) else []
    table = tables.of_ranking(ranking)
    content = {
        "charts": charts,
        "first": sweep.numbers[runs[0].name],
        "sizes": [len(setting.runs) for setting in ranking.settings],
        "keys": _keys(runs),
        "repeats": [_repeat(run, ranking) for run in runs],
        "header": table.header[: table.essential],
    }
    return Section(
        describe(ranking.label),
        _conclusion(stored, ranking),
        table,
        [sweep.numbers[setting.runs[0].name] for setting in ranking.settings],
        ranking.best is not None,
        packer.add(content),
    )


def _conclusion(stored: Stored, ranking: Ranking) -> list[str]:
    if stored.plan.sweep:
        lines = terminal.conclusion(stored.folder, stored.plan, ranking)
        return "\n".join(lines).replace(f"\n{WRAPPED}", " ").split("\n")  # the page wraps by itself
    name = stored.plan.runs[0].name
    result = stored.result(name)
    headline = [tables.headline(result)] if result.status == "finished" else []
    return [*headline, *run_panels.diagnosis(stored, name, result)]


def _repeat(run: Entry, ranking: Ranking) -> list[str]:
    """What hovering over one of a setting's repeats says, in place of the setting's row."""
    if run.values == run.setting:
        return []
    score = tables.number(run.result.metrics.get(ranking.metric), 6) or run.result.status
    values = [f"{key}: {show(value)}" for key, value in run.values.items()]
    return [*values, f"{ranking.metric}: {score}"]


def _keys(runs: list[Entry]) -> list[dict[str, Any]]:
    """For each swept key, its values in order, and which of them each run has."""
    found = []
    for key in dict.fromkeys(key for run in runs for key in run.values):
        column = [run.values.get(key) for run in runs]
        values = axes.in_order(column)
        places = {repr(value): place for place, value in enumerate(values)}
        if len(values) > 1:
            found.append(
                {
                    "title": key_title(key),
                    "values": [show(value) for value in values],
                    "slides": any(map(axes.is_number, values)),
                    "places": [places[repr(value)] for value in column],
                }
            )
    return found
