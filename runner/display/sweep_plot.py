"""sweep.png: each setting's score, and the runs' curves."""

from collections.abc import Sequence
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
            axes.plot(*curve.T, label=label, color=style.COLOURS[i % len(style.COLOURS)])
        axes.set(xlabel="epoch", ylabel="ranking loss", title="The best run of each")
        style.legend(axes, "upper right")
        return style.png(figure)


def evenly(items: Sequence[Any], most: int) -> list[Any]:
    return [
        items[i] for i in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    ]


def _scores(axes: Axes, verdict: Verdict) -> None:
    settings = [setting for ranking in verdict.rankings for setting in ranking.settings]
    if not settings[0].values:  # only repeats were swept, so each is shown
        settings = [Setting([run], settings[0].metric) for run in verdict.runs]
    values = {id(s): s.values or s.runs[0].values for s in settings}
    keys = list(values[id(settings[0])]) or ["run"]
    key = RATE if RATE in keys else keys[0]
    raw = [value.get(key, "") for value in values.values()]
    numeric = all(type(value) in (int, float) for value in raw)
    labels = sorted(set(map(show, raw)))
    x = dict(zip(values, raw if numeric else [labels.index(show(v)) for v in raw], strict=True))
    if numeric:
        style.scale(axes, "x", np.array(raw, float))
    else:
        ticks = evenly(range(len(labels)), 8)
        axes.set_xticks(ticks, [style.clipped(labels[i], 60 // len(ticks)) for i in ticks])
        axes.set_xlim(-0.5, len(labels) - 0.5)
    means = np.array([setting.mean for setting in settings])
    finite = means[np.isfinite(means)]
    style.scale(
        axes, "y", means, ceiling=100 * np.quantile(abs(finite), 0.9) if len(finite) else np.inf
    )

    lines = grouped(settings, lambda s: describe(apart_from(key, values[id(s)])))
    for i, line in enumerate(evenly(lines, 40)):
        kept = sorted((s for s in line if s.scores), key=lambda s: x[id(s)])
        at, colour = [x[id(s)] for s in kept], style.COLOURS[i % len(style.COLOURS)]
        label = describe(apart_from(key, values[id(line[0])])) or None
        axes.plot(
            at,
            [s.mean for s in kept],
            marker="o" if len(kept) < 100 else None,
            markersize=5 if numeric else 9,
            linestyle="-" if numeric else "",
            color=colour,
            label=label,
        )
        if any(setting.spread for setting in kept):
            axes.vlines(
                at, [min(s.scores) for s in kept], [max(s.scores) for s in kept], colour, alpha=0.5
            )
    if lost := [x[id(setting)] for setting in settings if setting.lost]:
        axes.plot(
            lost,
            [1] * len(lost),
            "x",
            clip_on=False,
            color="crimson",
            transform=axes.get_xaxis_transform(),
            label="diverged or failed",
        )
    if bests := [r.best for r in verdict.rankings if r.best and id(r.best) in x]:
        axes.plot(
            [x[id(s)] for s in bests],
            [s.mean for s in bests],
            "*",
            markersize=17,
            color="gold",
            markeredgecolor="black",
            label="best",
        )
    metric = " or ".join(sorted({ranking.metric for ranking in verdict.rankings}))
    name = "learning rate" if key == RATE else key
    axes.set(xlabel=name, ylabel=metric, title=f"Final {metric} against {name}")
    style.legend(axes)


def _curves(axes: Axes, folder: Path, verdict: Verdict) -> None:
    trained = [run for run in verdict.runs if run.result.status != "failed"]
    if not trained:
        return
    shown = evenly(trained, _MOST_CURVES)
    curves = [_curve(folder, run) for run in shown]
    points = np.concatenate(curves)
    style.scale(axes, "y", points[:, 1], ceiling=10 * max(abs(curve[0, 1]) for curve in curves))
    axes.set_xlim(0, max(1, points[:, 0].max()))
    lines = LineCollection(curves[::-1], linewidths=1.5 if len(curves) < 70 else 0.7)
    axes.add_collection(lines, autolim=False)
    rates = np.array([run.result.lr for run in shown[::-1]])
    if RATE in shown[0].values and 0 < rates.min() < rates.max():
        lines.set(array=rates, cmap="viridis", norm=LogNorm(rates.min(), rates.max()))
        bar = axes.figure.colorbar(lines, label="learning rate", fraction=0.06, pad=0.03)
        style.log_ticks(bar.ax.yaxis, rates.min(), rates.max())
    else:
        labels = [describe(run.setting or run.values) for run in shown]
        colours = {
            label: style.COLOURS[i % len(style.COLOURS)]
            for i, label in enumerate(dict.fromkeys(labels))
        }
        lines.set_color([colours[label] for label in labels[::-1]])
        for label, colour in colours.items() if len(colours) <= len(style.COLOURS) else ():
            axes.plot([], [], color=colour, label=label or None)
        style.legend(axes, "upper right")
    title = "Every run" if len(shown) == len(trained) else f"{len(shown)} of {len(trained):,} runs"
    axes.set(xlabel="epoch", ylabel=f"{shown[0].result.ranking_split}_loss", title=title)
    axes.locator_params("x", integer=True, nbins=6)


def _curve(folder: Path, run: Entry) -> np.ndarray:
    rows = history.read(folder / run.name, _CURVE_ROWS)
    return np.column_stack(
        [rows["epoch"], rows[f"{run.result.ranking_split}_loss"].clip(max=1e100)]
    )
