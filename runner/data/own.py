"""What the user's function or array file gave: a table's rows, or else data to take as it is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from runner import limits, usercode
from runner.config.schema import Config, DatasetConfig
from runner.data.splits import SPLITS
from runner.errors import UserError, listing
from runner.keys import keys_of
from runner.tables.options import FrameOptions, RowOptions
from runner.tables.table import Table


@dataclass(frozen=True)
class UsersData:
    """In whatever form, and how to get it anew."""

    value: Any
    make: Callable[[], Any]


@dataclass(frozen=True)
class OwnData:
    """Tensors, Datasets or loaders, by split. Only their batches are looked at."""

    name: str
    splits: dict[str, Any]
    make: Callable[[], Any]

    @property
    def again(self) -> Callable[[], dict[str, Any]]:
        """Gives the splits from a new call of the function, and holds none of these."""
        return partial(_made_by_split, self.make, self.name)


def of_function(dataset: DatasetConfig) -> UsersData:
    """It gets every key that a data frame has not, and `seed` if it takes one."""
    function = usercode.locate("dataset", dataset.target)
    arguments = {k: v for k, v in dataset.options.items() if k not in keys_of(FrameOptions)}
    if isinstance(arguments.get("arguments"), dict):  # for those named like a key of ours
        arguments |= arguments.pop("arguments")
    if "seed" in usercode.parameters(function):
        arguments["seed"] = dataset.seed
    make = partial(_called, function, arguments, dataset.seed)
    return UsersData(make(), make)


def _called(function: Callable[..., Any], arguments: dict[str, Any], seed: int) -> Any:
    with usercode.seeded(seed):
        return usercode.call("dataset", function, arguments)


def interpreted(given: UsersData, config: Config) -> Table | OwnData:
    """A table has a target column, or arrays with one target a row."""
    from runner.tables import frames

    value, name = _unwrapped(given.value), config.dataset.source
    options = config.dataset.row_options or RowOptions()
    if isinstance(value, list | tuple) and value and all(map(is_torch_data, value)):
        raise UserError("To give your own splits, return {'train': ..., 'val': ..., 'test': ...}.")
    has_target = isinstance(options, FrameOptions) and options.target is not None
    if _has_splits(value):
        splits = _by_split(value, name)
        if has_target:
            return _joined(splits, name, options)
    elif has_target and not frames.is_pair(value):
        return _of_frame(value, name, options)
    elif frames.is_pair(value) and _has_one_target(value, config):
        return _of_pair(value, config, options)
    elif frames.has_names(value) and not config.loss.takes_model and not _is_dataset(value):
        return _of_frame(value, name, options)  # which asks for the target
    if config.dataset.standardize is True or config.dataset.outliers or options.picks_columns:
        raise UserError(
            f"{name} gives no table, so its batches are taken as they are. Remove the keys that "
            "scale, pick or change columns, such as dataset.standardize=true."
        )
    return OwnData(name, _by_split(value, name), given.make)


def is_torch_data(value: Any) -> bool:
    """A Dataset, a loader, or splits of any form."""
    return _has_splits(value) or (_is_dataset(value) and not hasattr(value, "shape"))


def _has_splits(value: Any) -> bool:
    return isinstance(value, Mapping) and "train" in value


def _made_by_split(make: Callable[[], Any], name: str) -> dict[str, Any]:
    return _by_split(make(), name)


def _by_split(value: Any, name: str) -> dict[str, Any]:
    if not _has_splits(value):
        return {"train": _unwrapped(value)}
    splits = {"val" if key == "validation" else key: v for key, v in value.items() if v is not None}
    if unknown := [key for key in splits if key not in SPLITS]:
        raise UserError(f"{name} gives a split named {unknown[0]}. Use {listing(SPLITS)}.")
    return {key: _unwrapped(splits[key]) for key in SPLITS if key in splits}


def _unwrapped(value: Any) -> Any:
    """A TensorDataset stands for its tensors. A subclass may do more with them."""
    return value.tensors if type(value).__name__ == "TensorDataset" else value


def _is_dataset(value: Any) -> bool:
    return any(base.__module__.startswith("torch.") for base in type(value).__mro__)


def _has_one_target(pair: Any, config: Config) -> bool:
    from runner.tables import frames

    x, y = pair
    holds_tensors = isinstance(x, Mapping) and any(map(_is_dataset, x.values()))
    if config.loss.takes_model or holds_tensors or isinstance(x, tuple) or isinstance(y, Mapping):
        return False
    if frames.has_names(y):
        return True
    target = frames.to_numpy(y)
    are_ids = config.model.code and target.dtype.kind in "iu" and config.loss.wanted.are_classes
    return target.shape[1:] in ((), (1,)) and not (are_ids and target.max() >= limits.CLASSES.most)


def _of_frame(frame: Any, name: str, options: RowOptions) -> Table:
    from runner.tables import frames, selection
    from runner.tables.sheet import Sheet

    assert isinstance(options, FrameOptions)
    return selection.select(Sheet.of(frames.to_arrow(frame), name), options)


def _of_pair(pair: tuple[Any, Any], config: Config, options: RowOptions) -> Table:
    from runner.tables import arrays, frames

    if arrays.holds_numbers(pair[0]) and not options.basic_reading:
        # A user's module gets arrays untouched, unless a key asks for more.
        dataset = config.dataset
        prepares = dataset.standardize is True or dataset.as_table or options.picks_columns
        return arrays.table_of(*pair, options, bool(config.model.code) and not prepares)
    table, features = frames.with_target(*pair)
    assert isinstance(options, FrameOptions)
    options = replace(options, target=table.column_names[-1])
    if features:
        options = replace(options, features=features, totals=False)
    return _of_frame(table, config.dataset.source, options)


def _joined(splits: dict[str, Any], name: str, options: RowOptions) -> Table:
    """One table of the splits' frames, so that their columns are read alike."""
    import pyarrow

    from runner.tables import frames

    tables = {split: frames.to_arrow(frame) for split, frame in splits.items()}
    try:
        joined = pyarrow.concat_tables(tables.values(), promote_options="permissive")
    except pyarrow.ArrowException as error:
        raise UserError(f"The splits of {name} differ in their columns: {error}") from error
    table = _of_frame(joined, name, replace(options, group=False, time=False, totals=False))  # type: ignore[call-arg]
    return replace(table, split_sizes={split: len(each) for split, each in tables.items()})
