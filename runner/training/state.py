"""Everything that changes as a stack trains, and so everything that a checkpoint holds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from runner.usercode import Draws


class Stop(IntEnum):
    NOT_YET = 0
    DIVERGED = 1
    PATIENCE = 2
    TOLERANCE = 3
    SEPARATED = 4
    STALLED = 5


@dataclass
class State:
    """Each tensor has the run axis first. Parameters are (K, P); the rest are (K,), on the CPU."""

    step: int
    theta: Tensor
    seed: Tensor
    settings: dict[str, Tensor]  # the optimizer's keys that may differ within a stack
    floor: Tensor  # the least penalised loss; NaN if unknown
    goal: Tensor  # a loss low enough to stop at, for separable classes; NaN otherwise
    first_loss: Tensor
    last_loss: Tensor
    best_cost: Tensor  # the lowest so far of what `stopping.watch` waits on
    best_epoch: Tensor
    stop: Tensor
    stop_epoch: Tensor  # the last row that was watched
    kept: Tensor  # the parameters at `best_epoch`, or at `stop_epoch` without `patience`
    slots: dict[str, Tensor] = field(default_factory=dict)  # the optimizer's
    frames: dict[int, Tensor] = field(default_factory=dict)  # parameters by epoch, to animate
    # The last two belong to the whole stack.
    draws: Draws | None = None  # runs that draw share a seed, and so their generators
    memory: dict[str, Any] = field(default_factory=dict)  # of a run in a plain torch loop

    @classmethod
    def start(
        cls, theta: Tensor, seeds: Sequence[int], settings: Sequence[Mapping[str, float]]
    ) -> "State":
        def filled(value: float, dtype: torch.dtype = torch.float64) -> Tensor:
            return torch.full((len(theta),), value, dtype=dtype)

        return cls(
            step=0,
            theta=theta,
            seed=torch.tensor(seeds),
            settings={key: _column([each[key] for each in settings]) for key in settings[0]},
            floor=filled(torch.nan),
            goal=filled(torch.nan),
            first_loss=filled(torch.inf),
            last_loss=filled(torch.inf),
            best_cost=filled(torch.inf),
            best_epoch=filled(0, torch.int64),
            stop=filled(Stop.NOT_YET, torch.int64),
            stop_epoch=filled(0, torch.int64),
            kept=theta.clone(),
        )

    def __len__(self) -> int:
        return len(self.theta)

    @property
    def running(self) -> list[int]:
        return (self.stop == Stop.NOT_YET).nonzero().flatten().tolist()

    @property
    def restorable(self) -> bool:
        """Whether training can go on from this state alone, without taking its steps again."""
        return "replay_from" not in self.memory

    def setting(self, key: str) -> float | None:
        """Of a stack of one."""
        return float(self.settings[key]) if key in self.settings else None

    def select(self, runs: Sequence[int]) -> "State":
        """A copy that holds those runs only."""
        picked = torch.tensor(runs, dtype=torch.int64)
        return self._changed(lambda values: values[picked])

    def run(self, k: int) -> "State":
        """A stack of one, which shares this one's tensors."""
        return self._changed(lambda values: values[k : k + 1])

    def put(self, runs: Sequence[int], part: "State") -> None:
        """The inverse of `select`. Runs that `part` left behind keep what they had."""
        self.step, self.draws, self.memory = part.step, part.draws, part.memory
        for name in _TENSORS:
            getattr(self, name)[runs] = getattr(part, name)
        for name in _GROUPS:
            group = getattr(self, name)
            for key, values in getattr(part, name).items():
                if key not in group:
                    group[key] = values.new_zeros(len(self), *values.shape[1:])
                group[key][runs] = values

    def to(self, device: torch.device | str) -> "State":
        """A copy, with the parameters on `device`."""
        return self._changed(lambda v: v.to(device, copy=True) if v.dim() > 1 else v.clone())

    @classmethod
    def join(cls, parts: Sequence["State"]) -> "State":
        """One stack, from stacks at the same step."""
        joined: dict[str, Any] = {n: torch.cat([getattr(p, n) for p in parts]) for n in _TENSORS}
        for name in _GROUPS:
            groups = [getattr(part, name) for part in parts]
            keys = [key for key in groups[0] if all(key in group for group in groups)]
            joined[name] = {key: torch.cat([group[key] for group in groups]) for key in keys}
        return replace(parts[0], **joined)

    def to_plain(self) -> dict[str, Any]:
        """For storing. Lists are far quicker to save than small tensors."""
        return vars(self._changed(lambda v: v.tolist() if v.dim() == 1 else v.to("cpu", copy=True)))

    @classmethod
    def from_plain(cls, content: Mapping[str, Any]) -> "State":
        return cls(**content)._changed(lambda v: _column(v) if isinstance(v, list) else v)

    def _changed(self, change: Callable[[Any], Any]) -> "State":
        values: dict[str, Any] = {name: change(getattr(self, name)) for name in _TENSORS}
        for name in _GROUPS:
            values[name] = {key: change(each) for key, each in getattr(self, name).items()}
        return replace(self, **values)


_TENSORS = [name for name, kind in State.__annotations__.items() if kind is Tensor]
_GROUPS = ["settings", "slots", "frames"]


def _column(values: Sequence[float]) -> Tensor:
    whole = all(isinstance(value, int) for value in values)
    return torch.tensor(values, dtype=torch.int64 if whole else torch.float64)
