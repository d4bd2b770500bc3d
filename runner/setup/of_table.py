"""What the setups for rows in memory, with one target each, have in common."""

import math
import zlib
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from runner.analysis.scene import Scene
from runner.config.schema import Config
from runner.data.prepared import Data
from runner.data.scaling import Scaling
from runner.parts.metrics import metric_name
from runner.setup import constant, outputs
from runner.setup.first_batch import FirstBatch, Seen
from runner.setup.setup import Setup
from runner.training.meaning import Meaning
from runner.training.objective import Objective
from runner.training.problem import Problem
from runner.training.size import Size


def with_positive(meaning: Meaning, data: Data, target: Tensor) -> Meaning:
    positives = target.flatten().cpu()[torch.from_numpy(data.y["train"] == 1)]
    if meaning.classes and not meaning.class_axis and len(positives):
        return replace(meaning, positive=float(positives[0]))
    return meaning


def problem_fields(
    config: Config,
    data: Data,
    sources: dict[str, Any],
    objective: Objective,
    meaning: Meaning | None,
    size: Size,
    dtype: torch.dtype,
    first: FirstBatch | None,
    seen: Seen | None = None,
) -> tuple[dict[str, Any], dict[str, float]]:
    """With the scores of a constant guess."""
    loss, count = objective.loss, data.schema.outputs
    metrics = outputs.metrics_of(
        config, meaning, loss, seen if data.source.as_given or not meaning else None, gathers=True
    )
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


def setup_from(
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
