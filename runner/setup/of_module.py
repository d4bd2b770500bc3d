"""The setup for the user's module, or their objective, on a table or on a pair of arrays."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from runner.analysis.scene import Scene
from runner.config.schema import Config
from runner.data.prepared import Data
from runner.data.scaling import Scaling
from runner.errors import UserError
from runner.parts.loss import Loss
from runner.parts.models import Model
from runner.setup import of_table, outputs
from runner.setup.first_batch import FirstBatch, outputs_on
from runner.setup.setup import Setup
from runner.setup.table_tensors import scaling_of, target_of
from runner.sources.rows import as_tensor
from runner.sources.source import TensorSource
from runner.training.meaning import Meaning
from runner.training.modules import Factory
from runner.training.objective import Objective
from runner.training.problem import Problem
from runner.training.recipe import first_batch
from runner.training.scoring import Modules, Scoring


def setup_of(config: Config, data: Data) -> Setup:
    model, shape, scaling = data.model, data.schema.row_shape, scaling_of(config, data)
    if not shape and (model.takes("in_features") or not scaling.keeps_type):
        return setup_of(config, _as_column(data))
    train, device = config.train, outputs.device_of(config.train.device)
    wanted = train.dtype and getattr(torch, train.dtype)
    build = partial(model.for_rows, shape, data.schema.outputs)
    factory, dtype = Factory(build, str(model), device, wanted).inspected()
    inputs = {name: as_tensor(x, shape, scaling, dtype).to(device) for name, x in data.x.items()}

    def source_for(loss: Loss, split: str) -> TensorSource:
        return TensorSource(
            (inputs[split], target_of(data, split, loss, scaling, dtype).to(device))
        )

    loss, meaning, seen = data.loss.on(device, wanted), None, None
    batch = first_batch(config, source_for(loss, "train"))
    objective = Objective.of(factory, loss, model.code, batch)
    if not loss.takes_model:
        try:
            seen = outputs_on(objective, batch, train.precision)
        except (RuntimeError, IndexError) as error:
            if not shape:  # a layer wants an axis of features
                return setup_of(config, _as_column(data))
            _refuse_scaled_ids(model, scaling, error)
            raise
        output, target, loss = seen.output, seen.target, loss.for_batch(seen.shapes, seen.target)
        if isinstance(output, Tensor) and output.shape[:1] == target.shape[:1]:
            objective = replace(objective, gives_outputs=True, gathers=output.dim() <= 2)
        if data.explained:
            data, loss, meaning = _explained(data, loss, output, target, scaling)

    sources = {name: source_for(loss, name) for name in inputs}
    if meaning:
        target = sources["train"].tensors[1]
        stacked = loss.stacked_target(target.flatten(), data.schema.outputs, dtype)
        loss = loss.fitted(stacked, scaling.y_shift, scaling.y_scale)
        meaning = of_table.with_positive(meaning, data, target)
    else:
        data = _unexplained(data, loss)
    batch = first_batch(config, sources["train"])
    first = FirstBatch.of(replace(objective, loss=loss), batch, train.precision, may_cut=True)
    fields, constants = of_table.problem_fields(
        config, data, sources, first.objective, meaning, first.size, dtype, first, seen
    )
    problem = Problem(**fields, least_rows=first.least_rows)
    scene = _scene(data, problem, scaling, dtype) if meaning else None
    scaling = meaning.scaling if meaning else replace(scaling, link="identity")
    setup = of_table.setup_from(data, problem, scaling, first, constants, scene)
    return replace(setup, notes=[*setup.notes, *_about_the_inputs(config, data, scaling)])


def _refuse_scaled_ids(model: Model, scaling: Scaling, error: Exception) -> None:
    if isinstance(error, IndexError) and scaling.shift.any():
        raise UserError(
            f"{model} cannot take standardized inputs ({error}). "
            "If it reads a column as ids, set dataset.standardize=false."
        ) from error


def _about_the_inputs(config: Config, data: Data, scaling: Scaling) -> list[str]:
    changed = config.dataset.standardize or data.schema.indicators.any()
    if scaling.keeps_type or not (data.model.code and changed):
        return []
    how = "encoded and standardized" if config.dataset.standardize else "encoded"
    return [f"{data.model} gets the inputs {how}, and its rates hold for such inputs."]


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


def _unexplained(data: Data, loss: Loss) -> Data:
    asks = not loss.takes_model and loss.takes_any_target
    notes = [outputs.UNEXPLAINED.format(data.model)] if asks else []
    return replace(data, schema=replace(data.schema, classes=None), notes=[*data.notes, *notes])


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
