"""Where a stack's training happens: in this process, or on a Dask cluster."""

import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from typing import Protocol

import torch

from runner.training import cost
from runner.training.loop import Recipe, Rows, advance
from runner.training.problem import Problem
from runner.training.state import State
from runner.training.tuning import Bound, choose_rate

Slice = tuple[State, list[Rows]]

THREADS = min(4, os.cpu_count() or 1)  # that train a stack each; more would queue for the GIL
THREAD_SECONDS = 2.5e-5  # of arithmetic in a step, from which a thread for each stack pays
_TORCH_THREAD_SECONDS = 2e-4  # and from which torch's own threads pay for a lone stack
_SLICE_SECONDS = 0.25


@dataclass(frozen=True)
class Work:
    recipe: Recipe
    state: State
    unchosen: dict[int, Bound]  # the runs whose rate is still to be chosen
    alone: bool  # whether this is the only stack

    def train(self, problem: Problem, seconds: float, threads: int) -> Slice:
        torch.set_num_threads(threads)
        state = copy(self.state)
        if self.unchosen:
            state.lr, runs = state.lr.clone(), state.split()
            for k, bound in self.unchosen.items():
                state.lr[k] = choose_rate(problem, self.recipe, State.join([runs[k]]), bound)
        return advance(problem, self.recipe, state, seconds)


class Workers(Protocol):
    @property
    def capacity(self) -> int:
        """How many stacks to keep in training."""

    def submit(self, problem: Problem, work: Work) -> Future[Slice]: ...


@dataclass
class InProcess:
    pool: ThreadPoolExecutor
    cores: int
    capacity = THREADS

    def submit(self, problem: Problem, work: Work) -> Future[Slice]:
        load = cost.arithmetic_seconds(problem, work.recipe.train, len(work.state))
        shares = not (work.alone or problem.users_code or work.recipe.method.torch_class)
        if shares and load >= THREAD_SECONDS and not work.unchosen:  # a search outlasts a Ctrl-C
            return self.pool.submit(work.train, problem, _SLICE_SECONDS, 1)
        threads = self.cores if not shares and load >= _TORCH_THREAD_SECONDS else 1
        future: Future[Slice] = Future()
        try:
            future.set_result(work.train(problem, _SLICE_SECONDS, threads))
        except Exception as error:
            future.set_exception(error)
        return future


@contextmanager
def in_process() -> Iterator[Workers]:
    cores = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            yield InProcess(pool, cores)
    finally:
        torch.set_num_threads(cores)
