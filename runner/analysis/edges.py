"""Whether a sweep's best lies at the edge of a range, and which values go on past it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from runner.analysis.ranking import Entry, Setting, same
from runner.analysis.values import RATE, show
from runner.config import schema
from runner.errors import UserError

_OUTER_SHARE = 0.1  # draws never land on an interval's end, so this share of them is its edge
_BACK, _ON = 10, 100  # a new range goes one power of ten back from the best, and two on
_LEAST_FRACTION = 0.1  # below this, a user's own key is more likely a scale than a probability
_PER_DECADE = 4  # values to each power of ten
_WHOLE_FACTORS = (2, 4, 8)  # widths and batch sizes are tried by doubling
# Where every run diverged: by what factor to look down from a known stable rate, or else from
# the lowest that was tried, and with how many values.
_BELOW_STABLE, _BELOW_TRIED, _LOWER_VALUES = 1e4, 1e8, 17


@dataclass(frozen=True)
class Edge:
    wider: str  # the override for a new sweep around the best value
    further: str  # the override with only values that lie beyond it


def edge(key: str, settings: list[Setting], drawn: bool) -> Edge | None:
    """`settings` are ranked. `drawn` says that the key's values came from an interval."""
    values: list[Any] = [setting.values.get(key) for setting in settings]
    tried = sorted({value for value in values if type(value) in (int, float)})
    if len(tried) < 2 or key.startswith("model.init"):
        return None
    if not settings[0].scores:
        return _lower_rates(settings[0].runs[0], tried[0], drawn) if key == RATE else None
    best, run = values[0], settings[0].runs[0]
    if best not in tried or best <= 0 or _is_level(key, settings):
        return None
    up = best > tried[(len(tried) - 1) // 2]
    outer = math.ceil(_OUTER_SHARE * len(tried)) if drawn else 1
    if best not in (tried[-outer:] if up else tried[:outer]):
        return None

    steps: Iterable[float]
    whole = key != RATE and all(type(value) is int for value in tried)
    if whole:
        steps = (best * n if up else math.ceil(best / n) for n in _WHOLE_FACTORS)
    elif is_fraction(key, run, tried[-1]):
        steps = (1 - (1 - best) / n if up else best * (4 - n) / 3 for n in (2, 3, 4))
    else:
        return _by_ratios(key, best, up, drawn)
    rounded = dict.fromkeys(step if whole else float(show(step)) for step in steps)
    beyond = [value for value in rounded if value != best and allows(run, key, value)]
    if not beyond:
        return None
    around = sorted([best, *beyond])
    if drawn:
        interval = f"interval({show(around[0])},{show(around[-1])})"
        override = f"{key}=int({interval})" if whole else f"{key}={interval}"
        return Edge(override, override)
    return Edge(f"{key}={','.join(map(show, around))}", f"{key}={','.join(map(show, beyond))}")


def _by_ratios(key: str, best: float, up: bool, drawn: bool) -> Edge:
    step = 10 ** (1 / _PER_DECADE)
    if up:
        around, beyond = (best / _BACK, best * _ON), (best * step, best * _ON)
    else:
        around, beyond = (best / _ON, best * _BACK), (best / _ON, best / step)
    back, on = (round(_PER_DECADE * math.log10(ratio)) for ratio in (_BACK, _ON))
    return Edge(_log_range(key, *around, back + 1 + on, drawn), _log_range(key, *beyond, on, drawn))


def _lower_rates(run: Entry, lowest: float, drawn: bool) -> Edge | None:
    """For a sweep in which nothing finished. Without a known stable rate, it looks much lower."""
    if run.result.status != "diverged" or lowest <= 0:
        return None
    stable = run.result.max_stable_lr
    high = min(lowest, stable or math.inf)
    low = high / (_BELOW_STABLE if stable else _BELOW_TRIED)
    override = _log_range(RATE, float(f"{low:.3g}"), float(f"{high:.3g}"), _LOWER_VALUES, drawn)
    return Edge(override, override)


def _log_range(key: str, low: float, high: float, count: int, drawn: bool) -> str:
    ends = f"{show(low)},{show(high)}"
    return f"{key}=tag(log,interval({ends}))" if drawn else f"{key}=logspace({ends},{count})"


def _is_level(key: str, settings: list[Setting]) -> bool:
    """Whether another value does just as well, so that going further would gain nothing."""
    best = settings[0]
    tied = [
        other
        for other in settings[1:]
        if other.scores
        and other.values.get(key) != best.values[key]
        and same(other.mean, best.mean)
    ]
    # A score that counts rows, as accuracy does, ties for good. A loss may only be slow to move.
    settled = best.metric != "loss" or best.runs[0].result.diagnosis == "converged"
    return bool(tied) and settled


def is_fraction(key: str, run: Entry, highest: float) -> bool:
    """Whether a key must stay below 1. Users' own parts do not say, so their values decide."""
    if key == RATE or highest >= 1:
        return False
    users_own = "_target_" in run.tree.get(key.partition(".")[0], {})
    return not allows(run, key, 1.5) or (users_own and highest >= _LEAST_FRACTION)


def allows(run: Entry, key: str, value: object) -> bool:
    if key not in schema.dotted(run.tree):  # an item of a list, such as model.hidden.0
        return True
    try:
        schema.parse(schema.patched(run.tree, key, value))
    except UserError:
        return False
    return True
