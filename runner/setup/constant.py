"""The scores of a constant guess, against which a model is held."""

import numpy as np
import torch
from torch import Tensor

from runner import usercode
from runner.parts.loss import Loss
from runner.parts.metrics import Answers, Metric
from runner.parts.own_metric import OwnMetric
from runner.training.meaning import Meaning

_RAREST = 1e-15  # a class's share, so that its logarithm is finite
_SURE_LOGIT = 20.0


@np.errstate(all="ignore")
def metric_scores(
    meaning: Meaning, truths: dict[str, np.ndarray], metrics: list[Metric]
) -> dict[str, float]:
    """Of always guessing the training rows' mean, or the shares of their classes."""
    truths = {name: y[y != meaning.ignored] for name, y in truths.items()}
    guess, scores = _guess(meaning, truths["train"]), dict[str, float]()
    for name, y in truths.items():
        answers = Answers(
            np.broadcast_to(guess, (1, *guess.shape[:-1], len(y))), y, meaning.classes
        )
        scores |= {f"{name}_{m.name}": float(m.score(answers)[0]) for m in metrics if len(y)}
    return scores


@torch.no_grad()
def losses(
    loss: Loss, targets: dict[str, Tensor], outputs: int, dtype: torch.dtype
) -> dict[str, float]:
    """Of the output that is best for all the training rows, as trained."""
    with usercode.seeded(0):
        guess = loss.best_constant(
            loss.stacked_target(targets["train"].flatten(), outputs, dtype)
        ).to(dtype)
        return {
            name: float(loss(guess.flatten().repeat(len(y), 1).view(_shape(y, outputs)), y.clone()))
            for name, y in targets.items()
        }


def directed(metrics: list[Metric], meaning: Meaning, y: np.ndarray) -> list[Metric]:
    """With a direction for the user's own, from the training targets `y`."""
    if not any(isinstance(metric, OwnMetric) for metric in metrics):
        return metrics
    perfect = y = y[y != meaning.ignored]
    if meaning.classes:
        is_class = y == (np.arange(meaning.classes)[:, None] if meaning.class_axis else 1)
        perfect = _SURE_LOGIT * (2 * is_class - 1)
    constant = np.broadcast_to(perfect.mean(-1, keepdims=True), perfect.shape)
    tried = [Answers(z[None], y, meaning.classes) for z in (perfect, constant)]
    return [m.directed(*tried) if isinstance(m, OwnMetric) else m for m in metrics]


def _guess(meaning: Meaning, y: np.ndarray) -> np.ndarray:
    if not meaning.classes:
        return np.array([y.mean()])
    shares = np.bincount(y.astype(int), minlength=meaning.classes) / len(y)
    logits: np.ndarray = np.log(shares.clip(min=_RAREST))
    return logits[:, None] if meaning.class_axis else logits[1:] - logits[0]


def _shape(target: Tensor, outputs: int) -> tuple[int, ...]:
    return (len(target), outputs) if outputs > 1 else target.shape
