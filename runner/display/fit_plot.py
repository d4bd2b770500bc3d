"""fit.png and fit.gif: the model among the data."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from runner.analysis.scores import probabilities
from runner.display import style
from runner.errors import counted
from runner.store.model import StoredModel
from runner.tables.table import Array

Show = Callable[[Array], list[Artist]]  # adds the model's outputs to a picture of the data

_MARKERS = {"train": "o", "val": "s", "test": "^"}


def draw(model: StoredModel, diverged: bool) -> bytes:
    with style.figure() as figure:
        epoch, outputs = list(model.outputs.items())[-1]
        _stage(figure, model)(epoch, outputs)
        if diverged:
            figure.axes[0].set_title(f"No fit: diverged after {counted(epoch, 'epoch')}")
        return style.png(figure)


def animate(model: StoredModel) -> bytes:
    with style.figure() as figure:
        figure.set_dpi(90)
        show, frames = _stage(figure, model), []
        for epoch, outputs in model.outputs.items():
            artists = show(epoch, outputs)
            frames.append(style.render(figure).quantize(128, Image.Quantize.FASTOCTREE))
            for artist in artists:
                artist.remove()
    buffer, durations = io.BytesIO(), [120] * (len(frames) - 1) + [2000]
    frames[0].save(
        buffer,
        "gif",
        save_all=True,
        append_images=frames[1:],
        duration=durations if frames[1:] else 2000,
        loop=0,
    )
    return buffer.getvalue()


def _stage(figure: Figure, model: StoredModel) -> Callable[[int, Array], list[Artist]]:
    """Draw the data. The function returned adds the model at some epoch."""
    inputs, classes = len(model.scene.spans), model.schema.classes is not None
    picture = [(_parity, _strip), (_line, _probability), (_surface, _boundary)][inputs][classes]
    axes = figure.add_subplot(projection="3d" if picture is _surface else None)
    show = picture(axes, model)
    if axes.get_legend() is None:
        style.legend(axes, "upper left")

    def at(epoch: int, outputs: Array) -> list[Artist]:
        axes.set_title(f"The fit after {counted(epoch, 'epoch')}")
        return show(np.nan_to_num(outputs).clip(-1e30, 1e30))

    return at


def _points(axes: Any, model: StoredModel, points: Array) -> list[Artist]:
    size = 60 if points.shape[1] < 20 else 28 if points.shape[1] < 300 else 12
    return [
        axes.scatter(
            *values,
            s=size,
            color=style.SPLIT_COLOURS[split],
            alpha=0.85,
            linewidths=0,
            label=f"{style.SPLIT_NAMES[split]} rows",
            zorder=3,
        )
        for split, values in model.scene.by_split(points).items()
    ]


def _label(axes: Axes, *names: str) -> None:
    axes.set(
        **{f"{axis}label": style.clipped(name) for axis, name in zip("xyz", names, strict=False)}
    )


def _span(values: Array, margin: float = 0.08) -> tuple[float, float]:
    pad = margin * np.ptp(values) or 1
    return values.min() - pad, values.max() + pad


def _line(axes: Axes, model: StoredModel) -> Show:
    scene = model.scene
    _points(axes, model, scene.points)
    (line,) = axes.plot([], [], color=style.MODEL_COLOUR, label="model", zorder=4)
    low, high = _span(scene.points[1], 1)
    drawn = np.concatenate(
        [scene.points[1], *(np.nan_to_num(z).clip(low, high) for z in model.outputs.values())]
    )
    axes.set(xlim=scene.spans[0], ylim=_span(drawn, 0.04))
    _label(axes, model.schema.inputs[0], model.schema.target)
    style.legend(axes)

    def show(z: Array) -> list[Artist]:
        line.set_data(scene.grid[0], z)
        return []

    return show


def _probability(axes: Axes, model: StoredModel) -> Show:
    scene, classes = model.scene, list(model.schema.classes or ())
    if binary := len(classes) == 2:
        _points(axes, model, scene.points)
        lines = {1: axes.plot([], [], color=style.MODEL_COLOUR, label="model")[0]}
    else:
        lines = {
            c: axes.plot([], [], color=style.colour(c), label=str(name))[0]
            for c, name in enumerate(classes)
        }
        colours = [style.colour(int(c)) for c in scene.points[1]]
        axes.scatter(scene.points[0], np.full(len(colours), -0.03), c=colours, marker="|")
    axes.axhline(0.5, color="grey", linestyle="--", linewidth=1, label="0.5")
    axes.set(xlim=scene.spans[0], ylim=(-0.06, 1.06))
    outcome = f"{model.schema.target} = {classes[1]}" if binary else model.schema.target
    _label(axes, model.schema.inputs[0], f"probability of {outcome}")
    style.legend(axes, "center right")

    def show(z: Array) -> list[Artist]:
        for c, line in lines.items():
            line.set_data(scene.grid[0], probabilities(z)[c])
        return []

    return show


def _surface(axes: Any, model: StoredModel) -> Show:
    scene = model.scene
    axes.computed_zorder = False
    _points(axes, model, scene.points)
    axes.plot([], [], [], color=style.MODEL_COLOUR, alpha=0.4, linewidth=8, label="model")
    low, high = _span(scene.points[2], 0.2)
    axes.set(
        xlim=scene.spans[0], ylim=scene.spans[1], zlim=(low, high), position=(0.1, 0.08, 0.85, 0.84)
    )
    axes.view_init(18, -58)
    for axis, name, values in zip(
        "xyz", (*model.schema.inputs, model.schema.target), scene.points, strict=True
    ):
        digits = len(f"{abs(values).max():.0f}")
        getattr(axes, f"set_{axis}label")(style.clipped(name, 24), labelpad=6 + 2 * min(digits, 7))
        axes.tick_params(axis, labelsize=9, pad=min(digits, 7) if axis == "z" else 0)
        axes.locator_params(axis, nbins=4)
    handles, labels = axes.get_legend_handles_labels()
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(-0.4, 0.95))

    def show(z: Array) -> list[Artist]:
        height = z.reshape(scene.grid[0].shape)
        height = np.where((2 * low - high < height) & (height < 2 * high - low), height, np.nan)
        if np.isnan(height).all():
            return []
        return [
            axes.plot_surface(
                *scene.grid,
                height,
                color=style.MODEL_COLOUR,
                alpha=0.3,
                shade=False,
                rcount=13,
                ccount=13,
                edgecolor=(0.8, 0.4, 0, 0.25),
                linewidth=0.4,
            )
        ]

    return show


def _boundary(axes: Axes, model: StoredModel) -> Show:
    scene, classes = model.scene, list(model.schema.classes or ())
    for split, (x1, x2, y) in scene.by_split(scene.points).items():
        colours = [style.colour(int(c)) for c in y]
        axes.scatter(
            x1, x2, s=18, c=colours, marker=_MARKERS[split], linewidths=0, alpha=0.85, zorder=3
        )
    for c, name in enumerate(classes):
        axes.scatter(
            [],
            [],
            color=style.colour(c),
            label=style.clipped(
                str(name) if isinstance(name, str) else f"{model.schema.target} = {name}", 18
            ),
        )
    for split in list(scene.counts)[1:]:
        axes.scatter(
            [], [], color="grey", marker=_MARKERS[split], label=f"{style.SPLIT_NAMES[split]} rows"
        )
    axes.plot([], [], color="black", linewidth=1.5, label="decision boundary")
    axes.set(xlim=scene.spans[0], ylim=scene.spans[1])
    _label(axes, *model.schema.inputs)
    axes.figure.subplots_adjust(right=0.72)
    style.legend(axes, "upper left", bbox_to_anchor=(1, 1), frameon=False)

    def show(z: Array) -> list[Artist]:
        logits = (np.stack([0 * z, z]) if z.ndim == 1 else z).reshape(-1, *scene.grid[0].shape)
        artists: list[Artist] = []
        for c, own in enumerate(logits):
            lead = own - np.delete(logits, c, axis=0).max(0)
            if lead.max() > 0:
                artists.append(
                    axes.contourf(
                        *scene.grid, lead, [0, np.inf], colors=[style.colour(c)], alpha=0.12
                    )
                )
            if c and lead.min() < 0 < lead.max():
                artists.append(axes.contour(*scene.grid, lead, [0], colors="black", linewidths=1.5))
        return artists

    return show


def _parity(axes: Axes, model: StoredModel) -> Show:
    actual = model.scene.points[0]
    dots = _points(axes, model, np.stack([actual, actual]))
    span = _span(actual)
    axes.plot(
        span, span, color="black", linestyle="--", linewidth=1, label="a perfect fit", zorder=4
    )
    axes.set(xlim=span, ylim=span)
    _label(axes, f"actual {model.schema.target}", f"predicted {model.schema.target}")
    return lambda z: _move(dots, model, np.stack([actual, z]))


def _strip(axes: Axes, model: StoredModel) -> Show:
    """Each row's predicted probability, beside the others of its class."""
    actual, classes = model.scene.points[0].astype(int), list(model.schema.classes or ())
    height = actual + np.random.default_rng(0).uniform(-0.3, 0.3, len(actual))
    dots = _points(axes, model, np.stack([actual, height]))
    axes.axvline(0.5, color="grey", linestyle="--", linewidth=1)
    if len(classes) <= 25:
        axes.set_yticks(range(len(classes)), [style.clipped(str(name), 14) for name in classes])
    axes.figure.subplots_adjust(left=0.22)
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.5, len(classes) * 1.25 - 0.4))
    binary = len(classes) == 2
    outcome = f"{model.schema.target} = {classes[1]}" if binary else "the actual class"
    _label(axes, f"predicted probability of {outcome}", f"actual {model.schema.target}")
    shown = np.ones_like(actual) if binary else actual
    return lambda z: _move(
        dots, model, np.stack([probabilities(z)[shown, range(len(actual))], height])
    )


def _move(dots: list[Any], model: StoredModel, points: Array) -> list[Artist]:
    for collection, values in zip(dots, model.scene.by_split(points).values(), strict=True):
        collection.set_offsets(values.T)
    return []
