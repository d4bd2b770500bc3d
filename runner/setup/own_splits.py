"""A source for each split of the user's own data."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.config.schema import Config
from runner.data.own import OwnData
from runner.data.splits import SPLITS, split
from runner.errors import UserError
from runner.sources.datasets import DatasetFunction, LoaderSource, source_of
from runner.sources.nested import mapped, tensors_in
from runner.sources.source import IndexedSource, Source, TensorSource
from runner.tables.table import Column, Table

_STREAM_BATCH = 64  # rows, where no batch size is set and a stream has no end to take whole


def sources_of(config: Config, data: OwnData) -> tuple[dict[str, Source], np.ndarray | None]:
    """With each training row's split, where runner has divided them."""
    return _divided(_sources(config, data), config)


def _sources(config: Config, data: OwnData) -> dict[str, Source]:
    function = DatasetFunction(data.name, data.again, data.splits)
    sources: dict[str, Source] = {}
    for name, given in data.splits.items():
        if _is_arrays(given):
            sources[name] = _in_memory(given, data.name)
            continue
        if not isinstance(given, Iterable) and not hasattr(given, "__getitem__"):
            raise UserError(
                f"{data.name} returned a {type(given).__name__}. Return tensors, a Dataset, a "
                "DataLoader, or a dict of those under train, val and test."
            )
        size = config.train.batch_size or (
            len(given) if hasattr(given, "__len__") else _STREAM_BATCH
        )
        source = source_of(function, name, size)
        needs_length = name != "train" or config.train.unit == "epoch"
        sources[name] = (
            source.counted() if isinstance(source, LoaderSource) and needs_length else source
        )
    return sources


def _is_arrays(given: Any) -> bool:
    if isinstance(given, Mapping | tuple):
        return all(map(_is_arrays, given.values() if isinstance(given, Mapping) else given))
    return isinstance(given, Tensor | np.ndarray)


def _in_memory(given: Any, name: str) -> TensorSource:
    def converted(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: converted(inner) for key, inner in value.items()}
        return (
            tuple(map(converted, value))
            if isinstance(value, tuple)
            else torch.as_tensor(value).detach()
        )

    tensors = converted(given)
    lengths = sorted({len(torch.atleast_1d(tensor)) for tensor in tensors_in(tensors)})
    if len(lengths) != 1 or not lengths[0]:
        raise UserError(f"The tensors of {name} have {lengths} rows. Give each the same number.")
    return TensorSource(tensors)


def cast(source: Source, dtype: torch.dtype) -> Source:
    if not isinstance(source, TensorSource):
        return source
    return TensorSource(
        mapped(lambda t: t.to(dtype) if t.is_floating_point() else t, source.tensors)
    )


def _divided(sources: dict[str, Source], config: Config) -> tuple[dict[str, Source], Any]:
    """Splits that are asked for and not given come out of the training rows. With the roles."""
    dataset, train = config.dataset, sources["train"]
    asked = replace(dataset, test=None if "test" in sources else dataset.test)
    if "val" in sources:
        if dataset.folds:
            raise UserError(
                f"dataset.folds would replace the val split of {dataset.source}. Remove one."
            )
        asked = replace(asked, val=0)
    if not (asked.val or asked.test or asked.folds):
        return sources, None
    if not isinstance(train, IndexedSource):
        raise UserError(
            f"The batches of {dataset.source} cannot be divided. Set dataset.val=0 dataset.test=0, "
            "and return {'train': ..., 'val': ...}."
        )
    test_seed = dataset.options.get("test_seed")
    table = Table([], Column("row", np.zeros(train.rows)))
    rows = split(
        table, np.arange(train.rows), None, asked, dataset.seed if test_seed is None else test_seed
    )
    roles = np.empty(train.rows, np.int8)
    for name, positions in rows.items():
        roles[positions] = SPLITS.index(name)
    divided = sources | {name: train.subset(torch.from_numpy(at)) for name, at in rows.items()}
    return {name: divided[name] for name in SPLITS if name in divided}, roles
