"""Everything that changes as a stack trains, and so everything that a checkpoint holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor


class Stop(IntEnum):
    NOT_YET = 0
    DIVERGED = 1
    PATIENCE = 2
    TOLERANCE = 3
    SEPARATED = 4


@dataclass
class State:
    """Each tensor has the run axis first. Parameters are (K, P); the rest are (K,), on the CPU."""

    step: int
    theta: Tensor
    seed: Tensor
    lr: Tensor
    momentum: Tensor
    weight_decay: Tensor
    floor: Tensor  # the least penalised loss; NaN if unknown
    goal: Tensor  # a loss low enough to stop at, for separable classes; NaN otherwise
    first_loss: Tensor
    last_loss: Tensor
    best_loss: Tensor  # with `patience`
    best_epoch: Tensor
    stop: Tensor
    stop_epoch: Tensor
    kept: Tensor  # the parameters at `best_epoch`, or at `stop_epoch` without `patience`
    slots: dict[str, Any] = field(default_factory=dict)  # the optimizer's
    frames: dict[int, Tensor] = field(default_factory=dict)  # parameters by epoch, to animate

    @classmethod
    def start(cls, theta: Tensor, seeds: Sequence[int], **per_run: Sequence[float]) -> "State":
        """`per_run` holds lr, momentum, weight_decay, floor and goal."""
        losses = ("first_loss", "last_loss", "best_loss")
        counts = ("best_epoch", "stop", "stop_epoch")
        values: dict[str, Any] = {
            **{name: torch.tensor(value, dtype=torch.float64) for name, value in per_run.items()},
            **{name: torch.full((len(theta),), torch.inf, dtype=torch.float64) for name in losses},
            **{name: torch.zeros(len(theta), dtype=torch.int64) for name in counts},
        }
        return cls(0, theta, torch.tensor(seeds), kept=theta.clone(), **values)

    def __len__(self) -> int:
        return len(self.theta)

    def split(self) -> list[dict[str, Any]]:
        """Each run's state as plain values and CPU tensors, ready to store."""
        shared = {f.name: _unbind(getattr(self, f.name), len(self)) for f in fields(self)}
        return [{name: values[i] for name, values in shared.items()} for i in range(len(self))]

    @classmethod
    def join(cls, runs: Sequence[dict[str, Any]]) -> "State":
        """The inverse of `split`, for runs at the same step."""
        values = {name: _stack([run[name] for run in runs]) for name in runs[0] if name != "step"}
        return cls(step=runs[0]["step"], **values)


def _unbind(value: Any, runs: int) -> list[Any]:
    if isinstance(value, Tensor):
        return value.tolist() if value.dim() == 1 else [row.clone() for row in value.cpu()]
    if isinstance(value, dict):
        parts = {key: _unbind(part, runs) for key, part in value.items()}
        return [{key: part[i] for key, part in parts.items()} for i in range(runs)]
    return [value] * runs


def _stack(values: list[Any]) -> Any:
    first = values[0]
    if isinstance(first, Tensor):
        return torch.stack(values)
    if isinstance(first, dict):
        keys = [key for key in first if all(key in value for value in values)]
        return {key: _stack([value[key] for value in values]) for key in keys}
    if isinstance(first, list):  # a torch optimizer's state, which belongs to a single run
        return first
    return torch.tensor(values, dtype=torch.float64 if isinstance(first, float) else torch.int64)
