"""The shapes that a learning curve can have.

Each curve has a value for every history row, scaled so that a constant guess has 1 and perfect
answers have 0.
"""

import math

import numpy as np

from runner.tables.table import Array

_LEVEL = 1e-3  # the change from one tenth of a level curve to the next, relative to its height
_LEAST_CHANGE = 1e-5  # that shows in any score
_RIPPLE = 10  # times that change, by which a level curve may still waver
_SLOWED = 50  # a level curve has fallen this many times as far as it now does in a tenth

_FROZEN = 1e-7  # relative: float32 can show no smaller change
_ROUNDING = 1e-6  # relative: what float32's rounding can add to a sum over rows
_MOVED = 1000  # times that rounding, which shows that the steps are not tiny
_RISING_STEPS = 0.2  # the share of steps that go up, from which a curve bounces
_GROWN = 2  # times its start; no noise takes a loss so high
_FADING = 0.5  # ripples fade if each third of the curve peaks at under this share of the last

_WORTHWHILE = 0.02  # of the height, gained in the second half; held-out scores are noisier
_LEAST_WORTHWHILE = 1e-4  # the same for a curve that heads for 0, and so would gain for ever
_LATE = 0.75  # a best row past this share of the curve may well be beaten later
_CRAWL = 0.25  # of the whole fall, in the second half; a straight line has 0.5

_RISEN = 0.2  # of the lowest height: a loss worth a second run
_LUCK = 2  # over the root of the rows: the share by which a mean over so few can be off
_LEAST_RISE = 0.02  # added to either, for heights near 0, where any ratio is large


def is_level(curve: Array) -> bool:
    """Whether it fell and then came to rest."""
    tenth = max(2, len(curve) // 10)
    if len(curve) < 3 * tenth:
        return False
    last, before = curve[-tenth:], curve[-2 * tenth : -tenth]
    small = max(_LEVEL * abs(last.mean()), _LEAST_CHANGE)
    change = abs(before.mean() - last.mean())
    # A tiny rate is flat too, but falls as fast at the end as it did all along.
    has_slowed = _SLOWED * change < curve[0] - last.mean()
    return bool(change <= small and last.std() <= _RIPPLE * small and has_slowed)


def is_frozen(curve: Array) -> bool:
    """Whether its last tenth does not move at all."""
    recent = curve[-max(2, len(curve) // 10) :]
    return bool(np.ptp(recent) <= _FROZEN * abs(recent[0]))


def bounces(curve: Array, floor: float, may_cycle: bool) -> bool:
    """Whether it goes up and down to no purpose. `may_cycle`: steps never shrink, as under L1."""
    tail = curve[-max(6, len(curve) // 5) :]
    if len(tail) < 4 or curve[-1] - floor > _GROWN * abs(curve[0] - floor):
        return bool(curve[-1] > curve[0])
    if _ripples_fade(curve - floor):
        return False
    steps, half = np.diff(tail), len(tail) // 2
    rounding = _ROUNDING * abs(curve[-1])
    fall = tail[:half].mean() - tail[-half:].mean()
    noise = 2 * np.abs(steps).mean() + tail[-half:].std()  # a step up and down, and the scatter
    if np.mean(steps > rounding) >= _RISING_STEPS and fall < noise:
        return True
    # A cycle of two steps looks flat when every second epoch is logged.
    moved = abs(curve[0] - curve[-1]) > _MOVED * rounding
    return bool(may_cycle and moved and abs(fall) <= rounding)


def _ripples_fade(excess: Array) -> bool:
    """As momentum's do. Only the second half counts, since any start has the highest peak."""
    if len(excess) < 6:
        return False
    first, second, third = (part.max() for part in np.array_split(excess[len(excess) // 2 :], 3))
    return bool(second < _FADING * first and third < _FADING * second)


def is_gaining(curve: Array, row: int) -> bool:
    """Whether the second half, up to `row`, brought enough to make a longer run worth trying."""
    halfway = curve[: (len(curve) + 1) // 2].min()
    worthwhile = max(_WORTHWHILE * abs(curve[row]), _LEAST_WORTHWHILE)
    return bool(row >= _LATE * (len(curve) - 1) and halfway - curve[row] > worthwhile)


def crawls(curve: Array) -> bool:
    """Whether it falls almost in a straight line, as it does at far too low a rate."""
    halfway = curve[(len(curve) - 1) // 2]
    return bool(halfway - curve[-1] >= _CRAWL * (curve[0] - curve[-1]))


def has_risen(curve: Array, low: float, rows: int) -> bool:
    """Whether it ends clearly above `low`, and by more than a spike in its last row."""
    lately = min(curve[-1], np.median(curve[-1 - len(curve) // 10 :]))
    share = max(_RISEN, _LUCK / math.sqrt(rows))
    return bool(lately - low > share * abs(low) + _LEAST_RISE)
