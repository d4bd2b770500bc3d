"""The shapes that a learning curve can have.

Each curve has a value for every history row, scaled so that a constant guess has 1 and perfect
answers have 0.
"""

import math

import numpy as np

from runner.tables.table import Array

QUICK_FALL = 0.1  # of the height, in a tenth of the curve
SETTLED = 1e-3  # relative: a loss this near its optimum, or its earlier mean, has arrived
NEGLIGIBLE = 1e-5  # a difference that shows in no score, and that float32 blurs
NOISE = 0.02  # by which held-out scores vary, and by which a curve near 0 may spike

_RISING_STEPS = 0.2  # the share of steps that go up, from which a curve bounces

_LATE = 0.75  # a best row past this share of the curve may well be beaten later
_SECOND_HALF = 0.25  # of the whole fall, from which it is nearly straight; a line has 0.5

_RISEN = 0.2  # of the lowest height: a loss worth a second run
_LUCK = 2  # over the root of the rows: the share by which a mean over so few can be off


def recent_fall(curve: Array, parts: int = 10) -> float:
    """How far the mean of its last part is below that of every other, relative to its height."""
    if len(curve) < 2:
        return 0.0
    parts = min(parts, len(curve))
    sizes = len(curve) // parts + (np.arange(parts) < len(curve) % parts)
    means = np.add.reduceat(curve, sizes.cumsum() - sizes) / sizes
    lowest = means[:-1].min()
    return float((lowest - means[-1]) / (abs(lowest) or 1))


def is_level(curve: Array) -> bool:
    """Whether its last two tenths hardly differ."""
    tenth = max(2, len(curve) // 10)
    if len(curve) < 3 * tenth:
        return False
    last, before = curve[-tenth:], curve[-2 * tenth : -tenth]
    height = abs(last.mean())
    is_flat = abs(before.mean() - last.mean()) <= max(SETTLED * height, NEGLIGIBLE)
    return bool(is_flat and last.std() <= max(NOISE * height, NEGLIGIBLE))


def is_nearly_straight(curve: Array, rates: Array) -> bool:
    """As at far too low a rate. Halfway is by the sum of the `rates`, which a schedule shifts."""
    travelled = np.cumsum(rates[:-1])
    halfway = curve[np.searchsorted(travelled, rates[:-1].sum() / 2, "right")]
    return bool(halfway - curve[-1] >= _SECOND_HALF * (curve[0] - curve[-1]))


def bounces(curve: Array, floor: float, may_cycle: bool) -> bool:
    """Whether it goes up and down without falling. `may_cycle`: steps never shrink, as under L1."""
    tail = curve[-max(6, len(curve) // 5) :]
    if len(tail) < 4:
        return bool(curve[-1] > curve[0])
    if _falls_despite_ripples(curve - floor, may_cycle):
        return False
    steps, half = np.diff(tail), len(tail) // 2
    rounding, before = NEGLIGIBLE * abs(curve[-1]), curve[-2 * len(tail) : -len(tail)]
    if len(before) == len(tail) and tail.mean() + tail.std() < before.min() - rounding:
        return False  # it has left the stretch before behind, ripples and all
    fall = tail[:half].mean() - tail[-half:].mean()
    noise = 2 * np.abs(steps).mean() + tail[-half:].std()  # a step up and down, and the scatter
    if np.mean(steps > rounding) >= _RISING_STEPS and fall < noise:
        return True
    # A cycle of two steps looks flat when every second epoch is logged.
    moved = abs(curve[0] - curve[-1]) > SETTLED * abs(curve[-1])
    return bool(may_cycle and moved and abs(fall) <= rounding)


def _falls_despite_ripples(excess: Array, may_cycle: bool) -> bool:
    """One new low can be luck. One at half the height is not, nor two in a row without a cycle."""
    fifth = max(1, len(excess) // 5)  # a tenth can lie within one ripple
    steady = min(recent_fall(excess, 5), recent_fall(excess[:-fifth], 4)) > QUICK_FALL
    return (steady and not may_cycle) or recent_fall(excess) > 0.5


def is_gaining(curve: Array, row: int) -> bool:
    """Whether the second half, up to `row`, brought enough to make a longer run worth trying."""
    halfway = curve[: (len(curve) + 1) // 2].min()
    worthwhile = max(NOISE * abs(curve[row]), NEGLIGIBLE)  # or one that heads for 0 gains for ever
    return bool(row >= _LATE * (len(curve) - 1) and halfway - curve[row] > worthwhile)


def has_risen(curve: Array, low: float, rows: int) -> bool:
    """Whether it ends clearly above `low`, and by more than a spike in its last row."""
    lately = min(curve[-1], np.median(curve[-1 - len(curve) // 10 :]))
    share = max(_RISEN, _LUCK / math.sqrt(rows))
    return bool(lately - low > share * abs(low) + NOISE)
