"""The setup for rows in memory that have one target each."""

import math
import zlib
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from runner import limits
from runner.analysis.scene import Scene
from runner.config.schema import Config
from runner.data.prepared import Data
from runner.data.scaling import Scaling
from runner.errors import UserError
from runner.linear import problem as linear
from runner.linear.facts import Facts, LinearFacts
from runner.linear.landscape import Landscape
from runner.parts.loss import Loss
from runner.parts.metrics import metric_name
from runner.parts.networks.network import Network
from runner.setup import constant, outputs
from runner.setup.first_batch import FirstBatch, outputs_on
from runner.setup.setup import Setup
from runner.setup.table_tensors import scaling_of, target_of
from runner.sources.rows import as_tensor, with_ones
from runner.sources.source import Batching, Source, TensorSource
from runner.stacking.closed_form import ClosedFormProblem
from runner.stacking.matrix import Matrices, MatrixSource
from runner.training.meaning import Meaning
from runner.training.modules import Factory
from runner.training.objective import Objective, prepared
from runner.training.problem import Problem
from runner.training.recipe import batch_size
from runner.training.scoring import Modules, Scoring
from runner.training.size import Size


def setup_of(config: Config, data: Data, spares_bias: bool = False) -> Setup:
    scaling, device = scaling_of(config, data), outputs.device_of(config.train.device)
    network = data.model.network(len(data.x["train"]), data.schema.outputs)
    if network is None or data.loss.takes_model:
        return _of_module(config, data, scaling, device)
    return _of_network(config, data, scaling, device, network, spares_bias)


def _of_network(
    config: Config,
    data: Data,
    scaling: Scaling,
    device: torch.device,
    network: Network,
    spares_bias: bool,
) -> Setup:
    """A built-in model."""
    model, inputs, dtype = (
        data.model,
        len(data.x["train"]),
        getattr(torch, config.train.dtype or "float32"),
    )
    build = partial(model.module, inputs, network.outputs)
    if model.linear:
        build = partial(linear.placed, model, inputs, network.outputs, scaling, dtype)
    sources = {name: _matrices(data, name, scaling, dtype, device) for name in data.y}
    train = sources["train"]
    loss = data.loss.fitted(train.y, scaling.y_shift, scaling.y_scale).on(device, dtype)
    objective = Objective(Factory(build, str(model), device, dtype), loss, loss.code)
    first, draws = None, network.draws
    if loss.code:
        batch = _first_batch(config, train)
        ((start, _),) = objective.start([0])
        with torch.no_grad():
            z = start.module.eval()(batch[0]).T.squeeze(0)
        objective = replace(objective, loss=loss.for_stacks(z[None], batch[1]))
        first = FirstBatch.of(objective, batch, None, may_cut=False)
        draws |= first.draws

    meaning = Meaning(scaling, len(data.schema.classes or ()) or None)
    if network.outputs > 1:
        meaning = replace(meaning, class_axis=1, ignored=loss.ignored)
    meaning = _with_positive(meaning, data, train.tensors[1])
    size = Size(network.size, network.calls + (10 if loss.code else 0), network.width, network.size)
    if not model.linear:
        activations = batch_size(config, train) * network.width
        limits.ACTIVATIONS.check(activations, "Lower train.batch_size, or use a smaller model.")
    shared, constants = _problem_fields(
        config, data, dict(sources), objective, meaning, size, dtype, first
    )
    shared |= {"network": network, "dtype": dtype, "draws": draws, "one_seed": draws}
    if model.linear:
        shared["scores_samples"] = False
        problem = linear.LinearProblem(**shared, schema=data.schema)
        facts: Facts = LinearFacts(Landscape(problem, data, spares_bias), problem)
    else:
        problem = ClosedFormProblem(**shared)  # type: ignore[assignment]
        facts = Facts(Landscape(problem, data) if len(data.schema.row_shape) <= 1 else None)
    scene, x = Scene.of(data)
    rows = with_ones(x, scaling, dtype)[:, :-1]
    setup = _setup(data, problem, scaling, first, constants, (scene, rows))
    return replace(setup, facts=facts, spares_bias=spares_bias)


def _of_module(config: Config, data: Data, scaling: Scaling, device: torch.device) -> Setup:
    """The user's module, or their objective."""
    model, shape, train = data.model, data.schema.row_shape, config.train
    if not shape and (model.takes("in_features") or not scaling.keeps_type):
        return _of_module(config, _as_column(data), scaling, device)
    wanted = train.dtype and getattr(torch, train.dtype)
    build = partial(model.for_rows, shape, data.schema.outputs)
    factory, dtype = Factory(build, str(model), device, wanted).inspected()
    inputs = {name: as_tensor(x, shape, scaling, dtype).to(device) for name, x in data.x.items()}

    def sources_for(loss: Loss) -> dict[str, Source]:
        targets = {name: target_of(data, name, loss, scaling, dtype).to(device) for name in inputs}
        return {name: TensorSource((inputs[name], targets[name])) for name in inputs}

    loss, meaning = data.loss.on(device, wanted), None
    batch = _first_batch(config, sources_for(loss)["train"])
    x = prepared(batch[0], device, None)
    factory = replace(factory, first_call=partial(_call_with, x))
    objective = Objective(factory, loss, " or ".join(filter(None, (model.code, loss.code))))
    gives_outputs = False
    if not loss.takes_model:
        try:
            output, target = outputs_on(objective, batch, train.precision)
        except (RuntimeError, IndexError) as error:
            if not shape:  # a layer wants an axis of features
                return _of_module(config, _as_column(data), scaling, device)
            if isinstance(error, IndexError) and scaling.shift.any():
                raise UserError(
                    f"{model} cannot take standardized inputs ({error}). "
                    "If it reads a column as ids, set dataset.standardize=false."
                ) from error
            raise
        gives_outputs = isinstance(output, Tensor) and output.shape[:1] == target.shape[:1]
        if data.explained:
            data, loss, meaning = _explained(data, loss, output, target, scaling)
    sources = sources_for(loss)
    target = sources["train"].tensors[1]  # type: ignore[attr-defined]
    if meaning:
        stacked = loss.stacked_target(target, data.schema.outputs, dtype)
        loss = loss.fitted(stacked, scaling.y_shift, scaling.y_scale)
        meaning = _with_positive(meaning, data, target)
    else:
        data = replace(
            data, schema=replace(data.schema, classes=None), notes=_unexplained(data, loss)
        )
    gathers = gives_outputs and output.dim() <= 2
    objective = replace(objective, loss=loss, gives_outputs=gives_outputs, gathers=gathers)
    first = FirstBatch.of(objective, _first_batch(config, sources["train"]), train.precision, True)
    shared, constants = _problem_fields(
        config, data, sources, first.objective, meaning, first.size, dtype, first
    )
    problem = Problem(**shared, least_rows=first.least_rows)
    scene = _scene(data, problem, scaling, dtype) if meaning else None
    setup = _setup(
        data,
        problem,
        meaning.scaling if meaning else replace(scaling, link="identity"),
        first,
        constants,
        scene,
    )
    if (
        scaling.keeps_type
        or not model.code
        or not (config.dataset.standardize or data.schema.indicators.any())
    ):
        return setup
    how = "encoded and standardized" if config.dataset.standardize else "encoded"
    note = f"{model} gets the inputs {how}, and its rates hold for such inputs."
    return replace(setup, notes=[*setup.notes, note])


def _as_column(data: Data) -> Data:
    return replace(data, schema=replace(data.schema, shape=(1,)))


def _explained(
    data: Data, loss: Loss, output: Tensor, target: Tensor, scaling: Scaling
) -> tuple[Data, Loss, Meaning]:
    """A module may have more outputs than there are class ids, or two for two classes."""
    classes = data.schema.classes
    if classes and loss.code and output.shape != target.shape:
        loss = loss.with_outputs(len(classes)) if loss.takes_any_target else loss
    loss, meaning = outputs.meaning_of(loss, output, target, scaling)
    if not (classes and meaning.classes):
        return data, loss, meaning
    are_ids = data.given is not None and list(classes) == list(range(len(classes)))
    if meaning.classes < len(classes) or (meaning.classes > len(classes) and not are_ids):
        raise UserError(
            f"The model returned shape {tuple(output.shape)}, but the target has the classes "
            f"{classes[0]} to {classes[-1]}. Give the last layer {len(classes)} outputs."
        )
    classes = list(range(meaning.classes)) if are_ids else classes
    schema = replace(
        data.schema, classes=classes, outputs=meaning.classes if meaning.class_axis else 1
    )
    return replace(data, schema=schema), loss, meaning


def _unexplained(data: Data, loss: Loss) -> list[str]:
    asks = not loss.takes_model and loss.takes_any_target
    return [*data.notes, *([outputs.UNEXPLAINED.format(data.model)] if asks else [])]


def _with_positive(meaning: Meaning, data: Data, target: Tensor) -> Meaning:
    positives = target.flatten().cpu()[torch.from_numpy(data.y["train"] == 1)]
    if meaning.classes and not meaning.class_axis and len(positives):
        return replace(meaning, positive=float(positives[0]))
    return meaning


def _matrices(
    data: Data, split: str, scaling: Scaling, dtype: torch.dtype, device: torch.device
) -> MatrixSource:
    loss, rows = data.loss, len(data.y[split])
    compresses = (
        data.model.linear and loss.quadratic and linear.is_compressible(*data.x[split].shape)
    )
    exact = torch.float64 if compresses else dtype
    x, target = (
        with_ones(data.x[split], scaling, exact),
        target_of(data, split, loss, scaling, exact),
    )
    y = loss.stacked_target(target, data.schema.outputs, exact)
    whole = Matrices(x, y, 1 / rows if loss.reduction == "mean" else 1.0)
    x, y, target = (
        prepared(t, device, dtype) if compresses else t.to(device) for t in (x, y, target)
    )
    source = MatrixSource(
        (x[:, :-1], target),
        x,
        y,
        data.y[split],
        loss.reduction == "mean",
        Matrices(x, y, whole.scale),
    )
    return linear.compressed(source, whole) if compresses else source


def _problem_fields(
    config: Config,
    data: Data,
    sources: dict[str, Any],
    objective: Objective,
    meaning: Meaning | None,
    size: Size,
    dtype: torch.dtype,
    first: FirstBatch | None,
) -> tuple[dict[str, Any], dict[str, float]]:
    """With the scores of a constant guess."""
    loss, count = objective.loss, data.schema.outputs
    metrics = outputs.metrics_of(config, meaning, gathers=True, one_a_row=True)
    unit = meaning.scaling.y_scale ** (loss.power or 0) if meaning else 1.0
    least, constants = dict.fromkeys(sources, 0.0), {}
    if meaning:
        targets = {name: source.tensors[1] for name, source in sources.items()}
        metrics = constant.directed(metrics, meaning, data.y["train"])
        found = constant.losses(loss, targets, count, dtype)
        constants = {f"{name}_loss": value * unit for name, value in found.items()}
        constants |= constant.metric_scores(meaning, data.y, metrics)
        for name, y in targets.items():
            least[name] = loss.least(y) * unit / (len(y) if loss.reduction == "mean" else 1)
    scale = constants.get("train_loss", math.nan)
    classes = meaning.classes if meaning else None
    return {
        "sources": sources,
        "objective": objective,
        "meaning": meaning,
        "size": size,
        "metrics": tuple(metrics),
        "scales": outputs.scales_of(
            config, loss, classes, metrics, list(first.scores if first else ())
        ),
        "rank_by": metric_name(config.rank_by),
        "loss_scale": first.scores["loss"] if first and math.isnan(scale) else scale,
        "least_losses": least,
        "unit": unit,
        "scores_samples": not config.train.score_all_rows,
        "callbacks": outputs.callbacks_of(config),
    }, constants


def _setup(
    data: Data,
    problem: Problem,
    scaling: Scaling,
    first: FirstBatch | None,
    constants: dict[str, float],
    scene: tuple[Scene, Tensor] | None,
) -> Setup:
    ranked = "val" if "val" in data.y else "train"
    return Setup(
        problem=problem,
        first_batch=first,
        model=data.model,
        loss=data.loss,
        schema=data.schema,
        scaling=scaling,
        as_given=data.source.as_given,
        scene=scene,
        notes=data.notes,
        dropped=data.dropped,
        incomplete=data.incomplete,
        rows_checksum=zlib.crc32(data.y[ranked].data, zlib.crc32(data.rows[ranked].data)),
        roles=data.roles,
        constant_scores=constants,
    )


def _scene(
    data: Data, problem: Problem, scaling: Scaling, dtype: torch.dtype
) -> tuple[Scene, Tensor]:
    """The picture shows the model on a grid of inputs, if it takes any; and else on the rows."""
    shape = data.schema.row_shape
    if data.x["train"].dtype.kind == "f" and len(data.x["train"]) <= 2:
        scene, x = Scene.of(data)
        grid = as_tensor(x, shape, scaling, dtype)
        scoring = Scoring(problem.objective, None, max(1, problem.size.rows_to_score), 1, None)
        models = Modules.restored(scoring, [0], [{}])
        with suppress(Exception):
            if models.outputs(0, grid).isfinite().all():
                return scene, grid
    scene, x = Scene.of(data, plot_inputs=False)
    return scene, as_tensor(x, shape, scaling, dtype)


def _first_batch(config: Config, source: Source) -> Any:
    return next(source.training(0, Batching(batch_size(config, source), config.train.shuffle)))


def _call_with(x: Tensor, module: torch.nn.Module) -> None:
    module(x.clone())
