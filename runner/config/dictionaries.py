"""Overrides from Python, which may be dicts, as the strings that a command line has."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from runner.config.overrides import written
from runner.config.schema import dotted
from runner.errors import UserError

Overrides = str | Mapping[str, Any]

_RANGE = re.compile(r"(logspace|range|choice|interval|tag|int|glob)\(.*\)")


def as_strings(given: Iterable[Overrides], sweep: bool) -> list[str]:
    """In a sweep, a dict's list holds the values to try. In a run, it is one value."""
    strings = []
    for overrides in given:
        if isinstance(overrides, str):
            strings.append(overrides)
        elif isinstance(overrides, Mapping):
            strings += [_override(key, value, sweep) for key, value in dotted(overrides).items()]
        else:
            raise UserError(
                'Give each override as a string of its own, as in run("task=blobs", "seed=1"), '
                'or give a dict, as in run({"task": "blobs", "seed": 1}).'
            )
    return strings


def _override(key: str, value: Any, sweep: bool) -> str:
    value = _built_in(key, value)
    if sweep and isinstance(value, str) and _RANGE.fullmatch(value):
        return f"{key}={value}"
    if sweep and isinstance(value, list):
        if not value:
            raise UserError(f"{key} holds no values. Give it at least one.")
        return f"{key}={','.join(map(written, value))}"
    return f"{key}={written(value)}"


def _built_in(key: str, value: Any) -> Any:
    """NumPy's and pandas's values, paths, tuples and ranges, as numbers, strings and lists."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple | range):
        return [_built_in(key, item) for item in value]
    if isinstance(value, int | float | str | None):
        return value
    raise UserError(
        f"{key} cannot be a {type(value).__name__}. Use a number, a string or a list, "
        'and name your own code by its path, such as "my_module.Net".'
    )
