"""A stack's training, a slice of time at once. It touches no file, so it can go to any worker."""

import copy
import math
import time
from dataclasses import dataclass
from typing import NamedTuple

from runner import steppers
from runner.linear.facts import Bound
from runner.training.loop import Loop
from runner.training.problem import Columns, Problem
from runner.training.recipe import Recipe
from runner.training.state import State
from runner.tuning.choice import choose_rate

_OVERHEAD = 0.02  # the share of a slice that may go on saving the states, or on loading them


class Slice(NamedTuple):
    states: list[State]
    rows: list[Columns]


@dataclass
class Slices:
    """Training goes on from `states`, up to step `until`."""

    recipe: Recipe
    states: list[State]
    until: int
    unchosen: dict[int, tuple[Recipe, Bound]]  # the runs whose rate is still to be chosen
    loop: Loop | None = None  # stays alive between slices, unless they are sent elsewhere
    saving_seconds: float = 0.0

    def train(self, problem: Problem, seconds: float, sent: bool = False) -> Slice:
        began = time.monotonic()
        self.loop = self.loop or steppers.new_loop(problem, self.recipe, self._with_rates(problem))
        overhead = time.monotonic() - began if sent and not self.unchosen else self.saving_seconds
        rows = self.loop.advance(self.until, max(seconds, overhead / _OVERHEAD))
        began = time.monotonic()
        states = self.loop.saved()
        self.saving_seconds = time.monotonic() - began
        return Slice(states, rows)

    def _with_rates(self, problem: Problem) -> list[State]:
        states = [copy.copy(state) for state in self.states]
        for k, (recipe, bound) in self.unchosen.items():
            if math.isnan(states[k].settings["lr"]):
                rate = choose_rate(problem, recipe, states[k], bound)
                states[k].settings = states[k].settings | {"lr": rate}
        return states
