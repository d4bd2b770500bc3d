"""A table's rows, cleaned, split and encoded."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from runner import limits
from runner.config.schema import Config, DatasetConfig
from runner.data import features, giveaways, notes
from runner.data.encoding import Feature, Schema, as_inputs
from runner.data.pairing import pair
from runner.data.splits import SPLITS, Rows, split
from runner.errors import UserError, counted
from runner.parts.loss import Loss, Targets
from runner.parts.models import Model
from runner.tables.options import FrameOptions
from runner.tables.table import Array, Column, Table, is_level, numbered

_OUTLIER_SPREADS = (3, 7)  # how far an outlier is thrown, in standard deviations


@dataclass(frozen=True)
class Data:
    x: dict[str, Array]  # by split: inputs (D, N) in the data's own units, and an array's own type
    y: dict[str, Array]  # by split: numbers, or positions in the schema's classes
    schema: Schema
    model: Model  # the model and loss, with `auto` decided
    loss: Loss
    dropped: int
    incomplete: int  # the dropped rows that had a missing value
    notes: list[str]
    source: Table
    rows: dict[str, Rows] = field(default_factory=dict)  # by split: positions in the source
    explained: bool = True  # whether it is known what the model's outputs stand for
    given: dict[str, np.ndarray] | None = None  # by split: a target of numbers, for users' code

    @cached_property
    def fingerprint(self) -> int:
        """Changes when any value in use does."""
        schema = self.schema
        checksum = zlib.crc32(repr((schema.inputs, schema.classes, self.dropped)).encode())
        inputs = [x if schema.shape is None else x.T for x in self.x.values()]  # as laid in memory
        for values in (*inputs, *self.y.values()):
            checksum = zlib.crc32(values.data, checksum)
        return checksum

    @cached_property
    def roles(self) -> np.ndarray:
        """For each row of the source, its position in `SPLITS`, or -1 if it was dropped."""
        roles = np.full(len(self.source.target.values), -1, np.int8)
        for name, rows in self.rows.items():
            roles[rows] = SPLITS.index(name)
        return roles


def assemble(table: Table, config: Config) -> Data:
    dataset, options = config.dataset, config.dataset.row_options
    fills = options is not None and options.fills
    needed = [table.target] if fills else [*table.features, table.target]
    if table.time and not any(column.name == table.time.name for column in needed):
        needed = [table.time, *needed]
    complete = _complete_rows(needed)
    target = replace(table.target, values=table.target.values[complete])
    for_own_code = bool(config.model.code or config.loss.code) and not dataset.as_table
    of_array = for_own_code and table.target_array is not None
    pairing = pair(target, config.model, config.loss, of_array)
    if dataset.as_table and pairing.loss.targets is Targets.UNKNOWN:  # it takes amounts or logits
        pairing = replace(pairing, loss=pairing.loss.for_built_in(gives_logits=False))
    classifies = pairing.classes is not None
    test_seed = dataset.seed if options is None or options.test_seed is None else options.test_seed
    if isinstance(options, FrameOptions):
        table = _with_usable_groups(table, options, len(pairing.classes or ()))
    splits = split(table, complete, pairing.y if classifies else None, dataset, test_seed)
    if table.split_sizes:
        ends = np.searchsorted(complete, np.cumsum(list(table.split_sizes.values())))
        pieces = np.split(np.arange(len(complete)), ends[:-1])
        splits = dict(zip(table.split_sizes, pieces, strict=True))
    unused = len(complete) - sum(map(len, splits.values()))
    train, train_y = complete[splits["train"]], pairing.y[splits["train"]]

    schema = Schema([], target.name, pairing.classes, pairing.outputs, table.reading)
    if table.array is not None:
        schema = _of_array(schema, table.array, train, fills and not table.as_given)
    elif options and fills:
        amounts = None if classifies else train_y
        found = features.filling(table.features, train, amounts, options.max_categories)
        schema = replace(schema, features=found)
    else:
        schema = replace(schema, features=features.as_they_are(table.features, train))
        seen = _of_seen_categories(schema, table)[complete]
        splits = {name: rows[seen[rows]] for name, rows in splits.items() if seen[rows].any()}
    if not table.as_given:
        _check_width(schema, len(complete))

    rows = {name: complete[positions] for name, positions in splits.items()}
    x = {name: _inputs(schema, table, positions) for name, positions in rows.items()}
    y = {name: pairing.y[positions] for name, positions in splits.items()}
    is_levelled = options and not (options.basic_reading or table.as_given)
    if is_levelled and schema.features and x["train"].dtype.kind == "f":
        _level_rounding(x["train"])
    if dataset.outliers:
        _add_outliers(y["train"], classifies, dataset)

    incomplete = len(table.target.values) - len(complete)
    unseen = len(complete) - unused - sum(map(len, rows.values()))
    remarks = [*pairing.notes, *table.notes]
    if incomplete:
        where = notes.by_column(notes.gaps(needed))
        remarks.append(f"Dropped {counted(incomplete, 'row')} with a missing value (in {where}).")
    if unseen:
        remarks.append(f"Dropped {counted(unseen, 'row')} with a category that training lacks.")
    if fills and table.features:
        remarks += notes.on_filling(schema, table.features, complete)
    remarks += notes.on_structure(table, rows, unused)
    if options:  # generated rows give nothing away
        remarks += giveaways.notes(
            table.features, train, replace(target, values=train_y), classifies
        )
    remarks += notes.on_thin_splits(y, schema, dataset)
    return Data(
        x,
        y,
        schema,
        pairing.model,
        pairing.loss,
        dropped=incomplete + unseen + unused,
        incomplete=incomplete,
        notes=remarks,
        source=table,
        rows=rows,
        explained=pairing.explained and pairing.loss.targets is not Targets.UNKNOWN,
        given=_as_given(table, rows) if for_own_code and not dataset.outliers else None,
    )


def _as_given(table: Table, rows: dict[str, Rows]) -> dict[str, np.ndarray] | None:
    if table.target_array is None and table.target.labels:
        return None
    values = table.target.values if table.target_array is None else table.target_array
    return {name: values[positions] for name, positions in rows.items()}


def _with_usable_groups(table: Table, options: FrameOptions, classes: int) -> Table:
    if (options.group and not table.group) or (options.time and not table.time):
        raise UserError("dataset.group and dataset.time name columns. Give a data frame.")
    if table.group and not options.group and table.group.count <= classes:
        return replace(table, group=None, ids=[])  # the guess has found the classes' own ids
    return table


def _complete_rows(columns: list[Column]) -> Rows:
    complete = np.flatnonzero(np.logical_and.reduce([~np.isnan(c.values) for c in columns]))
    if len(complete):
        return complete
    if np.isnan(columns[-1].values).all():
        raise UserError(f"The target '{columns[-1].name}' is empty. Choose another dataset.target.")
    raise UserError(
        f"Every row has a missing value, most often in '{next(iter(notes.gaps(columns)))}'. "
        "Use dataset.missing=fill, or name the columns to use with dataset.features=[...]."
    )


def _of_seen_categories(schema: Schema, table: Table) -> np.ndarray:
    seen = np.ones(len(table.target.values), bool)
    for feature, column in zip(schema.features, table.features, strict=True):
        if feature.categories is not None:
            seen &= ~np.isnan(feature.codes(column))
    return seen


def _of_array(schema: Schema, array: np.ndarray, train: Rows, fills: bool) -> Schema:
    """A flat row's values have names, by which a file or a frame can give them."""
    schema = replace(schema, shape=array.shape[1:], dtype=array.dtype.name)
    if array.ndim > 2:
        return schema
    names = numbered(len(schema.inputs))
    if not fills or array.dtype.kind != "f":  # the mean of ids is no id
        return replace(schema, features=[Feature(name) for name in names])
    means = array[train].mean(axis=0, dtype=float).tolist()
    return replace(schema, features=[Feature(n, fill=m) for n, m in zip(names, means, strict=True)])


def _inputs(schema: Schema, table: Table, rows: Rows) -> Array:
    if table.array is None:
        return schema.encode(table.features, rows)
    is_whole = table.as_given and len(rows) == len(table.array)  # which needs no copy
    return as_inputs(table.array if is_whole else table.array[rows])


def _level_rounding(x: Array) -> None:
    """An input that varies only by rounding becomes constant, or scaling would blow that up."""
    for values in x:
        if is_level(values[:2]) and is_level(values):
            values[:] = values[0]


def _check_width(schema: Schema, rows: int) -> None:
    if not schema.inputs:
        raise UserError("No column is left to learn from. Name some with dataset.features=[...].")
    if not schema.features:  # images and the like, whose size was checked as they were read
        return
    widest = max(schema.features, key=lambda feature: len(feature.inputs))
    fix = f"Use fewer dataset.features; '{widest.name}' alone makes {len(widest.inputs):,} columns."
    limits.COLUMNS.check(len(schema.inputs), fix)
    limits.CELLS.check(rows * (len(schema.inputs) + schema.outputs - 1), fix)


def _add_outliers(y: Array, classifies: bool, dataset: DatasetConfig) -> None:
    if classifies:
        raise UserError("dataset.outliers needs a numeric target. Set it to 0.")
    rng = np.random.default_rng([dataset.seed, 2])
    rows = rng.choice(len(y), round(dataset.outliers * len(y)), replace=False)
    y[rows] += y.std() * rng.uniform(*_OUTLIER_SPREADS, len(rows))
