"""Command-line overrides: Hydra's grammar, plus `logspace` and names that need no quotes."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override as HydraOverride
from hydra.core.override_parser.types import Transformer
from hydra.errors import HydraException

from runner import limits
from runner.config import names
from runner.config.internals import Session, plain_value
from runner.config.names import quoted
from runner.config.schema import dotted
from runner.errors import UserError

_LOGSPACE = re.compile(r"\s*logspace\((.*)\)\s*")
_BARE_WORD = re.compile(r"(?!(null|true|false|inf|nan)$)[a-z_][\w./-]*", re.ASCII | re.IGNORECASE)
_LOGSPACE_DIGITS = 12  # few enough that 0.001 is exactly that


@dataclass(frozen=True, slots=True)
class Override:
    """One key set to one value."""

    text: str
    key: str
    value: Any

    @property
    def left(self) -> str:
        """The key as written, with any `+`, `~` or package."""
        return self.text.partition("=")[0]

    @property
    def is_for_hydra(self) -> bool:
        return self.key == "hydra" or self.key.startswith(("hydra.", "hydra/"))

    @property
    def keys_set(self) -> list[str]:
        """Its key, or for a dict, which is merged in, the keys inside."""
        if isinstance(self.value, dict):
            return list(dotted(self.value, f"{self.key}."))
        return [self.key]


@dataclass(frozen=True)
class Interval:
    """A range to draw values from. Its ends are ints if the values are to be."""

    start: float
    end: float
    log: bool


@dataclass(frozen=True)
class SweepAxis:
    """One argument, with each value that it takes. Most take one."""

    text: str
    choices: list[Override]
    swept: bool = False
    interval: Interval | None = None  # then `choices` holds only its start

    @property
    def key(self) -> str:
        return self.choices[0].key

    @property
    def left(self) -> str:
        return self.choices[0].left

    @property
    def holds_dicts(self) -> bool:
        return any(isinstance(choice.value, dict) for choice in self.choices)

    @property
    def for_hydra(self) -> str:
        """The argument in Hydra's own grammar, which has no `logspace`."""
        if not _LOGSPACE.fullmatch(self.text.partition("=")[2]):
            return self.text
        return f"{self.left}={','.join(str(choice.value) for choice in self.choices)}"

    def at(self, number: float) -> Override:
        return Override(f"{self.left}={number}", self.key, number)


def parse(arguments: Iterable[str], session: Session) -> list[SweepAxis]:
    """An axis for each argument, in order."""
    with session.active():
        parser = OverridesParser.create(config_loader=session.loader)
        return [_axis(text, parser) for text in arguments]


def without_replaced(axes: Iterable[SweepAxis]) -> list[SweepAxis]:
    """In a sweep, an axis takes the place of an earlier one of its key. Dicts merge instead."""
    kept: dict[str | int, SweepAxis] = {}
    for position, axis in enumerate(axes):
        kept[position if axis.holds_dicts else axis.left] = axis
    return list(kept.values())


def refuse_overwritten(axes: Sequence[SweepAxis]) -> None:
    """A run must have the swept values that it is named after."""
    for position, axis in enumerate(axes):
        if not axis.swept:
            continue
        swept_keys = {key for choice in axis.choices for key in choice.keys_set}
        for later in axes[position + 1 :]:
            later_keys = {key for choice in later.choices for key in choice.keys_set}
            if swept_keys & later_keys and "@" not in axis.left + later.left:
                raise UserError(f"{later.text} undoes the sweep {axis.text}. Remove one of them.")


def read_value(text: str) -> Any:
    """What `text` would mean on the command line; itself if it is not one value."""
    try:
        parsed = OverridesParser.create().parse_overrides([f"key={text}"])[0]
    except HydraException:
        return text
    return text if parsed.is_sweep_override() else parsed.value()


def written(value: Any) -> str:
    """A value as it goes on the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(written, value))}]"
    if isinstance(value, str):
        return value if _BARE_WORD.fullmatch(value) else quoted(value)
    return str(value).lower() if isinstance(value, bool) else Transformer.str(value)


def check_run_count(count: int) -> None:
    limits.RUNS.check(count, "Sweep fewer values.")


def logspace(start: float, stop: float, count: int) -> list[float]:
    """`count` values with equal ratios."""
    low, high = math.log10(start), math.log10(stop)
    inner = (10 ** (low + (high - low) * i / (count - 1)) for i in range(1, count - 1))
    return [start, *(float(f"{value:.{_LOGSPACE_DIGITS}g}") for value in inner), stop][:count]


def _axis(text: str, parser: OverridesParser) -> SweepAxis:
    left, equals, right = text.partition("=")
    key = left.lstrip("+~")
    if match := _LOGSPACE.fullmatch(right):
        values = _logspace_values(text, match[1])
        return SweepAxis(text, [Override(f"{left}={value}", key, value) for value in values], True)
    safe = left + equals + names.protected(key, right)
    try:
        parsed = parser.parse_overrides([safe])[0]
        if parsed.is_sweep_override():
            return _sweep(safe, parsed)
    except HydraException as error:
        if key in names.TEXT_KEYS + names.SPLIT_KEYS and equals and not right.startswith("'"):
            return _axis(f"{left}={quoted(right)}", parser)
        raise UserError(_unreadable(text)) from error
    return SweepAxis(safe, [Override(safe, parsed.key_or_group, parsed.value())])


def _sweep(text: str, parsed: HydraOverride) -> SweepAxis:
    left, key = parsed.get_key_element(), parsed.key_or_group
    sweep: Any = parsed.value()
    if parsed.is_interval_sweep():
        interval = Interval(sweep.start, sweep.end, log="log" in sweep.tags)
        if not -math.inf < interval.start < interval.end < math.inf:
            raise UserError(f"{text} is not valid. Give two finite numbers, the lower one first.")
        if interval.log and interval.start <= 0:
            raise UserError(f"{text} has no logarithm at its start. Start above 0.")
        return SweepAxis(
            text, [Override(f"{left}={sweep.start}", key, sweep.start)], True, interval
        )
    if parsed.is_range_sweep():
        if not sweep.step or not math.isfinite(sweep.stop - sweep.start + sweep.step):
            raise UserError(f"{text} never ends. Use finite numbers, and a step other than 0.")
        check_run_count(int(min(1e18, max(0, (sweep.stop - sweep.start) / sweep.step))))
    choices = [
        Override(f"{left}={Transformer.str(element)}", key, plain_value(element))
        for element in parsed.sweep_iterator()
    ]
    if not choices:
        raise UserError(f"{text} holds no values. Give it at least one.")
    return SweepAxis(text, choices, True)


def _logspace_values(text: str, arguments: str) -> list[float]:
    usage = f"{text} is not valid. Use two numbers above 0 and a count: logspace(1e-4,1,5)."
    try:
        start, stop, count = map(float, arguments.split(","))
    except ValueError as error:
        raise UserError(usage) from error
    if not (0 < start < math.inf and 0 < stop < math.inf and count >= 1 and count.is_integer()):
        raise UserError(usage)
    check_run_count(int(count))
    return logspace(start, stop, int(count))


def _unreadable(text: str) -> str:
    left, equals, right = text.partition("=")
    if not equals:
        return f"'{text}' is not key=value, nor a command such as predict or resume. See --help."
    if right.startswith("[") and right.endswith("]"):
        example = f"[{','.join(quoted(item.strip()) for item in right[1:-1].split(','))}]"
    else:
        example = quoted(right)
    return (
        f"Cannot read the value in {text}. Check its brackets and commas. "
        f'If it is text, quote it: "{left}={example}"'
    )
