"""The PNG files, judged by their pixels, and the charts that they are drawn from."""

import io
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from own_experiment import EXPERIMENT, OBJECTIVE
from PIL import Image, ImageColor
from support import train, train_all, weights

import runner
from runner.analysis.scene import Scene
from runner.display import painter, png, report
from runner.display.charts import axes, colours, fit, fit_numbers
from runner.display.charts.marks import Axis, Cells, Chart, Contours, Dots, Line, Mesh, Region
from runner.display.charts.stage import Stage
from runner.display.stored import Detail, Stored
from runner.display.sweep_charts import SweepCharts
from runner.store import sweeps
from runner.store.plan import Plan


def stored(folder):
    plan = Plan.read(folder)
    return Stored(folder, plan, sweeps.read_verdict(folder, plan), Detail.among(1))


def charts_of(run):
    return stored(run.folder.parent).charts(run.folder.name, run)


def overview(*overrides):
    return SweepCharts(stored(train_all(*overrides)[0].folder.parent)).overviews[0]


def marks(chart, kind):
    return [mark for mark in chart.marks if isinstance(mark, kind)]


def labelled(chart, label):
    (mark,) = (mark for mark in chart.marks if getattr(mark, "label", "") == label)
    return mark


def pixels(path, colour):
    """The columns and rows that have the colour, in the plot and not in the legend below it."""
    with Image.open(path) as image:
        plot = np.asarray(image).astype(int)[: int(0.8 * image.height)]
    rows, columns = np.nonzero(abs(plot - ImageColor.getrgb(colour)).max(axis=2) < 12)
    return columns, rows


def stage_of(points, spans=(), classes=None):
    points = np.array(points, float)
    scene = Scene(points, {"train": points.shape[1]}, list(spans))
    return Stage(scene, ["a", "b"][: len(spans)], "y", classes, 10_000)


def test_the_files_show_the_model_the_curves_and_the_path():
    folder = runner.run("task=linear").folder
    columns, rows = pixels(folder / "fit.png", colours.MODEL)
    assert np.ptp(columns) > 700 and np.corrcoef(columns, rows)[0, 1] < -0.99  # a rising line
    for split in ("train", "test"):
        columns, rows = pixels(folder / "loss.png", colours.SPLITS[split])
        columns, rows = columns[columns < 830], rows[columns < 830]  # the gap lies to the right
        assert np.ptp(columns) > 500 and np.corrcoef(columns, rows)[0, 1] > 0.8  # a falling curve
    columns, rows = pixels(folder / "path.png", colours.MODEL)
    assert np.ptp(columns) > 100 and np.ptp(rows) > 100


GRID = np.linspace(0, 1, 5)
HILL = GRID + GRID[:, None] - 0.9


@pytest.mark.parametrize(
    "mark",
    [
        Dots(GRID, GRID, "#ff0000", size=15),
        Region(GRID, GRID, HILL, "#ff0000", outlined=True),
        Contours(GRID, GRID, HILL, 2, colours.VALLEY),
        Mesh(GRID, GRID, HILL.clip(0), "#ff0000", ""),
    ],
    ids=lambda mark: type(mark).__name__,
)
def test_every_mark_leaves_its_trace(mark):
    unit = Axis("", 0, 1)
    chart = Chart("", unit, unit, [mark], z=unit if isinstance(mark, Mesh) else None)
    hidden = replace(mark, x=mark.x + 50)
    assert png.draw([chart]) != png.draw([replace(chart, marks=[hidden])])


@pytest.mark.parametrize(
    ("overrides", "link"),
    [
        (["task=linear", "loss=mse", "dataset.standardize=true"], lambda z: z),
        (["task=logistic"], lambda z: 1 / (1 + np.exp(-z))),
    ],
)
def test_the_line_and_the_path_are_those_of_the_weights(overrides, link):
    run = train(*overrides, "train.epochs=30")
    charts, (weight, bias) = charts_of(run), weights(run)
    model, path = labelled(charts.fit[0], "model"), labelled(charts.path[0], "path")
    assert model.y == pytest.approx(link(weight * model.x + bias), abs=1e-5)
    assert (path.x[-1], path.y[-1]) == pytest.approx((weight, bias))
    assert labelled(charts.loss[0], "training").y == pytest.approx(run.history["train_loss"])


def test_the_surface_is_the_loss_and_divergence_overshoots_its_valley():
    (chart,) = charts_of(train("task=linear", "loss=mse", "optimizer.lr=1")).path
    (ground,), x = marks(chart, Contours), np.arange(40) * 0.02
    weight, bias = np.meshgrid(ground.x, ground.y)
    losses = (((weight[..., None] - 0.7) * x + bias[..., None] - 0.3) ** 2).mean(axis=2)
    assert (np.diff(ground.z.ravel()[losses.ravel().argsort()]) > -1e-6).all()
    path = labelled(chart, "its first steps")
    errors = (path.x - 0.7) * x.mean() + path.y - 0.3
    assert len(errors) > 3 and (errors[1:] / errors[:-1] < -1).all()
    assert chart.y.low < path.y.min() and path.y.max() < chart.y.high


def test_surfaces_and_boundaries_are_those_of_the_weights():
    run = train("task=plane", "train.epochs=50")
    (sheet,), (a, b, bias) = marks(charts_of(run).fit[0], Mesh), weights(run)
    plane, known = a * sheet.x + b * sheet.y[:, None] + bias, np.isfinite(sheet.z)
    assert known.mean() > 0.5 and sheet.z[known] == pytest.approx(plane[known], abs=1e-3)
    run = train("task=blobs", "optimizer.lr=0.01", "train.epochs=50")
    (_, ones), (a, b, bias) = marks(charts_of(run).fit[0], Region), weights(run)
    assert ones.colour == colours.CLASSES[1]
    assert ones.z == pytest.approx(a * ones.x + b * ones.y[:, None] + bias, abs=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_every_prediction_is_shown_or_marked(seed):
    rng = np.random.default_rng(seed)
    actual = rng.normal(size=50)
    predicted = actual + rng.standard_cauchy(50) * 10 ** rng.uniform(-2, 3)
    chart = fit_numbers.parity(stage_of([actual]), predicted)
    dots = marks(chart, Dots)
    assert sorted(np.concatenate([each.x for each in dots])) == sorted(actual)
    for each in dots:
        assert ((chart.y.low <= each.y) & (each.y <= chart.y.high)).all()
        assert np.isin(each.y, predicted).all() == (each.shape == "circle")


@pytest.mark.parametrize("classes", [None, ["no", "yes"]])
@pytest.mark.parametrize("inputs", [0, 1, 2])
def test_outputs_that_are_not_finite_give_no_fit(inputs, classes):
    stage = stage_of([[0, 1]] * (inputs + 1), [[0, 1]] * inputs, classes)
    chart = fit.at_time(stage, 3, np.full(stage.grid[0].size if inputs else 2, np.nan))
    assert chart.title.startswith("No fit") and chart.note
    assert chart.marks == marks(chart, Dots) and bool(chart.marks) == bool(inputs)


def test_beside_the_loss_stands_what_it_does_not_show():
    run = train("task=plane", "train.epochs=5")
    loss, gap = charts_of(run).loss
    optimum = run.optimum["train_loss"]
    assert labelled(loss, f"optimum, {optimum:.4g}").y[0] == optimum
    assert gap.marks[0].y == pytest.approx(run.history["train_loss"] - optimum, rel=1e-5)
    assert len(charts_of(train("task=logistic", "train.epochs=5")).loss) == 1  # the optimum is 0

    run = train("task=moons", "train.epochs=5")
    charts = charts_of(run)
    assert charts.loss[1].marks[0].y == pytest.approx(run.history["gradient_norm"][1:])
    assert labelled(charts.loss[0], "saved weights").x[0] == run.best_epoch
    assert labelled(charts.metrics[0], "validation").y == pytest.approx(run.history["val_accuracy"])


def test_a_fit_worked_out_from_the_weights_is_the_stored_one():
    runs = train_all("task=linear", "loss=mse", "train.epochs=5", "optimizer.lr=0.01,0.03,0.1")
    folder = stored(runs[0].folder.parent)
    for run in runs:
        model = labelled(folder.charts(run.folder.name, run).fit[0], "model")
        assert model.y == pytest.approx(np.polyval(weights(run), model.x), abs=1e-5)


def test_pruned_runs_lie_where_they_were_cut_and_the_star_on_the_best():
    swept = "optimizer.lr=logspace(1e-4,0.1,9)", "sweep.prune=true", "rank_by=accuracy"
    runs = train_all("task=moons", "train.epochs=27", *swept)
    scores, curves = SweepCharts(stored(runs[0].folder.parent)).overviews[0]
    pruned, cut = labelled(scores, "pruned"), [run for run in runs if run.status == "pruned"]
    assert len(cut) > 3 and dict(zip(pruned.x, pruned.y, strict=True)) == pytest.approx(
        {run.values["optimizer.lr"]: run.metrics["val_accuracy"] for run in cut}, abs=0.02
    )
    best = max(run.metrics["val_accuracy"] for run in runs if run.status == "finished")
    assert labelled(scores, "best").y[0] == best and scores.caption.startswith("Higher")
    drawn = np.concatenate([line.runs for line in curves.marks])
    assert set(drawn[np.isfinite(drawn)]) == set(range(9))


def test_a_legend_lies_under_the_plot_and_names_are_not_typeset():
    unit = Axis("$a_{1$", 0, 1)
    plain, named = (
        np.asarray(Image.open(io.BytesIO(png.draw([Chart("", unit, unit, [line])]))))
        for line in (Line(GRID, GRID, "#ff0000"), Line(GRID, GRID, "#ff0000", "_name"))
    )
    rows = np.nonzero(plain != named)[0]
    assert len(rows) and rows.min() > 0.85 * len(plain)


@pytest.mark.parametrize("logits", [np.log([1 / 3, 9]), np.log([[1, 1], [1, 18], [2, 1]])])
def test_a_row_lies_at_its_predicted_probability(logits):
    stage = stage_of([[0, 1]], classes=["a", "b", "c"][: len(logits)])
    (dots,) = marks(fit.at_time(stage, 1, logits), Dots)
    assert dots.x == pytest.approx([0.25, 0.9]) and dots.y.round().tolist() == [0, 1]


def test_a_bar_spans_each_settings_repeats():
    runs = train_all("task=linear", "train.epochs=2", "optimizer.lr=0.01,0.1", "seed=0,1,2")
    scores, _ = SweepCharts(stored(runs[0].folder.parent)).overviews[0]
    bars = labelled(scores, "range of repeats")
    for rate in (0.01, 0.1):
        own = [run.score() for run in runs if run.lr == rate]
        assert bars.y[bars.x == rate][:2].tolist() == [min(own), max(own)]


def test_values_are_ordered_as_numbers():
    assert axes.in_order([100, None, 5, "auto", 20, 5]) == [5, 20, 100, "auto", None]
    assert axes.in_order([[64], [8, 8], [128]]) == [[8, 8], [64], [128]]
    scores, _ = overview("task=linear", "train.epochs=2", "train.batch_size=5,20,100,null")
    assert list(scores.x.names.values()) == ["5", "20", "100", "null"]


def test_two_keys_give_a_heat_map_of_the_scores():
    swept = "optimizer.lr=logspace(1e-3,1e-1,7)", "optimizer.weight_decay=logspace(1e-2,10,9)"
    runs = train_all("task=linear", "loss=mse", "train.epochs=5", *swept)
    sweep = SweepCharts(stored(runs[0].folder.parent))
    heat_map, _, curves = sweep.for_png
    (cells,) = marks(heat_map, Cells)
    scores = np.reshape([run.score() for run in runs], (7, 9)).T
    assert cells.z == pytest.approx(axes.fraction(heat_map.bar.axis, scores))
    assert cells.runs.T.ravel().tolist() == [sweep.numbers[run.folder.name] for run in runs]
    assert curves.bar == heat_map.bar
    Path("map.png").write_bytes(png.draw([replace(heat_map, marks=[cells])]))
    heights = []
    for shade in colours.shades(colours.RAMP, np.array([0.05, 0.95])):  # dark, then bright
        columns, rows = pixels("map.png", shade)
        heights.append(rows[columns < 780].mean())  # further right lies the colour bar
    assert heights[1] > heights[0] + 100  # weak decay, at the bottom, does best


def test_close_rivals_fill_the_plot_and_keep_their_colours():
    swept = "optimizer=sgd,momentum", "optimizer.lr=logspace(1e-8,1e-3,16)"
    scores, _, curves = overview("task=plane", "train.epochs=2000", *swept)
    rivals = [labelled(scores, f"optimizer={name}") for name in ("sgd", "momentum")]
    for chart in (scores, curves):
        assert np.ptp(axes.fraction(chart.y, np.array([dots.y.min() for dots in rivals]))) > 0.15
    for dots in rivals:
        assert set(dots.colour) == {labelled(curves, dots.label).colour}
    assert rivals[0].colour[0] != rivals[1].colour[0]
    assert {"above the axis", "diverged"} < {mark.label for mark in scores.marks}


def test_series_of_sizes_show_their_whole_valleys():
    swept = "train.batch_size=10,20", "optimizer.lr=logspace(1e-3,0.3,6)"
    scores, _, _ = overview("task=multivariate", "dataset.rows=100", "train.epochs=5", *swept)
    assert [len(labelled(scores, f"batch_size={size}").y) for size in (10, 20)] == [6, 6]


def test_the_trend_is_drawn_through_each_values_best_rate_and_on_to_the_next():
    line = "task=multivariate", "loss.reduction=sum", "dataset.noise=0.5", "train.steps=6"
    runs = train_all(*line, "optimizer.lr=logspace(1e-4,0.1,13)", "train.batch_size=50,100,200")
    folder = runs[0].folder.parent
    runner.extend(folder, "train.batch_size=400", "optimizer.lr=1e-3,2e-3,4e-3", only=True)
    sweep, charts = runner.load(folder), SweepCharts(stored(folder))
    scores, trend, _ = charts.for_png
    assert len(labelled(scores, "batch_size=400").x) == 3
    dots, values = labelled(trend, "best rate"), sweep.verdict["rate_trend"]["values"]
    assert dots.x.tolist() == [50, 100, 200, 400] and dots.y.tolist() == [v["rate"] for v in values]
    for size, number in zip(dots.x, dots.runs, strict=True):
        first = next(run for run in sweep.runs if run.values["train.batch_size"] == size)
        assert charts.numbers[first.folder.name] == number
    predicted = labelled(trend, "predicted")
    assert (*predicted.x, *predicted.y) == pytest.approx((800, sweep.rate_for(800)))


def test_a_path_that_skips_steps_says_so_and_the_fit_counts_steps():
    charts = charts_of(train("task=linear", "train.steps=50", "train.eval_every=5"))
    assert len(labelled(charts.path[0], "path, thinned").x) == 11
    assert charts.fit[0].title == "The fit after 50 steps"


def test_an_objectives_own_scores_are_drawn_beside_its_loss():
    Path("mine.py").write_text(EXPERIMENT)
    run = train(*OBJECTIVE)
    size = charts_of(run).curves[-1]
    assert size.title == "size by step" and labelled(size, "validation").x.tolist() == [0, 5, 10]
    assert labelled(size, "validation").y == pytest.approx(run.history["val_size"])


def test_a_random_search_gives_a_panel_for_each_key():
    swept = "optimizer.lr=0.01,0.02,0.03,0.04", "optimizer.weight_decay=0.1,0.2,0.3,0.4"
    runs = train_all("task=linear", "train.epochs=2", *swept)
    plan = Plan.read(runs[0].folder.parent)
    replace(plan, runs=plan.runs[::5]).write(runs[0].folder.parent)  # no value is tried twice
    *panels, _ = SweepCharts(stored(runs[0].folder.parent)).for_png
    assert [panel.x.title for panel in panels] == ["learning rate", "optimizer.weight_decay"]
    assert not any(marks(panel, Line) for panel in panels)


@pytest.mark.parametrize("broken", [(fit, "at_time"), (png.png_marks, "draw")])
def test_a_picture_that_fails_spoils_nothing_else(cli, monkeypatch, broken):
    def fail(*arguments):
        raise IndexError("out of range")

    monkeypatch.setattr(*broken, fail)
    status, out, _ = cli("task=plane", "train.epochs=2", "hydra.run.dir=run")
    assert status == 0 and "could not be drawn. IndexError: out of range" in out
    assert runner.load("run").status == "finished"
    assert len(runner.load("run").predict({"x": [1], "y": [2]}).to_frame()) == 1
    assert Path("run/fit.png").exists() and Path("run/loss.png").exists()


def test_the_second_process_draws_what_this_one_would_and_may_die():
    script = """
import sys
from runner.display import painter
from runner.display.charts.marks import Chart
painter.cores = lambda: 2
orders = [([Chart("A title")], False)]
with painter.head_start():
    sys.stdout.buffer.write(painter.order(orders)()[0])
assert "matplotlib" not in sys.modules
with painter.head_start():
    painter._waiting[0].kill()
    sys.stdout.buffer.write(painter.order(orders)()[0])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=os.environ)
    assert done.stderr == b""
    assert done.stdout == 2 * painter.paint([([Chart("A title")], False)])[0]


def test_drawing_imports_no_users_code():
    Path("mine.py").write_text("def loss(z, y):\n    return ((z - y) ** 2).mean()\n")
    run = train("task=linear", "train.epochs=2", "loss=custom", "loss._target_=mine.loss")
    del sys.modules["mine"]
    drawn = report.draw(run.folder.parent, Plan.read(run.folder.parent))
    assert "mine" not in sys.modules and drawn.problems == []
