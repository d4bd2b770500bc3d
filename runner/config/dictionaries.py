"""Overrides from Python, which may be dicts, as the strings that a command line has."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from runner.config.overrides import quoted
from runner.config.schema import dotted
from runner.errors import UserError

Overrides = str | Mapping[str, Any]

_RANGE = re.compile(r"(logspace|range|choice|interval|tag|int|glob)\(.*\)")
_BARE_WORD = re.compile(r"(?!(null|true|false|inf|nan)$)[a-z_][\w./-]*", re.ASCII | re.IGNORECASE)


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
    value = _built_in(value)
    if sweep and isinstance(value, str) and _RANGE.fullmatch(value):
        return f"{key}={value}"
    if sweep and isinstance(value, list):
        if not value:
            raise UserError(f"{key} holds no values. Give it at least one.")
        return f"{key}={','.join(_text(key, item) for item in value)}"
    return f"{key}={_text(key, value)}"


def _text(key: str, value: Any) -> str:
    value = _built_in(value)
    if value is None:
        return "null"
    if isinstance(value, bool | int | float):
        return str(value).lower()
    if isinstance(value, list):
        return f"[{','.join(_text(key, item) for item in value)}]"
    if isinstance(value, str):
        return value if _BARE_WORD.fullmatch(value) else quoted(value)
    raise UserError(
        f"{key} cannot be a {type(value).__name__}. Use a number, a string or a list, "
        'and name your own code by its path, such as "my_module.Net".'
    )


def _built_in(value: Any) -> Any:
    """NumPy's and pandas's values, paths, tuples and ranges, as numbers, strings and lists."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, tuple | range):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else value
