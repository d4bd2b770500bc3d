"""sweep.png: each setting's score, and the runs' curves."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm

from runner.analysis.verdict import (
    RATE,
    Entry,
    Setting,
    Verdict,
    apart_from,
    describe,
    grouped,
    show,
)
from runner.display import style
from runner.store import history

_MOST_CURVES = 300
_CURVE_ROWS = 150
_DASHES = ("-", "--", ":", "-.")


def draw(folder: Path, verdict: Verdict) -> bytes:
    with style.figure(13, 5.2) as figure:
        left, right = figure.subplots(1, 2, width_ratios=(1, 1.12))
        figure.subplots_adjust(right=0.92)
        _scores(left, verdict)
        _curves(right, folder, verdict)
        return style.png(figure)


def draw_best_curves(bests: dict[str, tuple[Path, Entry]]) -> bytes:
    """The best run of each of several folders, by label."""
    with style.figure() as figure:
        axes = figure.add_subplot()
        curves = [_curve(folder, run) for folder, run in bests.values()]
        style.scale(axes, "y", np.concatenate(curves)[:, 1])
        for i, (label, curve) in enumerate(zip(bests, curves, strict=True)):
            axes.plot(*curve.T, label=label, color=style.colour(i))
        axes.set(xlabel="epoch", ylabel="ranking loss", title="The best run of each")
        style.legend(axes, "upper right")
        return style.png(figure)


def evenly(items: Sequence[Any], most: int) -> list[Any]:
    return [
        items[i] for i in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    ]


def _scores(axes: Axes, verdict: Verdict) -> None:
    """Against the rate, or else the first swept key, with a line for each choice of the others."""
    settings = [setting for ranking in verdict.rankings for setting in ranking.settings]
    bests = [ranking.best for ranking in verdict.rankings if ranking.best]
    if not settings[0].values:  # only repeats were swept, so each is shown
        settings, bests = [Setting([run], settings[0].metric) for run in verdict.runs], []
    keys = list(_values(settings[0])) or ["run"]
    key = RATE if RATE in keys else keys[0]
    place, numeric = _x_axis(axes, [_values(setting).get(key) for setting in settings])
    means = np.array([setting.mean for setting in settings if setting.scores])
    if len(means):
        style.scale(axes, "y", means, ceiling=100 * np.quantile(abs(means), 0.9))
    else:
        axes.set_yticks([])

    top = axes.get_xaxis_transform()
    lines = grouped(settings, lambda setting: describe(apart_from(key, _values(setting))))
    for i, line in enumerate(evenly(lines, 40)):
        line.sort(key=lambda setting: place(_values(setting).get(key)))
        x = np.array([place(_values(setting).get(key)) for setting in line])
        axes.plot(
            x,
            [setting.mean for setting in line],
            ("o" * (len(line) < 100)) + ("-" * numeric),
            markersize=5 if numeric else 9,
            color=style.colour(i),
            label=describe(apart_from(key, _values(line[0]))) or None,
        )
        if spread := [n for n, setting in enumerate(line) if setting.spread]:
            low, high = ([end(line[n].scores) for n in spread] for end in (min, max))
            axes.vlines(x[spread], low, high, style.colour(i), alpha=0.5)
        lost = x[[setting.lost > 0 for setting in line]]
        height = np.full(len(lost), 1 - 0.025 * min(i, 3))
        axes.plot(lost, height, "x", color=style.colour(i), transform=top, clip_on=False)
    if any(setting.lost for setting in settings):
        axes.plot([], [], "x", color="grey", label="diverged or failed")
    for best in bests:
        point = place(best.values.get(key)), best.mean
        axes.plot(*point, "*", markersize=17, color="gold", markeredgecolor="black")
        axes.annotate("best", point, (0, 11), textcoords="offset points", ha="center")
    metric = " or ".join(sorted({ranking.metric for ranking in verdict.rankings}))
    name = "learning rate" if key == RATE else key
    axes.set(xlabel=name, ylabel=metric, title=f"Final {metric} against {name}")
    style.legend(axes)


def _values(setting: Setting) -> dict[str, Any]:
    return setting.values or setting.runs[0].values


def _x_axis(axes: Axes, values: list[Any]) -> tuple[Callable[[Any], float], bool]:
    """Lay out the axis. Returns where each value goes on it, and whether the values are numbers."""
    if all(type(value) in (int, float) for value in values):
        style.scale(axes, "x", np.array(values, float))
        return float, True
    places = {label: i for i, label in enumerate(sorted(set(map(show, values))))}
    ticks = evenly(list(places), 8)
    axes.set_xticks([places[t] for t in ticks], [style.clipped(t, 60 // len(ticks)) for t in ticks])
    axes.set_xlim(-0.5, len(places) - 0.5)
    return lambda value: places[show(value)], False


def _curves(axes: Axes, folder: Path, verdict: Verdict) -> None:
    """Coloured by rate, with dashes for the other keys; or, at one rate, coloured by those."""
    trained = [run for run in verdict.runs if run.result.status != "failed"]
    if not trained:
        return
    shown = evenly(trained, _MOST_CURVES)
    curves = [_curve(folder, run) for run in shown]
    points = np.concatenate(curves)
    ceiling = 10 * max(abs(curve[0, 1]) for curve in curves)
    style.scale(axes, "y", points[:, 1], ceiling if verdict.count("finished") else np.inf)
    axes.set_xlim(0, max(1, points[:, 0].max()))

    rates = np.array([run.result.lr for run in shown])
    by_rate = RATE in shown[0].values and 0 < rates.min() < rates.max()
    labels = [
        describe(apart_from(RATE, run.setting) if by_rate else run.setting or run.values)
        for run in shown
    ]
    group = {label: i for i, label in enumerate(dict.fromkeys(labels))}
    lines = LineCollection(curves, linewidths=1.5 if len(curves) < 70 else 0.7)
    axes.add_collection(lines, autolim=False)
    if by_rate:
        lines.set(array=rates, cmap="viridis", norm=LogNorm(rates.min(), rates.max()))
        bar = axes.figure.colorbar(lines, label="learning rate", fraction=0.06, pad=0.03)
        style.log_ticks(bar.ax.yaxis, rates.min(), rates.max())
    else:
        lines.set_color([style.colour(group[label]) for label in labels])
    if len(group) <= len(_DASHES if by_rate else style.COLOURS):
        lines.set(linestyle=[_DASHES[group[label] * by_rate] for label in labels])
        for label, i in group.items():
            colour = "grey" if by_rate else style.colour(i)
            axes.plot([], [], _DASHES[i * by_rate], color=colour, label=label or None)
        style.legend(axes)
    title = "Every run" if len(shown) == len(trained) else f"{len(shown)} of {len(trained):,} runs"
    own = ", each of its own kind" * (len({run.loss for run in shown}) > 1)
    axes.set(xlabel="epoch", ylabel=f"{shown[0].result.ranking_split}_loss{own}", title=title)
    axes.locator_params("x", integer=True, nbins=6)


def _curve(folder: Path, run: Entry) -> np.ndarray:
    rows = history.read(folder / run.name, _CURVE_ROWS)
    return np.column_stack(
        [rows["epoch"], rows[f"{run.result.ranking_split}_loss"].clip(max=1e100)]
    )
