"""A table's rows as tensors: how they are scaled, and what the loss gets as its target."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from runner.config.schema import Config
from runner.data.prepared import Data
from runner.data.scaling import Scaling
from runner.parts.loss import Loss, Targets


def whitens(config: Config) -> bool:
    """Weight decay is defined on standardized weights, so it rules whitening out."""
    wanted = bool(config.dataset.standardize) and config.dataset.whiten
    return wanted and config.model.linear and config.optimizer.penalty == 0


def scaling_of(config: Config, data: Data) -> Scaling:
    dataset, scaling = config.dataset, replace(_of_inputs(config, data), link=data.loss.link)
    # A user's module may not reach every value, so its target is scaled only if they ask.
    wanted = dataset.standardize is True or (dataset.standardize and not data.model.code)
    if not wanted or data.loss.power is None or dataset.target_scaling == "none":
        return scaling
    return scaling.with_target(data.y["train"], centre=dataset.target_scaling != "size")


def _of_inputs(config: Config, data: Data) -> Scaling:
    dataset, x = config.dataset, data.x["train"]
    if data.source.as_given or dataset.input_scaling == "ids":
        return Scaling.as_given()
    if not dataset.standardize or dataset.input_scaling == "none":
        return Scaling.identity(len(x))
    if len(data.schema.row_shape) > 1:
        return Scaling.fit_as_one(x)
    scaling = Scaling.fit(x, whitens(config))
    if dataset.scale_indicators or whitens(config):
        return scaling
    return scaling.keeping_indicators(data.schema)


def target_of(data: Data, split: str, loss: Loss, scaling: Scaling, dtype: torch.dtype) -> Tensor:
    """As torch's losses take it. Any other gets a target of numbers as it was given."""
    y = torch.from_numpy(scaling.target(data.y[split]))
    given = data.given[split] if data.given else None
    if loss.outputs(len(data.schema.classes or ())) > 1:
        return (
            y.long().view(given.shape) if loss.takes_any_target and given is not None else y.long()
        )
    if loss.takes_any_target and given is not None and (scaling.y_shift, scaling.y_scale) == (0, 1):
        target = torch.from_numpy(given if data.model.code else np.ravel(given))
        return target.to(dtype) if target.is_floating_point() or not data.model.code else target
    y = y.view(given.shape) if data.source.as_given and given is not None else y
    return (2 * y - 1 if loss.targets is Targets.SIGNS else y).to(dtype)
