"""Decides how to share a sweep among the cores. It goes by prices, so launches decide alike."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from runner.limits import cores
from runner.parallel import forking
from runner.store.plan import PlannedRun
from runner.training import cost
from runner.training.problem import Problem
from runner.training.recipe import Recipe

# Seconds that processes must save to be worth starting. A new interpreter imports torch again.
_FORK_SECONDS, _SPAWN_SECONDS = 0.1, 4.0
_STACK_SECONDS = 0.005  # to start a stack
_RUN_SECONDS, _ROW_SECONDS = 2e-3, 1.5e-6  # to write a run's files, and each row of its history
_SEARCH_SECONDS = 0.5  # for `lr=auto`
_STACKS_PER_CORE = (1, 2, 4, 8, 16)  # that are tried; more even out the load, but each step costs
_THREAD_EFFICIENCY = 0.5  # the most that further threads add to one large step
_COPIES_BYTES = 2**30  # of the rows that processes hold, where they cannot all share the parent's


@dataclass(frozen=True)
class Price:
    """What the runs of one stack cost, and what they ask of a process."""

    shared: float = 0.0  # seconds for the stack
    each: float = 0.0  # seconds for each of its runs
    threads: float = 0.0  # that each of its runs could keep busy
    rows_bytes: int = 0
    on_cpu: bool = True
    needs_autograd: bool = True

    @classmethod
    def of(cls, problem: Problem, recipe: Recipe, runs: int) -> "Price":
        train = recipe.train
        shared, each = cost.training_seconds(problem, recipe, runs)
        each += _RUN_SECONDS + _ROW_SECONDS * cost.expected_epochs(train) / train.interval
        each += _SEARCH_SECONDS if recipe.optimizer.lr == "auto" else 0
        return cls(
            shared + _STACK_SECONDS,
            each,
            cost.busy_threads(problem, recipe, 1),
            sum(split.x.nbytes for split in problem.splits.values()),
            problem.on_cpu,
            bool(problem.runs_code or recipe.optimizer.code or problem.loss.needs_autograd),
        )


@dataclass(frozen=True)
class PlannedStack:
    runs: list[PlannedRun]
    price: Price = Price()
    setup: str = ""  # equal for stacks that share their rows
    rise_epochs: int = 0  # until its rate has stopped rising

    def __len__(self) -> int:
        return len(self.runs)

    @property
    def seconds(self) -> float:
        return self.price.shared + len(self) * self.price.each

    def split(self, count: int) -> list["PlannedStack"]:
        """Dealt out like cards, so that the rates that diverge do not all leave the same stack."""
        count = min(count, len(self))
        return [replace(self, runs=self.runs[i::count]) for i in range(count)]


def divided(groups: Sequence[tuple[PlannedStack, int]]) -> list[PlannedStack]:
    """Each group of alike runs, in at least so many stacks, and in more if that ends sooner."""

    def with_longest(seconds: float) -> list[PlannedStack]:
        counts = (max(least, math.ceil(group.seconds / seconds - 0.01)) for group, least in groups)
        return [s for (group, _), n in zip(groups, counts, strict=True) for s in group.split(n)]

    fewest = with_longest(math.inf)
    total = sum(group.seconds for group, _ in groups)
    if not total:
        return fewest
    finer = [with_longest(total / (cores() * each)) for each in _STACKS_PER_CORE]
    return min([fewest, *finer], key=lambda stacks: _seconds(stacks, processes_for(stacks)))


def processes_for(stacks: Sequence[PlannedStack]) -> int:
    """1 means that the stacks train in this process."""
    count = min(cores(), len(stacks))
    if not all(stack.price.on_cpu for stack in stacks):
        return 1
    forks = can_fork(stacks)
    if not forks and any("__main__." in str(stack.runs[0].tree) for stack in stacks):
        return 1  # a new interpreter would not have the user's classes
    if not forks or len({stack.setup for stack in stacks}) > 1:
        largest = max(1, *(stack.price.rows_bytes for stack in stacks))
        count = min(count, max(1, _COPIES_BYTES // largest))
    return count if _seconds(stacks, count) < _seconds(stacks, 1) else 1


def can_fork(stacks: Sequence[PlannedStack]) -> bool:
    datasets = [stack.runs[0].config.dataset for stack in {s.setup: s for s in stacks}.values()]
    return forking.can_fork(datasets, any(stack.price.needs_autograd for stack in stacks))


def _seconds(stacks: Sequence[PlannedStack], processes: int) -> float:
    """Until the last stack ends, where each goes to the process that is free first."""
    if processes == 1:
        return sum(stack.seconds / _gain_from_threads(stack) for stack in stacks)
    free_at = [_FORK_SECONDS if can_fork(stacks) else _SPAWN_SECONDS] * processes
    for stack in stacks:
        heapq.heapreplace(free_at, free_at[0] + stack.seconds)
    return max(free_at)


def _gain_from_threads(stack: PlannedStack) -> float:
    threads = min(cores(), len(stack) * stack.price.threads)
    return 1 + _THREAD_EFFICIENCY * max(0, threads - 1)
