"""What training changes of one run, and so all that a checkpoint holds of it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import torch

from runner.usercode import Draws

# By name: the trainable parameters, and any other tensor or number that differs from a newly built
# module's. Frozen tensors are not among them.
Weights = dict[str, Any]


class Stop(IntEnum):
    NOT_YET = 0
    DIVERGED = 1
    PATIENCE = 2
    TOLERANCE = 3
    SEPARATED = 4
    STALLED = 5


@dataclass
class State:
    """Its values are replaced, never changed in place, so a shallow copy is a snapshot."""

    seed: int
    settings: dict[str, float]  # the optimizer's `per_run` keys; a rate of NaN is yet to be chosen

    # A stepper saves these, and goes on from them.
    step: int = 0
    weights: Weights = field(default_factory=dict)
    slots: dict[str, Weights] = field(default_factory=dict)  # of a built-in optimizer
    draws: Draws | None = None
    last_batch: list[float] | None = None  # its digest, where reading runs the user's code
    plain: dict[str, Any] | None = None  # what else the plain loop needs; such a run stays in it
    plain_because: str | None = None  # how its stack failed

    # The loop keeps these from the history rows.
    kept: Weights = field(default_factory=dict)  # under patience the best, else the last row's
    kept_step: int = 0
    frames: dict[int, Weights] = field(default_factory=dict)  # by step, to animate
    logged: tuple[dict[str, Any], ...] = ()  # the files that callbacks wrote at each row

    # The rules for stopping keep these.
    floor: float = math.nan  # the least penalised loss, if known
    goal: float = math.nan  # a loss low enough to stop at, for separable classes
    first_loss: float = math.nan
    last_loss: float = math.inf
    best_cost: float = math.inf  # the lowest so far of what the run waits on
    best_step: int = 0
    watched_step: int = 0  # of the last row that the rules saw
    stop: Stop = Stop.NOT_YET

    def to_plain(self) -> dict[str, Any]:
        return vars(self) | {"stop": int(self.stop), "draws": _with_key(self.draws, torch.tensor)}

    @classmethod
    def from_plain(cls, content: Mapping[str, Any]) -> "State":
        fields: dict[str, Any] = {**content, "stop": Stop(content["stop"])}
        fields["draws"] = _with_key(
            fields["draws"], lambda key: tuple(torch.as_tensor(key).tolist())
        )
        return cls(**fields)


def _with_key(draws: Draws | None, convert: Callable[[Any], Any]) -> Draws | None:
    """Python's generator has a key of 625 numbers, which are stored far sooner as a tensor."""
    if not draws:
        return draws
    version, key, gauss = draws["python"]
    return draws | {"python": (version, convert(key), gauss)}
