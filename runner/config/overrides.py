"""Command-line overrides: Hydra's grammar, plus `logspace` and paths that need no quotes."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override as HydraOverride
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from runner import limits
from runner.errors import UserError

_LOGSPACE = re.compile(r"\s*logspace\((.*)\)\s*")
_FREE_TEXT = ("dataset.path", "dataset.target", "dataset.sheet", "hydra.run.dir", "hydra.sweep.dir")
_FEWER = "Sweep fewer values."


@dataclass(frozen=True, slots=True)
class Override:
    """One key set to one value."""

    text: str
    key: str
    value: Any


@dataclass(frozen=True)
class Axis:
    """One argument, with each value that it takes. Most take one."""

    text: str
    choices: list[Override]
    swept: bool = False
    continuous: bool = False  # an interval: `choices` holds only its start

    @property
    def key(self) -> str:
        return self.choices[0].key

    @property
    def for_hydra(self) -> str:
        """The argument in Hydra's own grammar, which has no `logspace`."""
        left, _, right = self.text.partition("=")
        values = ",".join(str(choice.value) for choice in self.choices)
        return f"{left}={values}" if _LOGSPACE.fullmatch(right) else self.text


def parse(arguments: Iterable[str], loader: ConfigLoader) -> list[Axis]:
    """The arguments as axes. Of two that set the same key, the later one wins."""
    parser = OverridesParser.create(config_loader=loader)
    axes: dict[str, Axis] = {}
    for text in arguments:
        axis = _axis(text, parser)
        axes[axis.text.partition("=")[0]] = axis
    return list(axes.values())


def count_runs(axes: Sequence[Axis]) -> int:
    count = math.prod(len(axis.choices) for axis in axes)
    limits.RUNS.check(count, _FEWER)
    return count


def logspace(start: float, stop: float, count: int) -> list[float]:
    """Values with equal ratios, rounded to 12 digits so that 0.001 is exactly that."""
    low, high = math.log10(start), math.log10(stop)
    inner = (10 ** (low + (high - low) * i / (count - 1)) for i in range(1, count - 1))
    return [start, *(float(f"{value:.12g}") for value in inner), stop][:count]


def quoted(text: str) -> str:
    return QuotedString(text=text, quote=Quote.single).with_quotes()


def _axis(text: str, parser: OverridesParser) -> Axis:
    left, _, right = text.partition("=")
    if match := _LOGSPACE.fullmatch(right):
        values = _logspace_values(text, match[1])
        return Axis(text, [Override(f"{left}={v}", left.lstrip("+"), v) for v in values], True)
    if left == "dataset.path" and os.path.isfile(right) and re.search(r"[^\w./-]", right):
        text = f"{left}={quoted(right)}"
    try:
        parsed = parser.parse_overrides([text])[0]
        if parsed.is_sweep_override():
            return _sweep(text, parsed)
    except HydraException as error:
        if left in _FREE_TEXT and not right.startswith("'"):
            return _axis(f"{left}={quoted(right)}", parser)
        raise UserError(_unreadable(text)) from error
    return Axis(text, [Override(text, parsed.key_or_group, parsed.value())])


def _sweep(text: str, parsed: HydraOverride) -> Axis:
    left, key = parsed.get_key_element(), parsed.key_or_group
    sweep: Any = parsed.value()
    if parsed.is_interval_sweep():
        first = Override(f"{left}={sweep.start}", key, sweep.start)
        return Axis(text, [first], True, continuous=True)
    if parsed.is_range_sweep():
        if not sweep.step:
            raise UserError(f"{text} never ends. Use a step other than 0.")
        limits.RUNS.check(int(min(1e18, (sweep.stop - sweep.start) / sweep.step)), _FEWER)
    choices = [
        Override(
            f"{left}={HydraOverride._get_value_element_as_str(element)}",
            key,
            HydraOverride._convert_value(element),
        )
        for element in parsed.sweep_iterator()
    ]
    if not choices:
        raise UserError(f"{text} holds no values. Give it at least one.")
    return Axis(text, choices, True)


def _logspace_values(text: str, arguments: str) -> list[float]:
    usage = f"{text} is not valid. Use two numbers above 0 and a count: logspace(1e-4,1,5)."
    try:
        start, stop, count = map(float, arguments.split(","))
    except ValueError as error:
        raise UserError(usage) from error
    if not (0 < start < math.inf and 0 < stop < math.inf and count >= 1 and count.is_integer()):
        raise UserError(usage)
    limits.RUNS.check(int(count), _FEWER)
    return logspace(start, stop, int(count))


def _unreadable(text: str) -> str:
    left, equals, right = text.partition("=")
    if not equals:
        return f"'{text}' is not key=value, nor one of predict, resume and report. See --help."
    if right.startswith("[") and right.endswith("]"):
        example = f"[{','.join(quoted(item.strip()) for item in right[1:-1].split(','))}]"
    else:
        example = quoted(right)
    return (
        f"Cannot read the value in {text}. Check its brackets and commas. "
        f'If it is text, quote it: "{left}={example}"'
    )
