"""Tables, numbers and commands for the terminal."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path


def help_text(options: dict[str, list[str]]) -> str:
    groups = (f"  {group:<13} {', '.join(names)}" for group, names in options.items())
    return Path(__file__).with_name("help.txt").read_text("utf-8").format(groups="\n".join(groups))


def plain(text: str) -> str:
    """Without the control characters by which a column's name could steer a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)


def number(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else str(value)


def table(rows: Sequence[Sequence[object]], left: int = 1) -> list[str]:
    """Aligned columns. The first `left` are flush left."""
    cells = [[_clipped(number(value)) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  "
        + "  ".join(
            cell.ljust(width) if i < left else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


def command(*words: object) -> str:
    return "python -m runner " + " ".join(shlex.quote(str(word)) for word in words)


def amended(overrides: Iterable[str], changes: Sequence[str]) -> list[str]:
    """`overrides` with `changes` in place of the same keys, less any folder, as that is taken."""
    replaced = {*map(_key, changes), "hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir"}
    kept = [text for text in overrides if _key(text) not in replaced]
    return [*sorted(kept, key=lambda text: _key(text) not in ("task", "experiment")), *changes]


def short(path: Path) -> str:
    """Relative to the working directory, if it lies there."""
    absolute = Path(os.path.abspath(path))
    return str(
        absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else absolute
    )


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _clipped(cell: str) -> str:
    cell = cell.replace("\n", " ")
    return cell if len(cell) <= 48 else f"{cell[:22]}...{cell[-23:]}"
