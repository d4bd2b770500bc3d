"""The charts of a whole sweep: an overview of each ranking, and a study's lesson."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from runner.analysis.lesson import Lesson
from runner.analysis.ranking import Entry
from runner.analysis.values import describe
from runner.display.charts import axes, colours, comparison, curves, fit
from runner.display.charts.marks import Cells, Chart, Line
from runner.display.charts.scores import Overview
from runner.display.stored import Stored
from runner.display.terminal import lesson_of
from runner.store.history import times

_MOST_RANKINGS = 40  # that get an overview
_RANKINGS_IN_A_PNG = 6
_PANELS_IN_A_PNG = 5


class SweepCharts:
    def __init__(self, stored: Stored, first_number: int = 0) -> None:
        """The page numbers the runs of the verdict in order, from `first_number`."""
        self.stored = stored
        runs = stored.verdict.runs
        self.numbers = {run.name: number for number, run in enumerate(runs, first_number)}

    @cached_property
    def overviews(self) -> list[list[Chart]]:
        """For each ranking, its scores and then its curves."""
        if not self.stored.plan.sweep:
            return []
        found = []
        for ranking, overview in zip(self.stored.verdict.rankings, self._overviews, strict=False):
            charts = self.stored.attempt("The scores", overview.charts)
            charts += self.stored.attempt("The curves", partial(self._all_curves, overview))
            if ranking.label:
                charts = [replace(c, title=f"{describe(ranking.label)}: {c.title}") for c in charts]
            found.append(charts)
        return found

    @property
    def for_png(self) -> list[Chart]:
        """All that fit, less a heat map that repeats a chart of lines."""
        first, *others = self.overviews
        if others:
            return [c for each in self.overviews[:_RANKINGS_IN_A_PNG] for c in _ends(each)]
        if len(first) > 2 and any(isinstance(mark, Cells) for mark in first[-2].marks):
            return [*first[:-2], first[-1]]
        return [*first[:-1][:_PANELS_IN_A_PNG], first[-1]]

    @cached_property
    def lesson(self) -> Lesson | None:
        return lesson_of(self.stored.plan, self.stored.verdict)

    @cached_property
    def lesson_charts(self) -> list[Chart]:
        pictures = {
            "paths": self._paths,
            "fits": self._fits,
            "losses": self._losses,
            "curves": self._curves,
            "trend": self._trend,
        }
        wanted = self.lesson.pictures if self.lesson else []
        if not wanted or not self._cast:
            return []
        return [c for name in wanted for c in self.stored.attempt(f"The {name}", pictures[name])]

    @cached_property
    def _overviews(self) -> list[Overview]:
        rankings = self.stored.verdict.rankings[:_MOST_RANKINGS]
        return [Overview(ranking, self.numbers) for ranking in rankings]

    def _all_curves(self, overview: Overview) -> list[Chart]:
        return [overview.curves(lambda run: self.stored.history(run.name))]

    @cached_property
    def _cast(self) -> dict[str, tuple[str, Entry]]:
        """For each of the lesson's settings, the colour that it has elsewhere, and one run."""
        assert self.lesson
        settings = self.lesson.settings
        known = {
            id(setting): shade
            for overview in self._overviews
            for setting, shade in zip(overview.settings, overview.shades, strict=True)
        }
        shades = [known.get(id(setting), colours.GREY) for setting in settings.values()]
        if len(set(shades)) < len(shades):
            shades = [colours.of_series(number) for number in range(len(shades))]
        order = {name: place for place, name in enumerate(self.stored.planned)}
        # The first repeat of each has the same rows and the same start.
        runs = [min(setting.runs, key=lambda run: order[run.name]) for setting in settings.values()]
        cast = zip(settings, shades, runs, strict=True)
        return {name: (shade, run) for name, shade, run in cast if run.result.status != "failed"}

    def _paths(self) -> list[Chart]:
        paths, grounds = {}, []
        for label, (colour, run) in self._cast.items():
            staged = self.stored.staged(run.name, run.result)
            found = staged and self.stored.path(run.name, self.stored.result(run.name), staged[0])
            if found is None:  # the model was swapped for one with more parameters
                return []
            ground, path = found
            grounds.append(ground)
            diverged = run.result.status == "diverged"
            paths[label] = colour, ground.first_steps(path) if diverged else path
        return [grounds[0].chart(paths)]

    def _fits(self) -> list[Chart]:
        charts = {}
        for label, (colour, run) in self._cast.items():
            if (staged := self.stored.staged(run.name, run.result)) is None:
                return []
            stage, outputs = staged
            last, diverged = max(outputs), run.result.status == "diverged"
            charts[label] = colour, fit.at_time(stage, last, outputs[last], diverged)
        return comparison.fits(charts)

    def _trend(self) -> list[Chart]:
        return self._overviews[0].trend_chart

    def _losses(self) -> list[Chart]:
        """Each split's loss, on one scale for all."""
        charts = {
            label: curves.loss(self.stored.history(run.name), self.stored.result(run.name))
            for label, (_, run) in self._cast.items()
        }
        lines = [m for chart in charts.values() for m in chart.marks if isinstance(m, Line)]
        y = axes.fitted("loss", np.concatenate([line.y for line in lines]))
        return [replace(comparison.titled(chart, label), y=y) for label, chart in charts.items()]

    def _curves(self) -> list[Chart]:
        """Of the gap where all have one, as it shows more than the loss does."""
        rows = {label: self.stored.history(run.name) for label, (_, run) in self._cast.items()}
        _, first = next(iter(self._cast.values()))
        column, title = f"{first.result.ranking_split}_loss", f"The loss by {first.result.axis}"
        if all("gap" in each for each in rows.values()):
            column, title = "gap", f"The gap to the optimum, by {first.result.axis}"
        runs = {
            label: (colour, times(rows[label]), rows[label][column])
            for label, (colour, _) in self._cast.items()
        }
        return [comparison.curves(title, first.result.axis, column, runs)]


def _ends(charts: list[Chart]) -> list[Chart]:
    return charts[:-1][:1] + charts[-1:]
