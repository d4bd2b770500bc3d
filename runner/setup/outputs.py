"""What a model's outputs mean, from what its loss declares and the shapes in a real batch."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from runner import usercode
from runner.config.schema import Config
from runner.data.scaling import Scaling
from runner.errors import UserError, listing
from runner.parts.loss import Loss, Targets
from runner.parts.metrics import METRICS, Metric, Scale, metric_name
from runner.parts.own_metric import OwnMetric
from runner.setup.first_batch import Seen, is_squashed
from runner.training.callbacks import Callback
from runner.training.meaning import Meaning

UNEXPLAINED = (
    "Only the loss is reported, as nothing says what the outputs of {} stand for. For more, set "
    "loss.outputs to amounts, logits, log_probabilities or probabilities."
)


def meaning_of(
    loss: Loss, output: Tensor, target: Tensor, scaling: Scaling
) -> tuple[Loss, Meaning]:
    """With the loss as it takes these outputs."""
    scaling, shape = replace(scaling, link=loss.link), output.shape
    if loss.takes_logits and not loss.code and is_squashed(output):
        raise UserError(
            f"The model returns probabilities, but loss={loss} applies the sigmoid or softmax "
            "itself. Remove that from the model, so that it returns logits."
        )
    if loss.targets is not Targets.CLASSES or (shape == target.shape and output.dim() == 1):
        if shape != target.shape:
            rows = len(target)
            needed = f"({rows},) or ({rows}, 1)" if target.numel() == rows else tuple(target.shape)
            raise UserError(
                f"The model returned shape {tuple(shape)} for {rows} rows, but the target needs "
                f"{needed} under loss={loss}. Change the last layer, or for a class a row use "
                "loss=cross_entropy."
            )
        return loss, Meaning(scaling, 2 if loss.targets.are_classes else None)
    one_a_row = len(shape) == 2 and target.numel() == shape[0]
    either_axis = len(shape) > 2 and shape[:-1] == shape[:1] + shape[2:] == target.shape
    if either_axis and (loss.takes_any_target or not loss.code):  # torch's own take the second
        raise UserError(
            f"The model returned shape {tuple(shape)}, whose classes could lie on the second axis "
            "or the last. Use loss=objective, or put them second and use loss=custom "
            "loss._target_=torch.nn.CrossEntropyLoss."
        )
    if one_a_row or target.shape in (shape, shape[:1] + shape[2:]):
        axis = 1  # as in torch
    elif shape[:-1] == target.shape:
        axis = len(shape) - 1
    else:
        raise UserError(
            f"The model returned shape {tuple(shape)}, which has no output for each class of a "
            f"target of shape {tuple(target.shape)}. Return (rows, classes, ...)."
        )
    loss = loss if loss.takes_any_target else loss.with_class_axis(axis)
    return loss.with_outputs(shape[axis]), Meaning(scaling, shape[axis], axis, ignored=loss.ignored)


def metrics_of(
    config: Config, meaning: Meaning | None, loss: Loss, seen: Seen | None, gathers: bool
) -> list[Metric]:
    """Those that apply. With `seen`, the user's own get the outputs as they are."""
    built_in = [kind(name=name) for name, kind in METRICS.items()] if meaning else []
    metrics = [m for m in built_in if meaning and m.scale(meaning.classes)]
    if meaning and not gathers:  # batches are scored apart, and their scores pooled
        metrics = [m for m in metrics if m.power == 1 or (m.power and not meaning.class_axis)]
    own = [name for name in dict.fromkeys([*config.metrics, config.rank_by]) if "." in name]
    if own and config.loss.takes_model:
        raise UserError(
            f"{own[0]} takes (output, target), which loss=objective does not show. "
            f"Return that score from {config.loss.code}, in a dict beside 'loss'."
        )
    for metric in map(OwnMetric.named, own):
        takes = getattr(loss, "takes", None)
        metrics.append(metric.on_outputs(seen.shapes, seen.target, takes) if seen else metric)
    names = ["loss", *(metric.name for metric in metrics)]
    if len(set(names)) < len(names):
        raise UserError(f"Two of {listing(own)} have the same name. Rename one.")
    return metrics


def scales_of(
    config: Config, loss: Loss, classes: int | None, metrics: list[Metric], keys: list[str]
) -> dict[str, Scale]:
    """Of every score. `keys` are those that the loss itself gives."""
    unit = repr((loss.code, config.loss) if loss.code else loss)
    scales = {key: Scale(key, loss.higher_is_better(key), f"{loss.code} {key}") for key in keys}
    scales["loss"] = Scale("loss", higher_is_better=False, unit=unit)
    scales |= {metric.name: scale for metric in metrics if (scale := metric.scale(classes))}
    rank_by = metric_name(config.rank_by)
    if rank_by not in scales:
        kind = "for classes" if classes else "for numbers" if metrics else "among this run's scores"
        raise UserError(f"rank_by={config.rank_by} is not {kind}. Use one of {listing(scales)}.")
    for metric in metrics:
        if metric.name == rank_by and getattr(metric, "higher_is_better", False) is None:
            raise UserError(
                f"Is a higher {config.rank_by} better? "
                f"Set {rank_by}.higher_is_better to True or False in your code."
            )
    return scales


def callbacks_of(config: Config) -> tuple[Callback, ...]:
    callbacks: list[Any] = []
    for given in config.callbacks:
        is_name = isinstance(given, str)
        found = (
            usercode.locate("callbacks", given)
            if is_name
            else usercode.instantiated("callbacks", given)
        )
        try:
            usercode.check_call("callbacks", found, {}, positional=3)
        except UserError as error:
            raise UserError(f"callbacks: {given} must take (model, writer, step).") from error
        callbacks.append(found)
    return tuple(callbacks)


def device_of(name: str) -> torch.device:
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
