"""`sweep.samples`: settings drawn from a Sobol sequence, which spreads more evenly than chance."""

import itertools
import math
from collections.abc import Iterator, Sequence

from runner.config.overrides import Interval, Override, SweepAxis

_SEED = 0  # the same command draws the same settings, and a larger count begins with them
_DIGITS = 4  # as many as a verdict shows, so that the value it names is the one that was trained
_DRAWS_PER_SETTING = 64  # draws can repeat; after this many each, there are no more to be found


def draw(axes: Sequence[SweepAxis], count: int) -> list[tuple[Override, ...]]:
    """`count` different settings of `axes`, or all that there are if those are fewer."""
    settings: dict[tuple[str, ...], tuple[Override, ...]] = {}
    count = int(min(count, math.prod(map(_size, axes))))
    for point in itertools.islice(_points(len(axes), count), count * _DRAWS_PER_SETTING):
        setting = tuple(map(pick, axes, point))
        settings.setdefault(tuple(override.text for override in setting), setting)
        if len(settings) == count:
            break
    return list(settings.values())


def _points(dimensions: int, batch: int) -> Iterator[list[float]]:
    """Without end, in the unit cube."""
    import torch  # training needs it anyway, whereas scipy.stats would add to the start-up

    engine = torch.quasirandom.SobolEngine(dimensions, scramble=True, seed=_SEED)
    while True:
        yield from engine.draw(batch, dtype=torch.float64).tolist()


def _size(axis: SweepAxis) -> float:
    interval = axis.interval
    if interval is None:
        return len(axis.choices)
    return interval.end - interval.start + 1 if isinstance(interval.start, int) else math.inf


def pick(axis: SweepAxis, share: float) -> Override:
    """The value that lies `share` of the way along an axis."""
    if axis.interval is None:
        return axis.choices[int(share * len(axis.choices))]
    return axis.at(_within(axis.interval, share))


def _within(interval: Interval, share: float) -> float:
    """Whole numbers include the end, as Optuna's do."""
    whole = isinstance(interval.start, int)
    start = interval.start
    end = interval.end + 1 if whole else interval.end
    value = start * (end / start) ** share if interval.log else start + (end - start) * share
    if whole:
        return math.floor(value)
    rounded = float(f"{value:.{_DIGITS}g}")
    return rounded if start <= rounded < end else value
