"""Training, validation and test rows: at random, by group, or in order of time."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from runner.config.schema import DatasetConfig
from runner.errors import UserError
from runner.tables.table import Array, Table

Rows = NDArray[np.intp]
Roles = NDArray[np.int8]  # for each row, its position in `SPLITS`

SPLITS = ("train", "val", "test")
_TRAIN, _VAL, _TEST = range(len(SPLITS))
_UNUSED = -1
INNER_FOLDS = 5  # of the training rows, for `weight_decay=auto`


@dataclass(frozen=True)
class _Shares:
    val: float = 0
    test: float = 0
    folds: int | None = None  # replaces `val`
    fold: int = 0
    seed: int = 0  # divides the rows that `test_seed` has left
    test_seed: int = 0

    def are_met(self, roles: Roles) -> bool:
        wanted = {_TRAIN: True, _VAL: self.val or self.folds, _TEST: self.test}
        return all(role in roles for role, share in wanted.items() if share)


def split(
    table: Table, rows: Rows, classes: Array | None, config: DatasetConfig, test_seed: int
) -> dict[str, Rows]:
    """Positions among `rows` of each split that has any. `classes` are theirs, if they have any."""
    shares = _Shares(
        config.val, config.test or 0, config.folds, config.fold, config.seed, test_seed
    )
    strata = _strata(rows, classes)
    if table.group or table.time:
        roles = _structured(table, rows, strata, shares)
        if not shares.are_met(roles):
            raise _too_few(table, shares)
    else:
        free = len(rows) - (table.test_rows if config.test is None else 0)
        if free <= 0:
            raise UserError(
                "dataset.test_rows leaves no training rows. Lower it or add dataset.rows."
            )
        roles = np.full(len(rows), _TEST, np.int8)
        roles[:free] = _at_random(strata[:free], shares)
        if (config.folds or 0) > (rest := np.sum(roles != _TEST)):
            raise UserError(f"dataset.folds={config.folds} exceeds the {rest} rows. Lower it.")
    found = {name: np.flatnonzero(roles == i) for i, name in enumerate(SPLITS)}
    return {name: positions for name, positions in found.items() if len(positions)}


def inner_folds(table: Table, rows: Rows, classes: Array | None) -> tuple[Rows, Rows] | None:
    """The positions among `rows` that each fold holds out and keeps, if groups or time decide.

    Both are (folds, positions): a shorter fold repeats some of its own.
    """
    if not (table.group or table.time):
        return None
    strata, folds = _strata(rows, classes), []
    first = INNER_FOLDS if table.time else 0  # earlier folds would train on under half of the rows
    for fold in range(first, first + INNER_FOLDS):
        shares = _Shares(folds=first + INNER_FOLDS, fold=fold)
        roles = _structured(table, rows, strata, shares)
        roles[~np.isin(strata, strata[roles == _TRAIN])] = _UNUSED  # no penalty helps those
        if shares.are_met(roles):
            folds.append(roles)
    if len(folds) < 2:
        return None

    def of_role(role: int) -> Rows:
        parts = [np.flatnonzero(roles == role) for roles in folds]
        return np.array([np.resize(part, max(map(len, parts))) for part in parts])

    return of_role(_VAL), of_role(_TRAIN)


def _strata(rows: Rows, classes: Array | None) -> Rows:
    return np.zeros(len(rows), int) if classes is None else np.unique(classes).searchsorted(classes)


def _at_random(strata: Rows, shares: _Shares) -> Roles:
    """Each stratum is divided by itself, and keeps a training row."""
    roles = np.full(len(strata), _TRAIN, np.int8)

    def shuffled(seed: int) -> list[Rows]:
        order = np.random.default_rng([seed, 1]).permutation(len(strata))
        return [order[strata[order] == value] for value in np.flatnonzero(np.bincount(strata))]

    members = shuffled(shares.test_seed)
    for rows in members:
        roles[rows[: min(round(shares.test * len(rows)), len(rows) - 1)]] = _TEST
    if shares.test_seed != shares.seed:
        members = shuffled(shares.seed)
    remaining = [rows[roles[rows] == _TRAIN] for rows in members]
    if shares.folds:
        roles[np.concatenate(remaining)[shares.fold :: shares.folds]] = _VAL
    else:
        for rows, rest in zip(members, remaining, strict=True):
            roles[rest[: min(round(shares.val * len(rows)), len(rest) - 1)]] = _VAL
    return roles


def _structured(table: Table, rows: Rows, strata: Rows, shares: _Shares) -> Roles:
    groups = None
    if table.group:  # a row without an id is a group by itself
        groups = np.unique(table.group.values[rows], return_inverse=True, equal_nan=False)[1]
    if not table.time:
        assert groups is not None
        return _by_group(groups, strata, shares)
    times = table.time.values[rows]
    roles = _by_time(times, shares)
    if groups is None:
        return roles
    # The groups are divided in order of their mean time. A row counts where both divisions agree.
    means = np.bincount(groups, times) / np.bincount(groups)
    ties = np.random.default_rng([shares.test_seed, 1]).permutation(len(means))
    ranks = np.lexsort((ties, means)).argsort()
    return np.where(_by_time(ranks[groups], shares) == roles, roles, np.int8(_UNUSED))


def _by_group(groups: Rows, classes: Rows, shares: _Shares) -> Roles:
    """Groups are divided as rows would be. Each counts for the class that it holds most of."""
    totals, count = np.bincount(classes), groups.max() + 1
    pairs, sizes = np.unique(groups * len(totals) + classes, return_counts=True)
    group_of, class_of = np.divmod(pairs, len(totals))
    order = np.lexsort((-sizes / totals[class_of], group_of))
    strata = class_of[order][np.searchsorted(group_of, np.arange(count))]
    roles = _at_random(strata, shares)
    if not shares.are_met(roles):  # too few to stratify, or for a share to round up to one
        val, test = (share and max(share, 1 / count) for share in (shares.val, shares.test))
        roles = _at_random(np.zeros(count, int), replace(shares, val=val, test=test))
    return roles[groups]


def _by_time(times: np.ndarray, shares: _Shares) -> Roles:
    """Training, then validation, then test rows. Folds are those of sklearn's TimeSeriesSplit."""
    _, stamps, sizes = np.unique(times, return_inverse=True, return_counts=True)
    before = np.concatenate([[0], sizes.cumsum()])  # the rows before each stamp

    def start(end: int, rows: float, earlier: int) -> int:
        """Of the stamps up to `end` that hold about so many rows, and leave some `earlier` ones."""
        nearest = int(abs(before - (before[end] - rows)).argmin())
        return min(max(min(nearest, end - 1), earlier), end) if rows else end

    test = start(len(sizes), shares.test * len(times), 1 + (shares.folds or bool(shares.val)))
    val = end = test
    if shares.folds:
        for fold in range(shares.folds - 1, shares.fold - 1, -1):
            end, val = val, start(val, before[val] / (fold + 2), fold + 1)
    else:
        val = start(test, shares.val * len(times), 1)
    roles = np.full(len(sizes), _TRAIN, np.int8)
    roles[val:end], roles[end:test], roles[test:] = _VAL, _UNUSED, _TEST
    return roles[stamps]


def _too_few(table: Table, shares: _Shares) -> UserError:
    columns = {key: each for key, each in (("group", table.group), ("time", table.time)) if each}
    names = " and ".join(f"'{column.name}'" for column in columns.values())
    fix = "Lower dataset.folds" if shares.folds else "Set dataset.val=0"
    return UserError(
        f"There are too few different values of {names} to give each split its own. {fix}, or "
        f"add {' or '.join(f'dataset.{key}=false' for key in columns)}."
    )
