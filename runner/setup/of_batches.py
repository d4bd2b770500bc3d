"""The setup for any other data: tensors of any shape, Datasets and loaders, taken as they are."""

import math
import zlib
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from runner import limits
from runner.config.schema import Config
from runner.data.encoding import Schema
from runner.data.own import OwnData
from runner.data.pairing import loss_for
from runner.data.scaling import Scaling
from runner.errors import UserError
from runner.parts.loss import Targets
from runner.parts.metrics import metric_name
from runner.setup import outputs, own_splits
from runner.setup.first_batch import FirstBatch, Seen, outputs_on
from runner.setup.setup import Setup
from runner.sources.nested import digest
from runner.sources.source import IndexedSource, Source
from runner.training.meaning import Meaning
from runner.training.modules import Factory
from runner.training.objective import Objective, prepared
from runner.training.problem import SAMPLE_ROWS, Problem
from runner.training.recipe import batch_size, first_batch

_SEVERAL = 3  # classes: any number that gives each an output of its own
_GATHERED_VALUES = 2**24  # of a split's outputs, that may be held to be scored together


def setup_of(config: Config, data: OwnData) -> Setup:
    train, device = config.train, outputs.device_of(config.train.device)
    sources, roles = own_splits.sources_of(config, data)
    source = sources["train"]
    batch = first_batch(config, source)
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
        sources = {name: own_splits.cast(each, dtype) for name, each in sources.items()}
        batch = prepared(batch, torch.device("cpu"), dtype)
    loss = config.loss.for_target(_auto(target) if config.loss.wanted is Targets.EITHER else None)
    objective = Objective.of(factory, loss.on(device, wanted), config.model.code, batch)
    meaning, seen, notes = None, None, list[str]()
    if not loss.takes_model:
        seen = outputs_on(objective, batch, train.precision)
        objective, meaning, notes = _with_outputs(config, objective, sources, seen)
    first = FirstBatch.of(objective, batch, train.precision, isinstance(source, IndexedSource))
    loss, classes = objective.loss, meaning.classes if meaning else None
    if getattr(loss, "class_weight", None):
        raise UserError(
            "loss.class_weight needs a table. Give the weights yourself, as in loss=custom "
            "loss._target_=torch.nn.CrossEntropyLoss +loss.weight=[1,5]."
        )
    metrics = outputs.metrics_of(config, meaning, loss, seen, objective.gathers)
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
    checksum = zlib.crc32(repr(lengths).encode())
    first.signature[f"The number of rows in {data.name}"] = [checksum % 1000]
    labels = _labels(meaning, seen.output) if meaning and seen else None
    kind = None if loss.takes_model or shape is None else str(x.dtype).removeprefix("torch.")
    return Setup(
        problem=problem,
        first_batch=first,
        model=config.model.for_target(classes),
        loss=loss,
        schema=Schema([], "y", labels, count, shape=shape, dtype=kind),
        scaling=replace(
            Scaling.as_given(),
            link=loss.link if labels or (meaning and not classes) else "identity",
        ),
        as_given=True,
        notes=notes,
        rows_checksum=checksum if roles is None else zlib.crc32(roles.tobytes()),
        roles=roles,
    )


def _with_outputs(
    config: Config, objective: Objective, sources: dict[str, Source], seen: Seen
) -> tuple[Objective, Meaning | None, list[str]]:
    """For a loss of (output, target): the objective, its outputs' meaning, and any notes."""
    output, target = seen.output, seen.target
    choice, model, factory = config.loss, config.model, objective.factory
    if not (isinstance(output, Tensor) and isinstance(target, Tensor)):
        return objective, None, []
    wanted = choice.wanted
    are_classes = wanted.are_classes or (wanted is Targets.EITHER and _auto(target))
    as_in_torch = wanted is Targets.CLASSES and not objective.loss.takes_any_target
    per_class = as_in_torch or output.shape != target.shape
    classes = (_SEVERAL if per_class else 2) if are_classes else None
    loss = loss_for(model, choice, classes).on(factory.device, factory.dtype)
    loss = loss.for_batch(seen.shapes, target)
    objective = replace(objective, loss=loss, gives_outputs=True)
    notes = [f"The loss is {loss}, by the target's type."] if loss.name != choice.name else []
    if loss.targets is Targets.UNKNOWN:
        return objective, None, [outputs.UNEXPLAINED.format(model)]
    loss, meaning = outputs.meaning_of(loss, output, target, Scaling.as_given())
    objective = replace(objective, loss=loss)
    if meaning.class_axis and not target.is_floating_point() and not loss.takes_any_target:
        most = int(target.masked_fill(target == loss.ignored, 0).max())
        if most >= output.shape[meaning.class_axis]:
            raise UserError(
                f"{model} returned shape {tuple(output.shape)}, but the target has a class {most}. "
                "Give the last layer an output for each class."
            )
    if loss.targets is Targets.TWO_CLASSES:
        if target.min() < 0 or target.max() > 1:
            raise UserError(
                f"loss={loss} takes targets from 0 to 1, but they go from {target.min():g} to "
                f"{target.max():g}. Convert them, or use loss=cross_entropy."
            )
        if (target.float() % 1).any():
            return objective, None, notes  # shares, which are no classes
    rows = max(2 * SAMPLE_ROWS, *(s.rows or 0 for name, s in sources.items() if name != "train"), 0)
    small = rows * math.prod(output.shape[1:]) <= _GATHERED_VALUES
    few = (meaning.classes or 0) <= limits.CLASSES.most
    return replace(objective, gathers=output.dim() <= 2 and small and few), meaning, notes


def _labels(meaning: Meaning, output: Tensor) -> list[Any] | None:
    """Only where a row has one class. Any other outputs are predicted as they are."""
    one_a_row = output.dim() == 2 if meaning.class_axis else output.numel() == len(output)
    few = meaning.classes and meaning.classes <= limits.CLASSES.most
    return list(range(meaning.classes or 0)) if one_a_row and few else None


def _auto(target: Any) -> int | None:
    """What `loss=auto` is told of the classes: whole numbers are ids, and 0 and 1 two classes."""
    if not isinstance(target, Tensor):
        return None
    if not target.is_floating_point():
        return _SEVERAL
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
    ignored = config.loss.for_target(_SEVERAL).ignored
    batches = source.in_order(batch_size(config, source))
    return max(2, 1 + max(int(y.masked_fill(y == ignored, 0).max()) for _, y in batches))
