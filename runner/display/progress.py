"""The bar that shows how far training has come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runner.errors import counted

_DELAY = 0.5  # seconds; quicker work ends before anyone wonders
_SLACK = 1e-6  # the shares of runs that are reported may add up to a hair over the total


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[float], None]]:
    """Appears only on a terminal or in a notebook, and only once the work has taken a moment."""
    if not sys.stderr.isatty() and "ipykernel" not in sys.modules:
        yield lambda runs: None
        return
    from tqdm import tqdm

    title = f"Training {counted(total, 'run')}"
    layout = title + " {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(
        total=total + _SLACK, bar_format=layout, delay=_DELAY, leave=False, miniters=0
    ) as bar:
        yield bar.update
