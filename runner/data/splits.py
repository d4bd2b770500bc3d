"""Seeded training, validation and test rows."""

import numpy as np
from numpy.typing import NDArray

from runner.config.schema import DatasetConfig
from runner.errors import UserError
from runner.tables.table import Array

Rows = NDArray[np.intp]

SPLITS = ("train", "val", "test")
_TRAIN, _VAL, _TEST = range(len(SPLITS))


def split(
    y: Array, stratify: bool, own_test_rows: int, config: DatasetConfig, test_seed: int
) -> dict[str, Rows]:
    """Row numbers of each split that has any, in the data's order.

    `test_seed` picks the test rows, and the dataset's seed divides the others.
    """
    set_aside = own_test_rows if config.test is None else 0
    if set_aside >= len(y):
        raise UserError("dataset.test_rows leaves no training rows. Lower it or add dataset.rows.")
    role = np.full(len(y), _TRAIN, np.int8)
    role[len(y) - set_aside :] = _TEST

    def shuffled(seed: int) -> list[Rows]:
        order = np.random.default_rng([seed, 1]).permutation(len(y) - set_aside)
        return [order[y[order] == value] for value in np.unique(y)] if stratify else [order]

    strata = shuffled(test_seed)
    for rows in strata:  # every class keeps a training row
        role[rows[: min(round((config.test or 0) * len(rows)), len(rows) - 1)]] = _TEST
    if test_seed != config.seed:
        strata = shuffled(config.seed)
    remaining = [rows[role[rows] == _TRAIN] for rows in strata]

    if config.folds:
        rest = np.concatenate(remaining)
        if config.folds > len(rest):
            raise UserError(f"dataset.folds={config.folds} exceeds the {len(rest)} rows. Lower it.")
        role[rest[config.fold :: config.folds]] = _VAL
    else:
        for rows, rest in zip(strata, remaining, strict=True):
            role[rest[: min(round(config.val * len(rows)), len(rest) - 1)]] = _VAL
    found = {name: np.flatnonzero(role == i) for i, name in enumerate(SPLITS)}
    return {name: rows for name, rows in found.items() if len(rows)}
