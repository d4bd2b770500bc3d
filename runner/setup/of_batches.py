"""The setup for any other data: tensors of any shape, Datasets and loaders, taken as they are."""

import math
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runner import limits
from runner.config.schema import Config
from runner.data.encoding import Schema
from runner.data.own import OwnData
from runner.data.pairing import loss_for
from runner.data.scaling import Scaling
from runner.data.splits import SPLITS, split
from runner.errors import UserError
from runner.parts.loss import Targets
from runner.parts.metrics import metric_name
from runner.setup import outputs
from runner.setup.first_batch import FirstBatch, outputs_on
from runner.setup.setup import Setup
from runner.sources.datasets import DatasetFunction, LoaderSource, source_of
from runner.sources.nested import Batch, digest, mapped, tensors_in
from runner.sources.source import Batching, IndexedSource, Source, TensorSource
from runner.tables.table import Column, Table
from runner.training.modules import Factory
from runner.training.objective import Objective, prepared
from runner.training.problem import SAMPLE_ROWS, Problem
from runner.training.recipe import batch_size

_GATHERED_VALUES = 2**24  # of a split's outputs, that may be held to be scored together
_STREAM_BATCH = 64  # rows, where no batch size is set and a stream has no end to take whole


def setup_of(config: Config, data: OwnData) -> Setup:
    train, device = config.train, outputs.device_of(config.train.device)
    sources, roles = _divided(_sources(config, data), config)
    source = sources["train"]
    batch = next(source.training(0, Batching(batch_size(config, source), train.shuffle)))
    x, target = batch if isinstance(batch, list | tuple) and len(batch) == 2 else (batch, None)
    shape = tuple(x.shape[1:]) if isinstance(x, Tensor) else None
    count = _outputs_wanted(config, source, target) if config.model.takes("out_features") else 1
    if shape is None and config.model.takes("in_features"):
        raise UserError(
            f"{config.model} needs in_features, but the inputs of {data.name} are no single "
            "tensor. Use a module of your own, and give it +model.in_features=N."
        )
    wanted = train.dtype and getattr(torch, train.dtype)
    build = partial(config.model.for_rows, shape or (), count)
    factory, dtype = Factory(build, str(config.model), device, wanted).inspected()
    if source.in_memory:  # NumPy's floats are float64, which is seldom meant
        sources = {name: _cast(each, dtype) for name, each in sources.items()}
        batch = prepared(batch, torch.device("cpu"), dtype)
    loss = config.loss.for_target(
        None if config.loss.wanted is not Targets.EITHER else _auto(target)
    )
    code = " or ".join(filter(None, (config.model.code, loss.code))) or None
    objective = Objective(
        factory, loss.on(device, wanted), code, gives_outputs=False, gathers=False
    )
    factory = replace(factory, first_call=partial(_first_call, objective, batch))
    objective, meaning, notes = replace(objective, factory=factory), None, list[str]()
    if not loss.takes_model:
        objective, meaning, notes = _with_outputs(config, objective, sources, batch)
    first = FirstBatch.of(objective, batch, train.precision, isinstance(source, IndexedSource))
    loss, classes = objective.loss, meaning.classes if meaning else None
    if getattr(loss, "class_weight", None):
        raise UserError(
            "loss.class_weight needs a table. Give the weights yourself, as in loss=custom "
            "loss._target_=torch.nn.CrossEntropyLoss +loss.weight=[1,5]."
        )
    metrics = outputs.metrics_of(config, meaning, objective.gathers, one_a_row=False)
    problem = Problem(
        sources=sources,
        objective=first.objective,
        meaning=meaning,
        size=first.size,
        metrics=tuple(metrics),
        scales=outputs.scales_of(config, loss, classes, metrics, list(first.scores)),
        rank_by=metric_name(config.rank_by),
        loss_scale=first.scores["loss"],
        least_losses=dict.fromkeys(sources, 0.0),
        least_rows=first.least_rows,
        final_train_is_sampled=True,
        callbacks=outputs.callbacks_of(config),
    )
    lengths = [each.rows or 0 for each in sources.values()]
    first.signature[f"The data of {data.name}"] = digest(batch)
    first.signature[f"The number of rows in {data.name}"] = [
        zlib.crc32(repr(lengths).encode()) % 1000
    ]
    labels = list(range(classes)) if classes and classes <= limits.CLASSES.most else None
    kind = None if loss.takes_model or shape is None else str(x.dtype).removeprefix("torch.")
    return Setup(
        problem=problem,
        first_batch=first,
        model=config.model.for_target(classes),
        loss=loss,
        schema=Schema([], "y", labels, count, shape=shape, dtype=kind),
        scaling=replace(Scaling.as_given(), link=loss.link if meaning else "identity"),
        as_given=True,
        notes=notes,
        rows_checksum=zlib.crc32(repr(lengths).encode() if roles is None else roles.tobytes()),
        roles=roles,
    )


def _with_outputs(
    config: Config, objective: Objective, sources: dict[str, Source], batch: Batch
) -> tuple[Objective, Any, list[str]]:
    """For a loss of (output, target): the objective, its outputs' meaning, and any notes."""
    output, target = outputs_on(objective, batch, config.train.precision)
    choice, model, factory = config.loss, config.model, objective.factory
    if not (isinstance(output, Tensor) and isinstance(target, Tensor)):
        return objective, None, []
    several = output.shape != target.shape or (
        choice.wanted is Targets.CLASSES and not objective.loss.takes_any_target
    )
    classes = 3 if several else 2  # only whether there is an output for each class matters here
    if not (choice.wanted.are_classes or (choice.wanted is Targets.EITHER and _auto(target))):
        classes = None  # type: ignore[assignment]
    loss = loss_for(model, choice, classes).on(factory.device, factory.dtype)
    objective = replace(objective, loss=loss, gives_outputs=True)
    notes = [f"The loss is {loss}, by the target's type."] if loss.name != choice.name else []
    if loss.targets is Targets.UNKNOWN:
        return objective, None, [outputs.UNEXPLAINED.format(model)]
    loss, meaning = outputs.meaning_of(loss, output, target, Scaling.as_given())
    objective = replace(objective, loss=loss)
    if meaning.classes and not meaning.class_axis and (target.float() % 1).any():
        return objective, None, notes  # shares, which are no classes
    if output.dim() > 2 and meaning.class_axis == 1 and output.shape[:-1] == target.shape:
        notes.append("The outputs' second axis counts as the classes, as in torch.")
    rows = max(2 * SAMPLE_ROWS, *(s.rows or 0 for name, s in sources.items() if name != "train"), 0)
    small = rows * math.prod(output.shape[1:]) <= _GATHERED_VALUES
    few = (meaning.classes or 0) <= limits.CLASSES.most
    return replace(objective, gathers=output.dim() <= 2 and small and few), meaning, notes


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


def _cast(source: Source, dtype: torch.dtype) -> Source:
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


def _auto(target: Any) -> int | None:
    """What `loss=auto` is told of the classes: whole numbers are ids, and 0 and 1 two classes."""
    if not isinstance(target, Tensor):
        return None
    if not target.is_floating_point():
        return 3
    return 2 if set(target.unique().tolist()) == {0, 1} else None


def _outputs_wanted(config: Config, source: Source, target: Any) -> int:
    """For a module that takes `out_features`. Only the whole target tells the number of classes."""
    if not isinstance(target, Tensor):
        raise UserError(f"{config.model} needs out_features. Add +model.out_features=N.")
    wanted = config.loss.wanted
    if target.is_floating_point() or wanted not in (Targets.CLASSES, Targets.EITHER):
        return math.prod(target.shape[1:])
    if source.rows is None:
        raise UserError(
            "A stream does not tell how many classes it has. Add +model.out_features=N."
        )
    ignored = config.loss.for_target(3).ignored
    batches = source.in_order(batch_size(config, source))
    return max(2, 1 + max(int(y.masked_fill(y == ignored, 0).max()) for _, y in batches))


def _first_call(objective: Objective, batch: Batch, module: nn.Module) -> None:
    if objective.loss.takes_model:
        objective(module, batch)
    else:
        module(objective.prepared(batch)[0])
