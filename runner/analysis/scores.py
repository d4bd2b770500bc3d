"""The scores of trained runs, and of a constant guess to hold them against."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from runner.parts.metrics import Answers
from runner.training.problem import Batch, Problem

_RAREST = 1e-15  # a class's share, so that its logarithm is finite


@dataclass
class Scores:
    values: dict[str, float] = field(default_factory=dict)  # by names such as val_auc
    confusion: list[list[int]] | None = None  # on the last of the splits


def of_runs(problem: Problem, theta: Tensor) -> list[Scores]:
    """Every metric on every split, for each row of `theta`."""
    scores = [Scores() for _ in theta]
    for name, split in problem.splits.items():
        done = 0
        for z in problem.outputs(theta, split.x):
            answers, block = problem.answers(z.double(), split), scores[done : done + len(z)]
            for metric in problem.metrics:
                for run, value in zip(block, metric.score(answers).tolist(), strict=True):
                    run.values[f"{name}_{metric.name}"] = value
            if problem.classes:
                for run, counts in zip(block, answers.confusion.tolist(), strict=True):
                    run.confusion = counts
            if split.glimpse:  # the history's loss may be a sample's
                losses = problem.losses(z, split.y, split.whole.scale)
                for run, loss in zip(block, losses.tolist(), strict=True):
                    run.values[f"{name}_loss"] = loss
            done += len(z)
    return scores


@np.errstate(all="ignore")
def of_constant_guess(problem: Problem) -> dict[str, float]:
    """Of always guessing the training rows' mean, or the shares of their classes."""
    truth = problem.train.truth
    guess = np.array([truth.mean()])
    if problem.classes:
        shares = np.bincount(truth.astype(int), minlength=problem.classes) / len(truth)
        logits = np.log(shares.clip(min=_RAREST))
        guess = logits[:, None] if problem.network.outputs > 1 else logits[1:] - logits[0]
    scores = {}
    for name, split in problem.splits.items():
        scores[f"{name}_loss"] = problem.constant_loss(Batch(split.x, split.y, split.whole.scale))
        z = np.broadcast_to(guess, (1, *guess.shape[:-1], split.rows))
        answers = Answers(z, split.truth, problem.classes)
        scores |= {f"{name}_{m.name}": float(m.score(answers)[0]) for m in problem.metrics}
    return scores
