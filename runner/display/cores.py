"""How a command lends its cores to the drawing of a large page."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Cores(NamedTuple):
    available: int
    gather: Callable[[Callable[[int], Any], int], list[Any]]  # (f, n) gives f(0) to f(n - 1)


ONE_CORE = Cores(1, lambda make, pieces: [make(piece) for piece in range(pieces)])
