"""Builds a problem from a config and its data, and refuses what could not train."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from runner.config.schema import Config
from runner.data.prepared import Data
from runner.data.scaling import Scaling, is_cheap_to_factor, triangle
from runner.errors import UserError, listing
from runner.parts.metrics import METRICS, Answers, Metric, OwnMetric, metric_name
from runner.parts.networks.network import Network
from runner.training.inputs import as_tensor
from runner.training.problem import Batch, Problem, Split

_SAMPLE_ROWS = 7  # to try users' code on; unlike any likely width, so no shape fits by chance
_COMPRESSED_FROM = 500  # rows; with fewer, a step's fixed cost is all that counts
_GLIMPSE_ROWS = 2048  # tell a loss to a few percent; all rows would cost a third of an epoch
_SURE_LOGIT = 20.0


def whitens(config: Config) -> bool:
    """Weight decay is defined on standardized weights, so it rules whitening out."""
    wanted = config.dataset.standardize and config.dataset.whiten
    return wanted and config.model.linear and config.optimizer.penalty == 0


def build_problem(config: Config, data: Data) -> Problem:
    device, classes = _device(config.train.device), len(data.schema.classes or ()) or None
    network, scaling = _network(config, data, device)
    scaling = _with_target(scaling, config, data, network)
    splits = {name: _split(config, data, name, scaling, device) for name in data.y}
    x, y, _ = whole = Batch(splits["train"].x, splits["train"].y, splits["train"].whole.scale)
    loss = data.loss.fitted(y, scaling.y_shift, scaling.y_scale)
    habits = network.rehearse(loss, x[:_SAMPLE_ROWS], y[..., :_SAMPLE_ROWS])
    metrics = _metrics(config, splits["train"], classes)
    rank_by = metric_name(config.rank_by)
    problem = Problem(splits, network, loss, scaling, classes, math.nan, habits, metrics, rank_by)
    return replace(problem, baseline=problem.constant_loss(whole))


def _network(config: Config, data: Data, device: torch.device) -> tuple[Network, Scaling]:
    """With the scaling of its inputs, which depends on what it takes."""
    model, schema, dtype = data.model, data.schema, config.train.dtype

    def built(scaling: Scaling) -> Network:
        sample = as_tensor(data.x["train"][:, :_SAMPLE_ROWS], model, schema, scaling, dtype)
        return model.network(sample.to(device), schema.outputs, dtype)

    unscaled = Scaling.identity(len(schema.inputs))
    if not model.flat_inputs and data.x["train"].dtype.kind in "iub":
        with suppress(RuntimeError, TypeError, IndexError):  # the module takes amounts, not ids
            ids = replace(unscaled, keeps_type=True)
            return built(ids), ids
    if config.dataset.standardize:
        scaling = _of_inputs(config, data)
        with suppress(IndexError):  # it looks something up by an input, which must then stay whole
            network = built(scaling)
            if not network.reads_ids or config.dataset.scale_ids:
                return network, scaling
    return built(unscaled), unscaled


def _of_inputs(config: Config, data: Data) -> Scaling:
    if len(data.schema.shape or ()) > 1:
        return Scaling.fit_as_one(data.x["train"])
    scaling = Scaling.fit(data.x["train"], whitens(config))
    if not config.dataset.scale_indicators and not whitens(config):
        return scaling.keeping_indicators(data.schema)
    return scaling


def _with_target(scaling: Scaling, config: Config, data: Data, network: Network) -> Scaling:
    loss, scaling = data.loss, replace(scaling, link=data.loss.link)
    if loss.takes_logits:
        low, high = network.output_range()
        if low >= 0 and low < high <= 1:
            raise UserError(
                f"{network.code} returns probabilities, but loss={loss} applies the sigmoid or "
                "softmax itself. Remove that from the model, so that it returns logits."
            )
    if not config.dataset.standardize or loss.power is None:
        return scaling
    # Centring puts half of the target beyond a module that ends in a softplus.
    low, high = (-math.inf, math.inf) if config.dataset.always_centre else network.output_range()
    if (low, high) == (-math.inf, math.inf):
        return scaling.with_target(data.y["train"], centre=True)
    if (low, high) in ((0, math.inf), (-math.inf, 0)):
        return scaling.with_target(data.y["train"], centre=False)
    return scaling


def _split(config: Config, data: Data, name: str, scaling: Scaling, device: torch.device) -> Split:
    compresses = _is_compressible(data, name)
    rows = batch_of(data, name, scaling, "float64" if compresses else config.train.dtype)
    dtype = getattr(torch, config.train.dtype)
    x, y = rows.x.to(device, None if scaling.keeps_type else dtype), rows.y.to(device, dtype)
    if compresses:
        few = _compressed(rows)
        return Split(x, y, data.y[name], Batch(few.x.to(x), few.y.to(y), few.scale), exact=few)
    split = Split(x, y, data.y[name], Batch(x, y, rows.scale))
    # Validation rows stop and rank runs, so all of them count.
    whole_only = data.model.linear or name == "val" or config.train.score_all_rows
    if whole_only or split.rows <= 2 * _GLIMPSE_ROWS:
        return split
    return replace(split, glimpse=split.sample(_GLIMPSE_ROWS))


def batch_of(data: Data, split: str, scaling: Scaling, dtype: str) -> Batch:
    """All of a split's rows, on the CPU."""
    x = as_tensor(data.x[split], data.model, data.schema, scaling, dtype)
    y = scaling.target(data.y[split])
    if data.schema.outputs > 1:
        y = y == np.arange(data.schema.outputs)[:, None]
    scale = 1 / len(x) if data.loss.reduction == "mean" else 1.0
    return Batch(x, torch.from_numpy(y.astype(dtype)), scale)


def _is_compressible(data: Data, split: str) -> bool:
    """A linear model's squared loss sees only the Gram matrix, which D + 2 rows can carry."""
    columns, rows = data.x[split].shape
    worth_it = rows > max(_COMPRESSED_FROM, 4 * columns) and is_cheap_to_factor(columns, rows)
    return worth_it and data.model.linear and data.loss.quadratic


def _compressed(rows: Batch) -> Batch:
    few = torch.from_numpy(triangle(rows.x.T.numpy(), rows.y[None].numpy()).T.copy())
    return Batch(few[:-1].T, few[-1], rows.scale)


def _metrics(config: Config, train: Split, classes: int | None) -> tuple[Metric, ...]:
    built_in = [kind(name=name) for name, kind in METRICS.items()]
    metrics = [metric for metric in built_in if metric.scale(classes)]
    own = [name for name in dict.fromkeys([*config.metrics, config.rank_by]) if "." in name]
    if own:
        perfect = _SURE_LOGIT * (2 * train.y.cpu().numpy() - 1) if classes else train.truth
        constant = np.broadcast_to(perfect.mean(-1, keepdims=True), perfect.shape)
        tried = [Answers(z[None], train.truth, classes) for z in (perfect, constant)]
        metrics += [OwnMetric.of(target, *tried) for target in own]
    names = ["loss", *(metric.name for metric in metrics)]
    if len(set(names)) < len(names):
        raise UserError(f"Two of {listing(own)} have the same name. Rename one.")
    if metric_name(config.rank_by) not in names:
        kind = "classes" if classes else "numbers"
        raise UserError(f"rank_by={config.rank_by} is not for {kind}. Use one of {listing(names)}.")
    return tuple(metrics)


def _device(name: str) -> torch.device:
    kind, _, index = name.partition(":")
    if name == "cpu":
        return torch.device(name)
    if kind != "cuda" or not (index or "0").isdecimal():
        raise UserError(f"train.device={name} is not valid. Use cpu, cuda or cuda:N.")
    if int(index or 0) >= torch.cuda.device_count():
        raise UserError(
            f"train.device={name}, but torch {torch.__version__} sees {torch.cuda.device_count()} "
            "CUDA devices. Use train.device=cpu, or install a CUDA build of torch beside a GPU."
        )
    return torch.device(name)
