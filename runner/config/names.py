"""Keys that hold text. Hydra and YAML would read the column `2020.10` as the number 2020.1."""

import os
import re
from collections.abc import Mapping
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from runner.errors import UserError

_COLUMNS = ("target", "features", "categorical", "exclude", "numeric", "group", "time")
_LISTS = ("features", "categorical", "exclude", "numeric", "missing_values")
_TEXTS = ("path", "target", "sheet", "separator", "positive", "date_format")

TEXT_KEYS = (
    *(f"dataset.{name}" for name in _TEXTS),
    *("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir", "hydra.job.name"),
)
SPLIT_KEYS = ("dataset.group", "dataset.time")  # hold a name, or false
LIST_KEYS = tuple(f"dataset.{name}" for name in _LISTS)

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# Quoted text, interpolations and functions of numbers are passed over whole.
_ITEM = re.compile(rf"{_QUOTED}|\$\{{.*?\}}|\b(?:range|interval)\(.*?\)|(?:\\.|[^\[\](),])+")
_DICT_ENTRY = re.compile(
    rf"{_QUOTED}|(?P<key>[{{,]\s*(?:{'|'.join(_TEXTS + _LISTS)})\s*:)"
    rf"(?P<value>\s*\[(?:{_QUOTED}|[^\]])*\]|(?:{_QUOTED}|\$\{{.*?\}}|[^,}}])*)"
)
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d*")  # as a number, it still reads as it was written


def quoted(text: str) -> str:
    return QuotedString(text=text, quote=Quote.single).with_quotes()


def protected(key: str, value: str) -> str:
    """The value of an override, with quotes around any name that Hydra would alter."""
    if key == "dataset.path" and os.path.isfile(value) and re.search(r"[^\w./-]", value):
        return quoted(value)
    if key in TEXT_KEYS or key in LIST_KEYS:
        return _ITEM.sub(_protect_item, value)
    if key == "dataset":
        return _DICT_ENTRY.sub(_protect_entry, value)
    return value


def refuse_altered(dataset: Mapping[str, Any]) -> None:
    """A name that arrives as a fraction came from YAML, and may have lost digits on the way."""
    for key in (*_COLUMNS, "sheet"):
        value = dataset.get(key)
        for name in value if isinstance(value, list) else [value]:
            if isinstance(name, float):
                raise UserError(
                    f"dataset.{key} holds a name that was read as the number {name}. "
                    "Put the name in quotes where you wrote it."
                )


def _protect_entry(entry: re.Match[str]) -> str:
    if entry["key"] is None:
        return entry[0]
    return entry["key"] + _ITEM.sub(_protect_item, entry["value"])


def _protect_item(item: re.Match[str]) -> str:
    word = item[0].strip()
    if word.lower() in ("true", "false"):
        return quoted(word)
    try:
        float(word)
    except ValueError:
        return item[0]
    return item[0] if _PLAIN_INTEGER.fullmatch(word) else quoted(word)
