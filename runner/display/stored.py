"""Reads a folder's runs and prepares their charts, sharing what the runs have in common."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from runner.analysis.result import Result
from runner.analysis.verdict import Verdict
from runner.display.charts import curves, fit, surface
from runner.display.charts.marks import Chart
from runner.display.charts.stage import Stage
from runner.errors import UserError
from runner.store import history, run_files
from runner.store.model import SharedModel, read_scene
from runner.store.plan import Plan
from runner.tables.table import Array


@dataclass(frozen=True)
class Detail:
    history_rows: int
    fit_numbers: int

    @classmethod
    def among(cls, runs: int) -> "Detail":
        """The share of each run in a page that holds that many."""
        numbers = _NUMBERS_A_PAGE // runs
        rows = np.clip(numbers // _NUMBERS_A_ROW, _FEWEST_ROWS, _MOST_ROWS)
        return cls(int(rows), max(_FEWEST_FOR_A_FIT, int(numbers * _SHARE_FOR_A_FIT)))


_NUMBERS_A_PAGE = 600_000  # 3 MB of the page, which with Plotly's own 5 MB keeps it under 10
_NUMBERS_A_ROW = 16  # about what a row of history adds, over all of a run's charts
_FEWEST_ROWS, _MOST_ROWS = 40, 400  # from a curve that still looks smooth, to a point a pixel
_SHARE_FOR_A_FIT = 1 / 3
_FEWEST_FOR_A_FIT = 250  # a boundary on a coarser grid shows its corners
_IN_FULL = Detail(history_rows=2001, fit_numbers=100_000)
_MOST_COMPLAINTS = 3
_MOST_IN_FULL = 8  # winners, where a sweep has several; `report RUN` draws any other run in full


@dataclass
class RunCharts:
    loss: list[Chart] = field(default_factory=list)  # with the gap or the gradient norm
    fit: list[Chart] = field(default_factory=list)
    path: list[Chart] = field(default_factory=list)
    metrics: list[Chart] = field(default_factory=list)
    frames: dict[int, Chart] = field(default_factory=dict)  # the fit by time, if it was stored
    link: str | None = None  # how the page gets the model's line from a point of the path

    @property
    def curves(self) -> list[Chart]:
        """For a picture. Where no fit shows how good the model is, its other scores do."""
        return self.loss if self.fit else self.loss + self.metrics


class Stored:
    """A folder. What cannot be drawn goes into `problems`, and spoils nothing else."""

    def __init__(self, folder: Path, plan: Plan, verdict: Verdict, detail: Detail) -> None:
        self.folder, self.plan, self.verdict, self.detail = folder, plan, verdict, detail
        self.planned = {run.name: run for run in plan.runs}
        self.bests = [ranking.best.runs[0].name for ranking in verdict.rankings if ranking.best]
        self.in_full = set(self.bests[:_MOST_IN_FULL] if plan.sweep else self.planned)
        self.problems: list[str] = []
        self._results = {run.name: run.stored for run in verdict.runs}
        self._histories: dict[str, history.History] = {}
        self._stages: dict[tuple[object, ...], Stage] = {}
        self._linear: dict[tuple[object, ...], Stage] = {}
        self._surfaces: dict[tuple[object, ...], surface.Surface] = {}
        self._charts: dict[str, RunCharts] = {}

    def attempt(self, what: str, prepare: Callable[[], list[Chart]]) -> list[Chart]:
        """The charts, or else one that says why there are none."""
        try:
            with np.errstate(all="ignore"):
                return prepare()
        except Exception as error:
            return [self.excuse(what, error)]

    def excuse(self, what: str, error: Exception) -> Chart:
        reason = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        self.problems.append(f"{what} could not be drawn. {reason}")
        return Chart(f"{what} could not be drawn", note=reason)

    @property
    def complaints(self) -> list[str]:
        """For the terminal: the first few problems, each once."""
        return list(dict.fromkeys(self.problems))[:_MOST_COMPLAINTS]

    def result(self, name: str) -> Result:
        result = self._results[name] or run_files.read_result(self.folder / name)
        assert result is not None, "only runs of the verdict are asked for"
        return result

    def history(self, name: str) -> history.History:
        if name not in self._histories:
            rows = self._detail(name).history_rows
            self._histories[name] = history.read(self.folder / name, rows)
        return self._histories[name]

    def staged(self, name: str, result: Result) -> tuple[Stage, dict[int, Array]] | None:
        """A run's data and its outputs there by time, if a picture can show them.

        Loading them takes a millisecond. So once one run has shown that its weights give its
        outputs, other runs with that data and loss have theirs worked out.
        """
        run, numbers = self.planned[name], self._detail(name).fit_numbers
        data = (
            repr(run.tree["dataset"]),
            run.fingerprint,
            repr(result.classes),
            numbers,
            result.axis,
        )
        recipe = data, repr(run.tree["model"]), result.loss
        if recipe in self._linear and name not in self.in_full and result.status == "finished":
            stage = self._linear[recipe]
            return stage, {result.saved_time: stage.linear_outputs(result)}

        scene, outputs = read_scene(self.folder / name)
        if scene is None:
            return None
        key = data, scene.points.tobytes()
        if key not in self._stages:
            schema = SharedModel.read(self.folder / name).schema
            inputs = schema.inputs if scene.spans else []
            names = inputs, schema.target, schema.classes
            self._stages[key] = Stage(scene, *names, numbers, result.axis)
        stage = self._stages[key]
        if (
            outputs
            and result.status == "finished"
            and stage.is_linear(result, outputs[max(outputs)])
        ):
            self._linear[recipe] = stage
        return stage, outputs

    def path(self, name: str, result: Result, stage: Stage) -> tuple[surface.Surface, Array] | None:
        """None unless the model has two parameters, and its loss needs none of the user's code."""
        run = self.planned[name]
        path = surface.path_of(self.history(name), result, stage)
        if path is None or "_target_" in run.tree["loss"]:
            return None
        key = stage.scene.points.tobytes(), stage.scene.counts["train"], repr(run.tree["loss"])
        if key not in self._surfaces:
            self._surfaces[key] = surface.Surface(stage, run.config, result, path)
        return self._surfaces[key], path

    def charts(self, name: str, result: Result) -> RunCharts:
        if name in self._charts:
            return self._charts[name]
        made = RunCharts()
        if result.status != "failed":
            made.loss = self.attempt("The loss", lambda: self._loss(name, result, made))
            made.fit = self.attempt("The fit", lambda: self._fit(name, result, made))
        if name in self.in_full:  # these are drawn as PNGs too
            self._charts[name] = made
        return made

    def _detail(self, name: str) -> Detail:
        return _IN_FULL if name in self.in_full else self.detail

    def _loss(self, name: str, result: Result, made: RunCharts) -> list[Chart]:
        rows = self.history(name)
        made.metrics = curves.other_metrics(rows, result)
        beside = curves.gap(rows, result), curves.gradient_norm(rows)
        return [curves.loss(rows, result), *(chart for chart in beside if chart)]

    def _fit(self, name: str, result: Result, made: RunCharts) -> list[Chart]:
        if (staged := self.staged(name, result)) is None:
            return []
        stage, outputs = staged
        if not outputs:
            raise UserError("The model could not be run on the picture's inputs.")
        diverged, last = result.status == "diverged", max(outputs)
        if len(outputs) > 1 and name in self.in_full:
            made.frames = dict(zip(outputs, fit.animation(stage, outputs), strict=True))

        def path_chart() -> list[Chart]:
            found = self.path(name, result, stage)
            if found is None:
                return []
            ground, path = found
            made.link = "sigmoid" if stage.classes else ground.loss.link
            return [ground.of_run(path, history.times(self.history(name)), diverged)]

        made.path = self.attempt("The path", path_chart)
        return [fit.at_time(stage, last, outputs[last], diverged)]
