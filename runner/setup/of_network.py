"""The setup for a built-in model on a table."""

from dataclasses import replace
from functools import partial

import torch

from runner import limits
from runner.analysis.scene import Scene
from runner.config.schema import Config
from runner.data.prepared import Data
from runner.data.scaling import Scaling
from runner.linear import problem as linear
from runner.linear.facts import Facts, LinearFacts
from runner.linear.landscape import Landscape
from runner.parts.networks.network import Network
from runner.setup import of_table, outputs
from runner.setup.first_batch import FirstBatch
from runner.setup.setup import Setup
from runner.setup.table_tensors import scaling_of, target_of
from runner.sources.rows import with_ones
from runner.stacking.closed_form import ClosedFormProblem
from runner.stacking.matrix import Matrices, MatrixSource
from runner.training.meaning import Meaning
from runner.training.modules import Factory
from runner.training.objective import Objective, prepared
from runner.training.recipe import batch_size, first_batch
from runner.training.size import Size


def setup_of(config: Config, data: Data, network: Network, spares_bias: bool) -> Setup:
    model, inputs, scaling = data.model, len(data.x["train"]), scaling_of(config, data)
    device = outputs.device_of(config.train.device)
    dtype = getattr(torch, config.train.dtype or "float32")
    build = partial(model.module, inputs, network.outputs)
    if model.linear:
        build = partial(linear.placed, model, inputs, network.outputs, scaling, dtype)
    sources = {name: _matrices(data, name, scaling, dtype, device) for name in data.y}
    train = sources["train"]
    loss = data.loss.fitted(train.y, scaling.y_shift, scaling.y_scale).on(device, dtype)
    objective = Objective(Factory(build, str(model), device, dtype), loss, loss.code)
    first, draws = None, network.draws
    if loss.code:
        batch = first_batch(config, train)
        ((start, _),) = objective.start([0])
        with torch.no_grad():
            z = start.module.eval()(batch[0]).T.squeeze(0)
        loss = loss.for_batch([z, z[:, None]] if z.dim() == 1 else [], batch[1])
        objective = replace(objective, loss=loss.for_stacks(z[None], batch[1]))
        first = FirstBatch.of(objective, batch, None, may_cut=False)
        draws |= first.draws

    meaning = Meaning(scaling, len(data.schema.classes or ()) or None)
    if network.outputs > 1:
        meaning = replace(meaning, class_axis=1, ignored=loss.ignored)
    meaning = of_table.with_positive(meaning, data, train.tensors[1])
    size = Size(network.size, network.calls + (10 if loss.code else 0), network.width, network.size)
    if not model.linear:
        activations = batch_size(config, train) * network.width
        limits.ACTIVATIONS.check(activations, "Lower train.batch_size, or use a smaller model.")
    shared, constants = of_table.problem_fields(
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
    setup = of_table.setup_from(data, problem, scaling, first, constants, (scene, rows))
    return replace(setup, facts=facts, spares_bias=spares_bias)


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
