"""Each colour has one meaning in a chart."""

from collections.abc import Sequence

import numpy as np

from runner.tables.table import Array

INK = "#1f2937"
GREY = "#8a94a3"
MODEL = "#e0431b"  # the model, its path, and the run that is chosen on the page
BEST = "#fbbf24"
SPLITS = {"train": "#2b6cb0", "val": "#12a37f", "test": "#b7791f"}

# Okabe and Ito's and Paul Tol's palettes, which colour-blind readers can tell apart.
CLASSES = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9"),
    *("#d55e00", "#b5a900", "#555555", "#882255", "#332288"),
)
SERIES = ("#6a3d9a", "#0099a8", "#d99a00", "#cc3377", "#3366cc", "#6b8e23")

# Viridis, short of its palest yellow, which vanishes on white.
RAMP = ("#440154", "#46307e", "#375a8c", "#287c8e", "#1f9e89", "#44bf70", "#9bd93c", "#dde318")
VALLEY = ("#ffffff", "#b4c4da")  # a loss surface, from its floor to its heights
_SHADES = 32  # of a ramp: few enough that the curves of one shade can be drawn as one line


def of_class(number: int) -> str:
    return CLASSES[number % len(CLASSES)]


def of_series(number: int) -> str:
    return SERIES[number % len(SERIES)]


def shades(ramp: Sequence[str], positions: Array) -> list[str]:
    """The colours at positions from 0 to 1 along a ramp."""
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in ramp])
    rounded = np.round(np.nan_to_num(positions).clip(0, 1) * _SHADES) / _SHADES
    places = np.linspace(0, 1, len(ramp))
    channels = [np.interp(rounded, places, channel) for channel in stops.T]
    return ["#" + bytes(rgb).hex() for rgb in np.transpose(channels).astype(int).tolist()]
