"""Checks that runs go on with the data that they began with."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from runner.data.load import Loader
from runner.data.prepared import Data
from runner.errors import UserError
from runner.store.plan import PlannedRun
from runner.usercode import torch_threads

# What counts as rounding in a column, relative to its size: for float32 fractions, and others.
_FLOAT32_ROUNDING, _ROUNDING = 1e-5, 1e-11
_SAMPLE_ROWS = 100  # that show which of the two a column holds


def check(runs: Sequence[PlannedRun], loader: Loader, threads: int) -> None:
    """Refuses data that has changed, and has new runs remember theirs.

    A file must give the same values exactly. A function's last digits may depend on the machine and
    its threads. So it is called with the launch's `threads`, and may still differ by rounding.
    """
    config = runs[0].config
    with torch_threads(threads):
        data = loader.load(config)
    if not isinstance(data, Data):  # its first batch is part of the code's signature
        return
    unmatched = [run for run in runs if run.fingerprint != data.fingerprint]
    found = sketch(data) if unmatched and config.dataset.part.runs_code else None
    for run in unmatched:
        if run.fingerprint is None:
            run.fingerprint, run.sketch = data.fingerprint, found
        elif not (found and run.sketch and math.dist(found, run.sketch) < 1):
            fix = "Restore it, or start a new run."
            raise UserError(f"The data in {config.dataset.source} has changed. {fix}")


def sketch(data: Data) -> list[float]:
    """Three numbers that rounding moves by less than 1, and other changes by more."""
    arrays = [*data.x.values(), *data.y.values()]
    layout = data.schema.inputs, data.schema.classes, data.dropped, [a.shape for a in arrays]
    sums = np.hstack([_column_sums(np.atleast_2d(array)) for array in arrays])  # (2, columns)
    mixed = sums @ _weights(sums.shape[1]) / math.sqrt(sums.shape[1])
    return [zlib.crc32(repr(layout).encode()), *mixed.tolist()]


def _column_sums(columns: np.ndarray) -> np.ndarray:
    """(D, N) -> (2, D): each column's log norm and a random projection, in units of rounding."""
    norms = np.sqrt(np.einsum("dn,dn->d", columns, columns, dtype=float))
    norms[norms == 0] = 1
    projections = np.einsum("dn,n->d", columns, _weights(columns.shape[1])) / norms
    sample = columns[:, :_SAMPLE_ROWS].astype(float)
    with np.errstate(over="ignore"):
        in_float32 = (sample == sample.astype(np.float32)).all(1) & (sample % 1 != 0).any(1)
    rounding = np.where(in_float32, _FLOAT32_ROUNDING, _ROUNDING)
    return np.stack([np.log(norms), projections]) / rounding


def _weights(count: int) -> np.ndarray:
    """Random, but never near 0. RandomState draws the same in every version of NumPy."""
    draws = np.random.RandomState(0).uniform(-1, 1, count)
    return draws + np.sign(draws) / 2
