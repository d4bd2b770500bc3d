"""A user's torch Dataset or loader as a source. Its items are read afresh in each epoch."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, default_collate

from runner import limits, usercode
from runner.errors import Unrepeatable, UserError
from runner.sources.nested import Batch, agree, bytes_in, digest, rows_in
from runner.sources.source import Batching, IndexedSource, Source, seed_of

_KEPT_BYTES = 2**26  # of a split's batches, that may be kept in memory to be scored again


@dataclass
class DatasetFunction:
    """The user's function, and the splits that it gave. A worker calls it for itself."""

    name: str
    call: Callable[[], dict[str, Any]]
    made: dict[str, Any] | None

    def split(self, name: str) -> Any:
        self.made = self.made or self.call()
        return self.made[name]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"made": None}


@dataclass(frozen=True, eq=False)
class _Read(Source):
    """Reading it runs the user's code."""

    function: DatasetFunction
    split: str
    has_state: bool = False  # as with a random generator of its own

    def for_training(self) -> Any:
        """An object with state is made anew, so that every run starts from the same."""
        return self.function.call()[self.split] if self.has_state else self.shared

    @property
    def shared(self) -> Any:
        return self.function.split(self.split)

    def in_order(self, size: int) -> Iterator[Batch]:
        """Scoring always reads the same batches, so if they are small they are read only once."""
        if size in self._kept:
            yield from self._kept[size]
            return
        batches, total = [], 0
        for batch in self.read_in_order(size):
            total += bytes_in(batch) or _KEPT_BYTES
            if total < _KEPT_BYTES:
                batches.append(copy.deepcopy(batch))  # the user's code may fill it again
            yield batch
        if total < _KEPT_BYTES and not self.has_state:
            self._kept[size] = batches

    @abstractmethod
    def read_in_order(self, size: int) -> Iterator[Batch]: ...

    @cached_property
    def _kept(self) -> dict[int, list[Batch]]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kept"}

    def kept_sample(self, batches: Iterator[Batch], rows: int) -> "BatchList":
        kept, size = [], 0
        for batch in batches:
            kept.append(batch)
            rows -= rows_in(batch)
            size += bytes_in(batch)
            if rows <= 0 or size >= _KEPT_BYTES:
                break
        return BatchList(kept)


@dataclass(frozen=True, eq=False, kw_only=True)
class DatasetSource(_Read, IndexedSource):
    """Anything with a length and items by number, batched by torch's own collation."""

    items: Tensor  # the numbers of its rows
    size: int  # of a batch

    @property
    def rows(self) -> int:  # type: ignore[override]
        return len(self.items)

    def training(self, seed: int, batching: Batching, start: int = 0) -> Iterator[Batch]:
        name, call = self.function.name, self.function.call
        own = DatasetFunction(name, call, {self.split: self.for_training()})
        return IndexedSource.training(replace(self, function=own), seed, batching, start)

    def take(self, positions: Tensor | slice, seed: int) -> Batch:
        dataset, numbers = self.shared, self.items[positions].tolist()
        with usercode.seeded(seed):
            several = getattr(dataset, "__getitems__", None)
            items = several(numbers) if several else [dataset[number] for number in numbers]
        try:
            return default_collate(items)
        except (RuntimeError, TypeError) as error:
            raise UserError(
                f"The items of {self.function.name} do not collate into a batch: {error}. Give "
                "tensors or numbers of one shape, or return a DataLoader with a collate_fn."
            ) from error

    def read_in_order(self, size: int) -> Iterator[Batch]:
        return IndexedSource.in_order(self, size)

    def subset(self, positions: Tensor) -> "DatasetSource":
        return replace(self, items=self.items[positions])

    def sample(self, rows: int) -> Source:
        sample = self.subset(self.sampled_positions(rows).sort().values)
        if not self.has_state:
            return sample
        return self.kept_sample(sample.training(0, Batching(self.size)), sample.rows)


@dataclass(frozen=True, eq=False, kw_only=True)
class LoaderSource(_Read):
    """A loader keeps its sampler, collation and workers. An iterable dataset is given one."""

    size: int  # of its batches
    rows: int | None = None
    batches: int | None = None  # in an epoch

    @property
    def own_batch_size(self) -> int:
        return self.size

    def counted(self) -> "LoaderSource":
        """With its length, for which a stream that does not state one is read through."""
        if self.batches:
            return self
        batches, rows = 0, 0
        for batch in self.read_in_order(self.size):
            batches, rows = batches + 1, rows + rows_in(batch)
            limits.STREAMED_ROWS.check(
                rows, f"Give {self.function.name}'s dataset a __len__, or set train.steps."
            )
        return replace(self, rows=rows, batches=batches)

    def with_stated_length(self) -> "LoaderSource":
        loader = self._loader(self.shared)
        dataset = getattr(loader, "dataset", loader)
        # Each worker of a stream ends with a batch of its own, which the length leaves out.
        shared_out = isinstance(dataset, IterableDataset) and loader.num_workers
        if shared_out or not isinstance(dataset, Sized):
            return self
        sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
        rows = len(sampler if isinstance(sampler, Sized) else dataset)
        try:
            return replace(self, rows=rows, batches=len(loader))
        except TypeError:  # its sampler has no length
            return self

    def batches_per_epoch(self, batching: Batching) -> int | None:
        return self.batches

    def training(self, seed: int, batching: Batching, start: int = 0) -> Iterator[Batch]:
        loader = self._loader(self.for_training())
        first, skipped = divmod(start, self.batches) if self.batches else (0, start)
        passes = (self._pass(loader, seed_of(seed, "epoch", epoch)) for epoch in count(first))
        return islice((batch for batches in passes for batch in batches), skipped, None)

    def read_in_order(self, size: int) -> Iterator[Batch]:
        return self._pass(self._loader(self.shared), 0)

    def sample(self, rows: int) -> Source:
        """Kept, as a loader cannot be read a second time in the middle of an epoch."""
        return self.kept_sample(self._pass(self._loader(self.for_training()), 0), rows)

    def _loader(self, given: Any) -> Any:
        return DataLoader(given, self.size) if isinstance(given, IterableDataset) else given

    def _pass(self, loader: Any, seed: int) -> Iterator[Batch]:
        """One epoch. What the loader draws does not disturb the draws of training."""
        with usercode.seeded(seed):
            batches, draws = iter(loader), usercode.draws()
        for number in count():
            with usercode.drawing_from(draws):
                batch, draws = next(batches, None), usercode.draws()
            if batch is None and number == 0:
                raise UserError(
                    f"The {self.split} data of {self.function.name} gives no batch. It must hold "
                    "some, and start again each time that it is iterated."
                )
            if batch is None:
                return
            yield batch


@dataclass(frozen=True, eq=False)
class BatchList(Source):
    """Batches that were read before, and are only scored."""

    batches: list[Batch]

    @property
    def rows(self) -> int:  # type: ignore[override]
        return sum(map(rows_in, self.batches))

    def batches_per_epoch(self, batching: Batching) -> int:
        return len(self.batches)

    def training(self, seed: int, batching: Batching, start: int = 0) -> Iterator[Batch]:
        return (self.batches[number % len(self.batches)] for number in count(start))

    def in_order(self, size: int) -> Iterator[Batch]:
        return iter(self.batches)

    def sample(self, rows: int) -> "BatchList":
        return self


def source_of(function: DatasetFunction, split: str, size: int) -> DatasetSource | LoaderSource:
    """Reads the first batch twice, to see whether reading changes the user's objects."""
    given = function.split(split)
    source: DatasetSource | LoaderSource
    if is_indexed(given):
        if not len(given):
            raise UserError(f"The {split} data of {function.name} is empty. Give it some rows.")
        source = DatasetSource(function, split, items=torch.arange(len(given)), size=size)
    else:
        source = LoaderSource(function, split, size=size).with_stated_length()
    first, again = (next(source.read_in_order(size)) for _ in range(2))
    if isinstance(source, LoaderSource) and not isinstance(given, IterableDataset):
        source = replace(source, size=rows_in(first))
    return source if agree(digest(first), digest(again)) else replace(source, has_state=True)


def is_indexed(given: Any) -> bool:
    streams = isinstance(given, IterableDataset)
    return hasattr(given, "__getitem__") and isinstance(given, Sized) and not streams


class Batches(Iterator[Batch]):
    """The training batches of one seed, from batch number `start` on."""

    def __init__(
        self, source: Source, seed: int, batching: Batching, start: int, last: list[float] | None
    ) -> None:
        """`last` is the digest of the batch before. It shows that the data is where it was."""
        self.last: Batch = None
        self.checked = isinstance(source, _Read)
        if not (start and last and isinstance(source, _Read)):
            self.batches = source.training(seed, batching, start)
            return
        # Data with state gives that batch again only when it is read from its very beginning.
        for first in [0] if source.has_state else [start - 1, 0]:
            self.batches = source.training(seed, batching, first)
            self.last = next(islice(self.batches, start - 1 - first, None))
            if agree(digest(self.last), last):
                return
        raise Unrepeatable(
            f"{source.function.name} gives other batches than it gave before, so training cannot "
            "go on where it stopped. Restore the data, and let it draw only from the global "
            "generators or from one that it seeds."
        )

    def __next__(self) -> Batch:
        self.last = next(self.batches)
        return self.last

    def digest(self) -> list[float] | None:
        return digest(self.last) if self.checked else None
