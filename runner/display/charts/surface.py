"""Paths over the training loss of a model with one weight and a bias."""

from dataclasses import replace

import numpy as np

from runner.analysis.result import Result
from runner.config.schema import Config
from runner.data.pairing import loss_for
from runner.display.charts import colours
from runner.display.charts.marks import Axis, Chart, Contours, Dots, Line, Mark
from runner.display.charts.stage import Stage
from runner.store.history import History
from runner.tables.table import Array

_STEPS = 61  # of the grid, each way
_BANDS = 14
_MARGIN = 1.35  # the window, as a multiple of the box round the start and the optimum
_NARROWEST = 0.3  # the window's shorter side, as a share of its longer, in their effect on outputs
_OVERSHOOTS = 10  # the steps of a diverging run that are shown: enough to see them grow
_OVERSHOOT_ZOOM = 5  # but they end with the first that lands this many windows away
_FEWEST_OVERSHOOTS = 3  # that one run shows, even where they leave the window
_WIDEST_ZOOM = 64  # a path that goes further is cut off, as the valley would shrink to nothing
_ZOOM_STEP = 2**0.5  # windows grow in steps, so that neighbouring runs of a sweep share one
_FEW_STEPS = 130  # up to here, each point of a path gets a dot


def path_of(rows: History, result: Result, stage: Stage) -> Array | None:
    """(2, rows): the weight and the bias. None for a model with other parameters."""
    if result.weights is None or len(result.weights) != 1 or len(stage.inputs) != 1:
        return None
    weight = f"weight/{stage.inputs[0]}"
    return np.stack([rows[weight], rows["bias"]]) if weight in rows and "bias" in rows else None


class Surface:
    """One loss on one stage. Its window is centred on the way that the first run had to go."""

    def __init__(self, stage: Stage, config: Config, result: Result, path: Array) -> None:
        import torch

        self.stage = stage
        self.inputs, targets = stage.scene.by_split(stage.scene.points)["train"]
        self.targets, classes = torch.tensor(targets), len(stage.classes or ()) or None
        self.loss = loss_for(config.model, config.loss, classes).fitted(self.targets, 0, 1)
        self.optimum = None
        corners = path[:, [0] if result.status == "diverged" else [0, -1]]
        if result.optimum:
            (weight,) = result.optimum["weights"].values()
            self.optimum = np.array([[weight], [result.optimum["bias"]]])
            corners = np.hstack([path[:, :1], self.optimum])
        self.centre = corners.mean(axis=1, keepdims=True)

        effect = np.array([[np.sqrt(np.mean(self.inputs**2)) or 1], [1]])  # of a unit of each
        sides = np.ptp(corners, axis=1, keepdims=True) * effect
        self.reach = _MARGIN * np.maximum(sides, _NARROWEST * sides.max() or 1) / effect / 2
        self._grounds: dict[tuple[int, ...], Contours] = {}

    def of_run(self, path: Array, times: Array, diverged: bool) -> Chart:
        """A path that skips epochs or steps says so, as its lines cut the corners."""
        thinned = ", thinned" if times[-1] >= len(times) else ""
        if not diverged:
            return self.chart({f"path{thinned}": (colours.MODEL, path)})
        near = self.first_steps(path)
        steps = path[:, : max(near.shape[1], _FEWEST_OVERSHOOTS + 1)]
        chart = self.chart({f"its first steps{thinned}": (colours.MODEL, steps)}, around=near)
        return replace(chart, title="Diverging: the steps overshoot the valley")

    def first_steps(self, path: Array) -> Array:
        """As much of a diverging path as can be seen together with the valley."""
        near = (abs(path - self.centre) < _OVERSHOOT_ZOOM * self.reach).all(axis=0)
        inside = int(np.cumprod(near).sum())
        return path[:, : min(inside, _OVERSHOOTS) + 1]

    def chart(self, paths: dict[str, tuple[str, Array]], around: Array | None = None) -> Chart:
        """`paths` has a colour and a path for each label. The window holds them, or `around`."""
        every = np.hstack([path for _, path in paths.values()])
        ground = self._ground(every if around is None else around)
        marks: list[Mark] = [ground]
        for label, (colour, path) in paths.items():
            weights, biases = path
            dotted = len(weights) <= _FEW_STEPS
            marks.append(Line(weights, biases, colour, label, 1.5, dotted=dotted, role="path"))
        weights, biases = np.hstack([path[:, :1] for _, path in paths.values()])
        marks.append(Dots(weights, biases, colours.INK, "start", "square", 9))
        if self.optimum is not None:
            marks.append(
                Dots(self.optimum[0], self.optimum[1], colours.BEST, "optimum", "star", 15)
            )
        for colour, path in paths.values():
            marks.append(Dots(path[0, -1:], path[1, -1:], colour, size=8))
        return Chart(
            "The path over the loss surface" if len(paths) == 1 else "Paths over the loss surface",
            Axis(f"weight of {self.stage.inputs[0]}", ground.x[0], ground.x[-1]),
            Axis("bias", ground.y[0], ground.y[-1]),
            marks,
            caption="Every point is a possible model. The paler, the lower its training loss.",
        )

    def _ground(self, points: Array) -> Contours:
        """The contours of the smallest window that holds the points."""
        away = abs(points - self.centre) / self.reach
        needed = np.where(np.isfinite(away), away, 0).max(axis=1, keepdims=True)
        zoom = np.clip(1.05 * needed, 1, _WIDEST_ZOOM)
        steps = np.ceil(np.log(zoom) / np.log(_ZOOM_STEP))
        level = tuple(steps.ravel())
        if level not in self._grounds:
            x, y = self.centre + self.reach * _ZOOM_STEP**steps * np.linspace(-1, 1, _STEPS)
            losses = np.array([self._training_loss(x, bias) for bias in y])
            # Bands by rank show the valley's shape whatever the loss's scale.
            shares = np.linspace(0, 1, _BANDS + 1) ** 2
            edges = np.quantile(np.nan_to_num(losses), shares)
            heights = np.interp(losses, edges, np.arange(_BANDS + 1))
            self._grounds[level] = Contours(x, y, heights, _BANDS, colours.VALLEY)
        return self._grounds[level]

    def _training_loss(self, weights: Array, bias: float) -> Array:
        """At each of the weights, on the stage's training rows, up to a constant factor."""
        outputs = self.targets.new_tensor(weights[:, None] * self.inputs + bias)
        return self.loss.total(outputs, self.targets).numpy()
