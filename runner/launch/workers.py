"""Where a stack's training happens: in this process, or on a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from copy import copy
from typing import Protocol

import torch

from runner.training import cost
from runner.training.loop import Recipe, Rows, advance
from runner.training.problem import Problem
from runner.training.state import State
from runner.training.tuning import Bound, choose_rate

Slice = tuple[State, list[Rows]]


class Workers(Protocol):
    @property
    def capacity(self) -> int:
        """How many stacks to keep in training."""

    def submit(
        self, problem: Problem, recipe: Recipe, state: State, bounds: dict[int, Bound]
    ) -> Future[Slice]: ...


def train_slice(
    problem: Problem, recipe: Recipe, state: State, bounds: dict[int, Bound], seconds: float
) -> Slice:
    """Choose the rates that `bounds` lists, by run, and then train for about `seconds`."""
    if bounds:
        state, runs = copy(state), state.split()
        state.lr = state.lr.clone()
        for k, bound in bounds.items():
            state.lr[k] = choose_rate(problem, recipe, State.join([runs[k]]), bound)
    return advance(problem, recipe, state, seconds)


class InProcess:
    capacity = 1

    def __init__(self, cores: int) -> None:
        self.cores = cores

    def submit(
        self, problem: Problem, recipe: Recipe, state: State, bounds: dict[int, Bound]
    ) -> Future[Slice]:
        torch.set_num_threads(
            self.cores if cost.gains_from_threads(problem, recipe.train, len(state)) else 1
        )
        future: Future[Slice] = Future()
        try:
            future.set_result(train_slice(problem, recipe, state, bounds, seconds=0.25))
        except Exception as error:
            future.set_exception(error)
        return future


@contextmanager
def in_process() -> Iterator[Workers]:
    cores = torch.get_num_threads()
    try:
        yield InProcess(cores)
    finally:
        torch.set_num_threads(cores)
