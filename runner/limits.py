"""Sizes past which a job is refused before anything is allocated, and the cores that it may use."""

from dataclasses import dataclass
from functools import cache

from runner.errors import UserError


@dataclass(frozen=True)
class Limit:
    most: int
    what: str

    def check(self, amount: int, fix: str) -> None:
        if amount > self.most:
            raise UserError(f"{amount:,} {self.what} is past the limit of {self.most:,}. {fix}")


RUNS = Limit(100_000, "runs in a sweep")
EPOCHS = Limit(100_000_000, "epochs")
STEPS = Limit(1_000_000_000, "steps")
HISTORY_ROWS = Limit(1_000_000, "history rows")
ROWS = Limit(20_000_000, "rows")
STREAMED_ROWS = Limit(1_000_000, "rows in a stream without a length")
COLUMNS = Limit(10_000, "encoded columns")
CELLS = Limit(500_000_000, "cells (rows times encoded columns)")
CLASSES = Limit(1_000, "classes")
FILE_BYTES = Limit(4_000_000_000, "bytes in a file")
PARAMETERS = Limit(100_000_000, "parameters")
ACTIVATIONS = Limit(1_000_000_000, "activations (a batch's rows times units)")


def check_table(rows: int, columns: int) -> None:
    ROWS.check(rows, "Use a sample of the rows.")
    CELLS.check(rows * columns, "Use a sample of the rows or fewer columns.")


@cache
def cores() -> int:
    """That this process may use, given its affinity and its container's quota."""
    from multiprocessing import current_process  # these take a moment to import

    from loky import cpu_count

    return 1 if current_process().daemon else int(cpu_count())
