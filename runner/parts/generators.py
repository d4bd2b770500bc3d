"""The generated datasets. Each keyword is a key of the dataset's YAML file."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from runner import limits
from runner.errors import UserError
from runner.keys import Count, Matrix, Number, Numbers, Positive, Size, Whole
from runner.tables.table import Array, Column, Table


def linear(
    rng: Generator, rows: Count, test_rows: Whole, spacing: Positive, weight: Number, bias: Number
) -> Table:
    _check_size(rows, 1)
    x = np.arange(rows) * spacing
    return Table([Column("x", x)], Column("y", weight * x + bias), test_rows, ([weight], bias))


def multivariate(
    rng: Generator, rows: Count, test_rows: Whole, weights: Numbers, bias: Number, noise: Size
) -> Table:
    _check_size(rows + test_rows, len(weights))
    x = rng.standard_normal((len(weights), rows + test_rows))
    y = np.array(weights) @ x + bias + noise * rng.standard_normal(rows + test_rows)
    is_line = len(weights) == 1
    return Table(_numbered(x), Column("y", y), test_rows, (weights, bias), plot_inputs=is_line)


def hours(rng: Generator, hours: Numbers, passed: Numbers, plot_until: Positive) -> Table:
    if len(hours) != len(passed):
        raise UserError(
            "dataset.hours and dataset.passed differ in length. Give one of each a row."
        )
    x, y = np.array(hours, float), np.array(passed, float)
    return Table([Column("hours", x)], Column("passed", y), plot_span=(0, max(plot_until, *hours)))


def plane(
    rng: Generator, rows: Count, test_rows: Whole, length: Positive, spread: Size, noise: Size
) -> Table:
    _check_size(rows, 2)
    x = np.linspace(0, length, rows)
    y, z = x + rng.uniform(0, spread, rows), x + rng.uniform(0, noise, rows)
    return Table([Column("x", x), Column("y", y)], Column("z", z), test_rows, ([1, 0], noise / 2))


def blobs(
    rng: Generator, centers: Matrix, spread: Size, rows_per_class: Count, test_rows_per_class: Whole
) -> Table:
    per_class = rows_per_class + test_rows_per_class
    _check_size(per_class * len(centers), len(centers[0]))
    classes = np.tile(np.arange(len(centers)), per_class)
    x = np.array(centers, float)[classes].T
    x = x + spread * rng.standard_normal(x.shape)
    target = Column("class", classes.astype(float))
    return Table(_numbered(x), target, test_rows_per_class * len(centers))


def moons(rng: Generator, rows: Count, noise: Size) -> Table:
    _check_size(rows, 2)
    classes, angle = np.arange(rows) % 2, rng.uniform(0, np.pi, rows)
    arc = np.array([np.cos(angle), np.sin(angle)])
    x = np.where(classes, np.array([[1], [0.5]]) - arc, arc) + rng.normal(0, noise, (2, rows))
    return Table(_numbered(x), Column("class", classes.astype(float)))


def circles(rng: Generator, rows: Count, noise: Size, inner_radius: Size) -> Table:
    _check_size(rows, 2)
    classes, angle = np.arange(rows) % 2, rng.uniform(0, 2 * np.pi, rows)
    ring = np.where(classes, inner_radius, 1) * np.array([np.cos(angle), np.sin(angle)])
    x = ring + rng.normal(0, noise, (2, rows))
    return Table(_numbered(x), Column("class", classes.astype(float)))


GENERATORS: list[Callable[..., Table]] = [linear, multivariate, hours, plane, blobs, moons, circles]


def _numbered(x: Array) -> list[Column]:
    return [Column(f"x{i}", values) for i, values in enumerate(x, 1)]


def _check_size(rows: int, columns: int) -> None:
    limits.ROWS.check(rows, "Generate fewer rows.")
    limits.COLUMNS.check(columns, "Generate fewer features.")
    limits.CELLS.check(rows * columns, "Generate fewer rows or features.")
