"""Tables, numbers and commands for the terminal."""

import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from runner.analysis.values import key_of, written_like

_LONGEST_CELL = 48  # so that two such cells fit in a line
_IN_ASCII = {"²": "2", "±": "+/-"}
_FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir")


def help_text(options: dict[str, list[str]]) -> str:
    groups = (f"  {group:<13} {', '.join(names)}" for group, names in options.items())
    return Path(__file__).with_name("help.txt").read_text("utf-8").format(groups="\n".join(groups))


def plain(text: str) -> str:
    """Safe to print: with nothing that could steer a terminal, or that its encoding lacks."""
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)
    return re.sub(r"[^\x00-\x7f]", lambda match: _printable(match[0]), text)


def number(value: object) -> str:
    if isinstance(value, float):
        return f"{value + 0:.6g}"  # adding 0 turns -0 into 0
    return "" if value is None else str(value)


def table(
    rows: Sequence[Sequence[object]], left: int = 1, longest: int = _LONGEST_CELL
) -> list[str]:
    """Aligned columns. The first `left` are flush left."""
    cells = [[clipped(number(value), longest) for value in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        line = ""
        for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - _width(cell))
            line += f"  {cell}{padding}" if column < left else f"  {padding}{cell}"
        lines.append(line.rstrip())
    return lines


def amended(overrides: Iterable[str], changes: Sequence[str]) -> list[str]:
    """`overrides` with `changes` in place of the same keys, less any folder, as that is taken."""
    overrides = list(overrides)
    replaced = {*map(key_of, changes), *_FOLDER_KEYS}
    kept = [text for text in overrides if key_of(text) not in replaced]
    kept.sort(key=lambda text: key_of(text) not in ("task", "experiment"))
    return [*kept, *(written_like(overrides, change) for change in changes)]


def short(path: Path) -> str:
    """Relative to the working directory, if it lies there."""
    absolute, here = Path(os.path.abspath(path)), Path.cwd()
    return str(absolute.relative_to(here) if absolute.is_relative_to(here) else absolute)


def clipped(cell: str, longest: int) -> str:
    """On one line, and without its middle if it is too long."""
    cell = cell.replace("\n", " ")
    kept = (longest - len("...")) // 2
    return cell if len(cell) <= longest else f"{cell[:kept]}...{cell[-kept:]}"


def _width(text: str) -> int:
    """Chinese, Japanese and Korean characters take two places in a terminal."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def _printable(letter: str) -> str:
    try:
        letter.encode(getattr(sys.stdout, "encoding", None) or "utf-8")
    except UnicodeEncodeError:
        return _IN_ASCII.get(letter) or letter.encode("ascii", "backslashreplace").decode()
    return letter
