"""How a sweep's score depends on its keys, and its runs' curves. One ranking at a time."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from runner.analysis.ranking import Entry, Ranking, Setting
from runner.analysis.values import RATE, grouped, show
from runner.display.charts import axes, colours, trend
from runner.display.charts.marks import Axis, Cells, Chart, ColourBar, Dots, Line, Mark
from runner.store.history import History, times
from runner.tables.table import Array

_MOST_CURVES = 120
_MANY = 60  # from this many, curves are drawn thinner and dots smaller
_OUTLYING = 100  # a loss this many times that of most settings is cut off, and marked
_BLOWN_UP = 10  # times the highest starting loss
_RIVALS_SHARE = 0.3  # of the axis, at least, lies between the best and the worst series' bests
_TIED = 1.02  # unless they are as close as this, when there is no difference to show


def key_title(key: str) -> str:
    return "learning rate" if key == RATE else key


class Overview:
    """A colour means the same in all of its charts: a series, or else a value, or else a score."""

    def __init__(self, ranking: Ranking, numbers: Mapping[str, int]) -> None:
        """`numbers` has the page's number of each run, by name."""
        self.metric, self.numbers, self.drawn = ranking.metric, numbers, ranking.drawn
        self.higher_wins = ranking.scale.higher_is_better
        self.settings, self.best = ranking.settings, ranking.best
        self.trend = ranking.trend
        self.values = [setting.values for setting in self.settings]
        if len(self.settings) == 1:  # only repeats were swept, so each is shown by itself
            (only,) = self.settings
            self.settings = [Setting([run], only.metric) for run in only.runs]
            self.values, self.best = [run.values for run in only.runs], None
        self.scores = np.array([s.mean if s.scores else np.nan for s in self.settings])
        # A pruned setting has only the score at which it was cut.
        self.last_scores = np.array([setting.last_score for setting in self.settings], float)
        self.runs = np.array([numbers[setting.runs[0].name] for setting in self.settings], float)

        every_key = dict.fromkeys(key for values in self.values for key in values)
        tried = {key: axes.in_order(self._column(key)) for key in every_key}
        self.tried = {key: values for key, values in tried.items() if len(values) > 1}
        # The rate goes along the x axis, or else the key with the most values.
        self.keys = sorted(self.tried, key=lambda key: (key != RATE, -len(self.tried[key])))

    def charts(self) -> list[Chart]:
        """The most telling first."""
        if not self.keys:
            return []
        heat_map = [self._heat_map()] if len(self.keys) == 2 and self._is_grid else []
        if self._series:
            return [self._against(self.keys[0]), *self.trend_chart, *heat_map]
        return [*(heat_map or map(self._against, self.keys)), *self.trend_chart]

    @cached_property
    def trend_chart(self) -> list[Chart]:
        if self.trend is None:
            return []
        best_runs: dict[Any, tuple[int, str]] = {}
        for place, value in enumerate(self._column(self.trend.key)):
            shade = self.shades[place] if self._series else colours.SERIES[0]
            best_runs.setdefault(self.trend.sizes.size(value), (int(self.runs[place]), shade))
        return trend.chart(self.trend, best_runs)

    def curves(self, history_of: Callable[[Entry], History]) -> Chart:
        trained = [
            (place, run)
            for place, setting in enumerate(self.settings)
            for run in setting.runs
            if run.result.status != "failed"
        ]
        if not trained:
            return Chart("No curves", note="Every run failed.")
        leaders = {id(self.settings[places[0]].runs[0]) for places in self._groups.values()}
        picked = {id(run) for _, run in axes.evenly(trained, _MOST_CURVES)} | leaders
        shown = [(place, run) for place, run in trained if id(run) in picked]
        column = f"{shown[0][1].result.ranking_split}_loss"

        bundles: dict[tuple[bool, str], list[Array]] = {}  # curves that are drawn alike
        for place, run in reversed(shown):
            rows = history_of(run)
            number = np.full(len(times(rows)), self.numbers[run.name])
            strong = id(run) in leaders or not self._groups
            bundle = bundles.setdefault((strong, self.shades[place]), [])
            bundle += [np.stack([times(rows), rows[column], number]), np.full((3, 1), np.nan)]

        labels = {self.shades[places[0]]: label for label, places in self._groups.items()}

        def layer(item: tuple[tuple[bool, str], object]) -> tuple[bool, int]:
            (strong, colour), _ = item
            return strong, list(labels).index(colour) if labels else 0

        lines = []
        for (strong, colour), bundle in sorted(bundles.items(), key=layer):
            x, y, runs = np.hstack(bundle)
            line = Line(x, y, colour, width=1.5 if len(shown) < _MANY else 1, runs=runs)
            if not strong:
                line.width, line.opacity = 1, 0.3
            elif self._groups:
                line.width, line.label = 2.5, labels[colour]
            lines.append(line)

        ceiling = math.inf
        if np.isfinite(self.scores).any():  # then a run that blows up need not be followed
            starts = [curve[1, 0] for bundle in bundles.values() for curve in bundle[::2]]
            ceiling = _BLOWN_UP * max(map(abs, starts))
        if self.metric == column:
            ceiling = min(ceiling, self._rivals_ceiling)
        mixed = len({run.result.loss for _, run in shown}) > 1
        title = f"{column}, each of its own kind" if mixed else column
        count = f"{len(shown)} of {len(trained):,} runs" if shown != trained else "every run"
        return Chart(
            f"The loss of {count}",
            axes.time(shown[0][1].result.axis, max(float(np.nanmax(line.x)) for line in lines)),
            axes.fitted(title, np.concatenate([line.y for line in lines]), ceiling),
            [*lines],
            bar=self._bar,
            caption="Each line is a run. Click one to choose it.",
        )

    def _label(self, place: int, keys: list[str]) -> str:
        values = self.values[place]
        return " ".join(f"{key.rpartition('.')[2]}={show(values.get(key))}" for key in keys)

    def _column(self, key: str) -> list[Any]:
        return [values.get(key) for values in self.values]

    @property
    def _is_grid(self) -> bool:
        """A random search leaves most combinations of its values untried."""
        if self.drawn and len(self.keys) > 1:
            return False
        return 2 * len(self.settings) > math.prod(map(len, self.tried.values()))

    @cached_property
    def _series(self) -> dict[str, list[int]]:
        """The places of each line's settings, best first, by its label. Empty without lines."""
        has_valleys = self.trend and any(point.valley for point in self.trend.points)
        if not (has_valleys or (self.keys and self._is_grid)):
            return {}

        def label(place: int) -> str:
            return self._label(place, self.keys[1:])

        lines = grouped(range(len(self.settings)), label)
        if len(lines) > len(colours.SERIES):
            return {}
        lines.sort(key=lambda line: [self._places(key)[line[0]] for key in self.keys[1:]])
        return {label(line[0]): line for line in lines}

    @cached_property
    def _groups(self) -> dict[str, list[int]]:
        """The places that share each named colour. Empty where a colour bar does that job."""
        if len(self._series) > 1:
            return self._series
        if len(self.keys) != 1 or len(self.settings) > len(colours.SERIES):
            return {}
        (key,) = self.keys
        order = self._places(key).argsort().tolist()
        return {self._label(place, [key]): [place] for place in order}

    @cached_property
    def _bar(self) -> ColourBar | None:
        if not self.keys or self._groups:
            return None
        if len(self.keys) == 1:
            return ColourBar(self._along(self.keys[0])[0], colours.RAMP)
        return self._score_bar

    @cached_property
    def _score_bar(self) -> ColourBar:
        """The best scores are the brightest."""
        axis = self._axis_of(self.last_scores[np.isfinite(self.last_scores)])
        return ColourBar(axis, colours.RAMP if self.higher_wins else colours.RAMP[::-1])

    @cached_property
    def shades(self) -> list[str]:
        """The colour of each setting."""
        if self._bar is None:
            found = [colours.SERIES[0]] * len(self.settings)
            for colour, places in zip(colours.SERIES, self._groups.values(), strict=False):
                for place in places:
                    found[place] = colour
            return found
        values = self._along(self.keys[0])[1] if len(self.keys) == 1 else self.scores
        shades = colours.shades(self._bar.colours, axes.fraction(self._bar.axis, values))
        return np.where(np.isnan(values), colours.GREY, shades).tolist()

    @cached_property
    def _rivals_ceiling(self) -> float:
        """The highest score to show, so that the bests of named options can be told apart.

        Series of sizes, such as widths, are no rivals: there the whole valleys matter.
        """
        named = any(isinstance(self.tried[key][0], str) for key in self.keys[1:])
        bests = self.scores[[places[0] for places in self._series.values()]]
        bests = bests[bests > 0]
        if self.higher_wins or not named or len(bests) < 2 or bests.max() < _TIED * bests.min():
            return math.inf
        return float(bests.min() * (bests.max() / bests.min()) ** (1 / _RIVALS_SHARE))

    @cached_property
    def _score_axis(self) -> Axis:
        repeats = [score for setting in self.settings for score in setting.scores]
        cut_at = self.last_scores[np.isnan(self.scores) & np.isfinite(self.last_scores)]
        return self._axis_of(np.append(repeats, cut_at))

    def _axis_of(self, every: Array) -> Axis:
        if self.higher_wins or not len(every):
            return axes.linear(self.metric, every)
        usual = float(np.quantile(abs(every), 0.75, method="higher"))
        ceiling = min(_OUTLYING * usual or math.inf, self._rivals_ceiling)
        return axes.fitted(self.metric, every, ceiling)

    def _places(self, key: str) -> Array:
        """For each setting, which of the key's values it has."""
        order = {repr(value): place for place, value in enumerate(self.tried[key])}
        return np.array([order[repr(value)] for value in self._column(key)])

    def _along(self, key: str) -> tuple[Axis, Array]:
        """An axis for the key, and where each setting lies on it."""
        tried = self.tried[key]
        if all(map(axes.is_number, tried)):
            values = np.array(self._column(key), float)
            axis = axes.fitted(key_title(key), values)
            axis.whole = all(type(value) is int for value in tried)
            if not (axis.log and tried[0] == 0):  # a log scale has no place for 0
                return axis, values
        return axes.categories(key_title(key), tried), self._places(key).astype(float)

    def _against(self, key: str) -> Chart:
        (x, along), y = self._along(key), self._score_axis
        scores = np.maximum(self.scores, y.low)  # a loss of 0 lies at the foot of a log scale
        marks: list[Mark] = []
        if any(map(axes.is_number, self.tried[key])):
            for places in self._series.values():
                line = sorted(places, key=lambda place: along[place])
                colour = self.shades[line[0]] if len(self._series) > 1 else colours.GREY
                marks.append(Line(along[line], scores[line], colour, width=1.5))
        marks += self._ranges(along)

        size = 9 if len(self.settings) < _MANY else 6
        for label, places in (self._series or {"": list(range(len(scores)))}).items():
            done = [place for place in places if self.settings[place].scores]
            own = [self.shades[place] for place in done]
            dots = Dots(along[done], scores[done], own, label, size=size, runs=self.runs[done])
            marks += axes.within(y, dots) if done else []
        lost = [place for place, setting in enumerate(self.settings) if not setting.scores]
        heights = np.fmin(self.last_scores.clip(axes.bottom(y)), axes.top(y))
        marks += self._unscored(lost, along, heights)
        marks += self._star(along, scores)
        better = "Higher" if self.higher_wins else "Lower"
        caption = f"{better} is better. Click a point to choose its run."
        return Chart(f"{self.metric} against {x.title}", x, y, marks, caption=caption)

    def _ranges(self, along: Array) -> list[Mark]:
        """A bar from each setting's best repeat to its worst."""
        points = [
            (x, y)
            for x, setting in zip(along, self.settings, strict=True)
            if setting.spread
            for y in (min(setting.scores), max(setting.scores), np.nan)
        ]
        if not points:
            return []
        x, y = np.transpose(points)
        return [Line(x, y, colours.GREY, "range of repeats", 3, opacity=0.45)]

    def _unscored(self, places: list[int], x: Array, y: Array) -> list[Mark]:
        def status(place: int) -> str:
            setting = self.settings[place]
            return "pruned" if setting.pruned else setting.runs[0].result.status

        marks: list[Mark] = []
        for alike in grouped(places, status):
            label = status(alike[0])
            dots = Dots(x[alike], y[alike], colours.INK, label, "x", 8, runs=self.runs[alike])
            if label == "failed":
                dots.shape = "square"
            elif label != "diverged":  # cut short, with nothing wrong
                dots.shape, dots.colour, dots.size = "diamond", colours.GREY, 6
            marks.append(dots)
        return marks

    def _star(self, x: Array, y: Array) -> list[Mark]:
        if self.best is None:
            return []
        return [Dots(x[:1], y[:1], colours.BEST, "best", "star", 17, runs=self.runs[:1])]

    def _heat_map(self) -> Chart:
        x, y = (axes.categories(key_title(key), self.tried[key]) for key in self.keys)
        columns, rows = (self._places(key) for key in self.keys)
        shades, runs = np.full((2, rows.max() + 1, columns.max() + 1), np.nan)
        shades[rows, columns] = axes.fraction(self._score_bar.axis, self.scores).clip(0, 1)
        runs[rows, columns] = self.runs
        lost = [place for place, setting in enumerate(self.settings) if not setting.scores]
        marks = [Cells(shades, runs), *self._unscored(lost, columns, rows)]
        return Chart(
            f"{self.metric} of each setting",
            x,
            y,
            [*marks, *self._star(columns, rows)],
            bar=self._score_bar,
            caption="Brighter is better. Click a cell to choose its run.",
        )
