"""Seeded training, validation and test rows."""

import numpy as np
from numpy.typing import NDArray

from runner.config.schema import DatasetConfig
from runner.errors import UserError
from runner.tables.table import Array

Rows = NDArray[np.intp]


def split(y: Array, stratify: bool, own_test_rows: int, config: DatasetConfig) -> dict[str, Rows]:
    """Row numbers of each split that has any, in the data's order."""
    set_aside = own_test_rows if config.test is None else 0
    if set_aside >= len(y):
        raise UserError("dataset.test_rows leaves no training rows. Lower it or add dataset.rows.")
    role = np.zeros(len(y), np.int8)  # 0 train, 1 val, 2 test
    role[len(y) - set_aside :] = 2
    order = np.random.default_rng([config.seed, 1]).permutation(len(y) - set_aside)
    strata = [order[y[order] == value] for value in np.unique(y)] if stratify else [order]
    for rows in strata:
        spare = max(len(rows) - 1, 0)  # every class keeps a training row
        test = min(round((config.test or 0) * len(rows)), spare)
        val = 0 if config.folds else min(round(config.val * len(rows)), spare - test)
        role[rows[:test]], role[rows[test : test + val]] = 2, 1
    if config.folds:
        rest = np.concatenate([rows[role[rows] == 0] for rows in strata])
        if config.folds > len(rest):
            raise UserError(f"dataset.folds={config.folds} exceeds the {len(rest)} rows. Lower it.")
        role[rest[config.fold :: config.folds]] = 1
    found = {name: np.flatnonzero(role == i) for i, name in enumerate(("train", "val", "test"))}
    return {name: rows for name, rows in found.items() if len(rows)}
