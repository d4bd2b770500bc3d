"""One run's history: its loss, its gap to the optimum, and its other metrics."""

import math

import numpy as np

from runner.analysis.result import Result
from runner.display.charts import axes, colours
from runner.display.charts.marks import Axis, Chart, Dots, Line, Mark
from runner.store import history
from runner.store.history import History

SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}

_FEW_ROWS = 25  # up to here, each row of the history gets a dot
_SAME = 1e-4  # curves that end within this share of each other look alike
_OPTIMUM_IN_REACH = 1000  # an optimum further below the loss than this would squash the curve


def loss(rows: History, result: Result) -> Chart:
    times, training = history.times(rows), rows["train_loss"]
    lines = _by_split(rows, "loss")
    shown = [line.y for line in lines]
    marks: list[Mark] = [*lines]
    x = _x(rows)

    lowest = training[np.isfinite(training)].min(initial=np.inf)
    optimum = result.optimum and result.optimum["train_loss"]
    if optimum and abs(optimum) > lowest / _OPTIMUM_IN_REACH:
        level = np.full(2, optimum)
        # The diagnosis quotes the optimum with its penalty, which these curves leave out.
        label = "the optimum's weights" if result.weight_decay else f"optimum, {optimum:.4g}"
        marks.append(Line(np.array([x.low, x.high]), level, colours.INK, label, 1, dashed=True))
        shown.append(level)

    y = axes.fitted(f"loss ({result.loss})", np.concatenate(shown))
    marks += _saved_weights(result, y)
    if not training[-1] <= y.high:
        height = np.array([axes.top(y)])
        label = "above the axis" if np.isfinite(training[-1]) else "not finite"
        marks.append(Dots(times[-1:], height, colours.MODEL, label, "triangle-up", 11))
    outcome = (result.diagnosis or result.status).replace("_", " ")
    caption = "How wrong the model is as training goes on."
    if "val_loss" in rows:
        caption += " It never learns from the validation rows, whose loss is val_loss."
    return Chart(f"Loss at rate {result.lr:.3g}: {outcome}", x, y, marks, caption=caption)


def gap(rows: History, result: Result) -> Chart | None:
    """None unless the optimum is known, and is not 0, when the gap is the loss over again."""
    final = result.metrics.get("gap")
    if final is None or "gap" not in rows or result.status == "diverged":
        return None
    if math.isclose(rows["gap"][-1], rows["train_loss"][-1], rel_tol=_SAME):
        return None
    times = history.times(rows)
    y = axes.fitted("training loss above its minimum", rows["gap"])
    gaps = axes.drawable(y, rows["gap"])
    line = Line(times, gaps, colours.SPLITS["train"], dotted=len(times) <= _FEW_ROWS)
    return Chart(
        f"Gap to the optimum: {final:.3g}",
        _x(rows),
        y,
        [line],
        caption="What is left to gain. It shows progress that the loss curve hides.",
    )


def other_metrics(rows: History, result: Result) -> list[Chart]:
    """A chart for each metric that was measured during training, such as accuracy."""
    charts = []
    for column in rows:
        split, _, metric = column.partition("_")
        if split == "train" and metric != "loss":
            lines = _by_split(rows, metric)
            title = result.scale(metric).title
            fit = axes.linear if result.scale(metric).higher_is_better else axes.fitted
            y = fit(title, np.concatenate([line.y for line in lines]))
            marks = [*lines, *_saved_weights(result, y)]
            charts.append(Chart(f"{title} by {result.axis}", _x(rows), y, marks))
    return charts


def gradient_norm(rows: History) -> Chart | None:
    """None unless it was logged, as it is for networks. The first row has had no step yet."""
    if "gradient_norm" not in rows or len(history.times(rows)) < 2:
        return None
    times, norms = history.times(rows)[1:], rows["gradient_norm"][1:]
    y = axes.fitted("gradient norm", norms)
    dotted = len(times) <= _FEW_ROWS
    return Chart(
        "The size of the gradient",
        _x(rows),
        y,
        [Line(times, axes.drawable(y, norms), colours.SPLITS["train"], dotted=dotted)],
        caption="How steep the loss is, before any clipping. Spikes suggest optimizer.clip.",
    )


def _x(rows: History) -> Axis:
    return axes.time(history.axis(rows), history.times(rows)[-1])


def _by_split(rows: History, metric: str) -> list[Line]:
    times = history.times(rows)
    return [
        Line(times, rows[column], colours.SPLITS[split], name, dotted=len(times) <= _FEW_ROWS)
        for split, name in SPLIT_NAMES.items()
        if (column := f"{split}_{metric}") in rows
    ]


def _saved_weights(result: Result, y: Axis) -> list[Mark]:
    if result.best_time is None:
        return []
    upright = np.full(2, float(result.best_time)), np.array([y.low, y.high])
    return [Line(*upright, colours.GREY, "saved weights", 1.5, dashed=True)]
