"""The optimizers' paths over the loss contours of a two-parameter model."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from runner.analysis.verdict import Entry, Ranking, describe
from runner.config.schema import Config
from runner.display import style
from runner.display.sweep_plot import evenly
from runner.store import history
from runner.store.model import StoredModel
from runner.tables.table import Array
from runner.training.losses import LOSSES, built_in_loss

_STEPS = 60
_MOST_PATHS = 6


def draw(folder: Path, ranking: Ranking, model: StoredModel, config: Config) -> bytes | None:
    """`model` and `config` are the best run's. None unless it has one weight and a bias."""
    best = ranking.settings[0].runs[0]
    one_input = len(model.scene.spans) == 1 and model.schema.outputs == 1
    if not (config.model.is_linear and one_input and best.result.loss in LOSSES):
        return None
    name = model.schema.inputs[0]
    paths = {}
    for run in _picked(ranking, best):
        rows = history.read(folder / run.name, 400)
        if f"weight/{name}" in rows:
            label = describe(run.setting) or f"rate {run.result.lr:.3g}"
            paths[label] = np.stack([rows[f"weight/{name}"], rows["bias"]])
    points = np.hstack(list(paths.values()))
    margin = 0.2 * np.ptp(points, axis=1) + 0.02 * abs(points).max(axis=1) + 1e-9
    axes_values = np.linspace(points.min(axis=1) - margin, points.max(axis=1) + margin, _STEPS).T
    grid = np.array(np.meshgrid(*axes_values))
    losses = _losses(grid, model, config, str(best.result.loss))

    with style.figure() as figure:
        axes = figure.add_subplot()
        levels = np.unique(np.quantile(losses, np.linspace(0, 1, 18) ** 2))
        if len(levels) > 2:
            axes.contour(*grid, losses, levels[1:-1], colors="grey", linewidths=0.6)
        for colour, (label, path) in zip(style.COLOURS, paths.items(), strict=False):
            axes.plot(*path, color=colour, linewidth=1.5, label=label, marker="o", markevery=[-1])
            axes.plot(*path[:, 0], "s", color="black")
        axes.plot([], [], "s", color="black", label="start")
        axes.grid(False)
        axes.set(
            xlabel=style.clipped(f"weight of {name}"),
            ylabel="bias",
            title="Paths over the training loss",
        )
        style.legend(axes)
        return style.png(figure)


def _picked(ranking: Ranking, best: Entry) -> list[Entry]:
    """Each contender at its best rate, or else a spread of settings from best to worst."""
    settings = ranking.contenders if len(ranking.contenders) > 1 else ranking.settings
    runs = [setting.runs[0] for setting in settings if setting.scores]
    return evenly([run for run in runs if run.loss == best.loss], _MOST_PATHS)


def _losses(grid: Array, model: StoredModel, config: Config, name: str) -> Array:
    x, y = torch.from_numpy(model.scene.by_split(model.scene.points)["train"])
    weight, bias = torch.from_numpy(grid).flatten(1)
    loss = built_in_loss(replace(config.loss, name=name), 1.0, bool(model.schema.classes))
    return loss.total(weight[:, None] * x + bias[:, None], y).view(grid[0].shape).numpy()
