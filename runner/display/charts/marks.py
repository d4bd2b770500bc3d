"""What a chart is made of. web/charts.js reads these classes by their names and fields."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from runner.tables.table import Array

Shape = Literal["circle", "square", "diamond", "star", "x", "triangle-up", "triangle-down"]


@dataclass
class Axis:
    title: str
    low: float
    high: float
    log: bool = False
    whole: bool = False  # ticks fall on whole numbers
    names: dict[int, str] | None = None  # by position, on an axis of categories


@dataclass
class Line:
    """NaN breaks it, so one line may hold the curves of many runs."""

    x: Array
    y: Array
    colour: str
    label: str = ""  # here and below: in the legend, unless empty
    width: float = 2
    dashed: bool = False
    opacity: float = 1
    dotted: bool = False  # with a dot at each point
    runs: Array | None = None  # for each point, the number of the run that a click chooses
    role: Literal["", "path", "model"] = ""  # these follow the page's time slider


@dataclass
class Dots:
    x: Array
    y: Array
    colour: str | list[str]  # one for all, or one for each
    label: str = ""
    shape: Shape = "circle"
    size: float = 7  # across, in pixels of the page
    opacity: float = 1
    z: Array | None = None
    runs: Array | None = None


@dataclass
class Contours:
    """Heights z (rows of y, columns of x), in bands between the whole numbers 0 to `bands`."""

    x: Array
    y: Array
    z: Array
    bands: int
    colours: Sequence[str]  # from low to high


@dataclass
class Region:
    """The area where z is above 0, tinted."""

    x: Array
    y: Array
    z: Array
    colour: str
    outlined: bool


@dataclass
class Cells:
    """A heat map at whole positions. Its z runs from 0 to 1 along the chart's colour bar."""

    z: Array
    runs: Array


@dataclass
class Mesh:
    """A surface in three dimensions."""

    x: Array
    y: Array
    z: Array
    colour: str
    label: str


Mark = Line | Dots | Contours | Region | Cells | Mesh


@dataclass
class ColourBar:
    axis: Axis
    colours: Sequence[str]  # from its low end to its high end


@dataclass
class Chart:
    """Without axes, it shows only its title and its note."""

    title: str
    x: Axis | None = None
    y: Axis | None = None
    marks: list[Mark] = field(default_factory=list)  # later ones lie on top
    z: Axis | None = None
    bar: ColourBar | None = None
    note: str = ""  # across the middle, where something is missing
    caption: str = ""  # how to read it, under the chart on the page
