"""Where a stack's next slice of training happens: in this process, or on a Dask cluster."""

import ctypes
import platform
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Protocol

import torch

from runner.training import cost
from runner.training.loop import Loop
from runner.training.problem import Problem
from runner.training.recipe import Recipe
from runner.training.records import Records
from runner.training.state import State
from runner.training.tuning import Bound, choose_rate

_SLICE_SECONDS = 0.25  # at most this much is lost to Ctrl-C
_GPU_SLICE_SECONDS = 2.0  # each slice ends with a copy of the state, which is large there


class Slice(NamedTuple):
    state: State
    records: list[Records]


@dataclass
class Work:
    """A stack's training, which goes on from `state` up to step `until`."""

    recipe: Recipe
    state: State
    until: int
    unchosen: dict[int, tuple[Recipe, Bound]]  # the runs whose rate is still to be chosen
    loop: Loop | None = None  # stays alive between slices, unless they are sent elsewhere

    def train(self, problem: Problem, seconds: float, sent: bool = False) -> Slice:
        _keep_freed_memory()
        if self.loop is None:
            problem, state = problem.for_seed(int(self.state.seed[0])), self.state.to("cpu")
            for k in state.settings["lr"].isnan().nonzero().flatten().tolist():
                recipe, bound = self.unchosen[k]
                state.settings["lr"][k] = choose_rate(problem, recipe, state.select([k]), bound)
            self.loop = Loop(problem, self.recipe, state)
        records = self.loop.advance(seconds, self.until)
        if sent and not self.loop.state.restorable:  # the next slice would have to start again
            records += self.loop.advance(until=self.until)
        return Slice(self.loop.state.to("cpu"), records)


@cache
def _keep_freed_memory() -> None:
    """Or glibc hands a step's memory back to the system, and the next step has to fault it in.

    These are the highest thresholds that glibc reaches by itself. Dask's nanny sets far lower ones.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 64 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


class Workers(Protocol):
    @property
    def capacity(self) -> int:
        """How many stacks to keep in training."""

    def submit(self, problem: Problem, work: Work) -> Future[Slice]: ...


@dataclass
class InProcess:
    threads: int
    capacity = 1

    def submit(self, problem: Problem, work: Work) -> Future[Slice]:
        busy = int(cost.busy_threads(problem, work.recipe, len(work.state)))
        torch.set_num_threads(max(1, min(self.threads, busy)))
        seconds = _SLICE_SECONDS if problem.on_cpu else _GPU_SLICE_SECONDS
        future: Future[Slice] = Future()
        try:
            future.set_result(work.train(problem, seconds))
        except Exception as error:
            future.set_exception(error)
        return future


@contextmanager
def in_process(one_thread: bool = False) -> Iterator[Workers]:
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1 if one_thread else threads)
        yield InProcess(torch.get_num_threads())
    finally:
        torch.set_num_threads(threads)
