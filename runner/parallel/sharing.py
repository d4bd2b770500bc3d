"""Decides how to share a sweep among the cores. It goes by sizes, so launches decide alike."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from runner import steppers
from runner.limits import cores
from runner.parallel import forking
from runner.sources.nested import tensors_in
from runner.store.plan import PlannedRun
from runner.training.problem import Problem
from runner.training.recipe import Recipe

# Seconds of work from which processes repay their start. A new interpreter imports torch again.
_FORK_SECONDS, _SPAWN_SECONDS = 0.2, 8.0
_RUN_SECONDS = 0.004  # to write a run's files
_SEARCH_SECONDS = 0.5  # for `lr=auto`
_STACKS_PER_PROCESS = 1, 3  # more end closer together, but each has its fixed cost
_THREAD_EFFICIENCY = 0.5  # the most that a further thread adds to one large step
_COPIES_BYTES = 2**30  # of the rows that processes hold, where they cannot all share the parent's


@dataclass(frozen=True)
class PlannedStack:
    """Runs that can train together, and what they ask of a process."""

    runs: list[PlannedRun]
    setup: str = ""  # equal for stacks that share their rows
    most_runs: int = 1  # that train well together
    fixed_seconds: float = 0.0  # for the stack
    run_seconds: float = 0.0  # for each of its runs
    threads: float = 0.0  # that one step could keep busy
    rise: int = 0  # the epochs or steps until its rate has stopped rising
    rows_bytes: int = 0
    on_cpu: bool = True
    needs_autograd: bool = True
    reads_datasets: bool = False
    stays_whole: bool = False  # as its runs share most of their work, which each part would repeat

    @classmethod
    def of(
        cls, runs: list[PlannedRun], setup: str, problem: Problem, recipe: Recipe
    ) -> "PlannedStack":
        fixed, with_one = (recipe.expected_steps * problem.step_seconds(recipe, n) for n in (0, 1))
        stacks, most = steppers.stacks(problem, recipe), steppers.most_runs(problem, recipe)
        search = _SEARCH_SECONDS if recipe.optimizer.lr == "auto" else 0
        held = (getattr(source, "tensors", ()) for source in problem.sources.values())
        return cls(
            runs,
            setup,
            most,
            fixed if stacks else 0,
            with_one - (fixed if stacks else 0) + search + _RUN_SECONDS,
            steppers.busy_threads(problem, recipe, min(len(runs), most)),
            math.ceil(recipe.rise / recipe.per_unit),
            sum(tensor.nbytes for tensor in tensors_in(list(held))),
            problem.on_cpu,
            problem.needs_autograd or not stacks,
            not problem.train.in_memory,
            stacks and _shares_most(problem, min(len(runs), most)),
        )

    def __len__(self) -> int:
        return len(self.runs)

    @property
    def seconds(self) -> float:
        return self.fixed_seconds + len(self) * self.run_seconds

    def split(self, count: int) -> list["PlannedStack"]:
        """Dealt out like cards, so that the rates that diverge do not all leave the same stack."""
        count = min(count, len(self))
        return [replace(self, runs=self.runs[i::count]) for i in range(count)]


def _shares_most(problem: Problem, runs: int) -> bool:
    size = problem.size
    return size.shared_products > runs * size.trained_part().products


def divided(groups: Sequence[PlannedStack]) -> list[PlannedStack]:
    """Each group in stacks that are small enough, and that keep all the processes busy."""
    processes, total = processes_for(groups), sum(group.seconds for group in groups)

    def in_pieces(pieces: int) -> list[PlannedStack]:
        stacks = []
        for group in groups:
            may_split = total and not group.stays_whole
            share = max(1, round(pieces * group.seconds / total)) if may_split else 1
            stacks += group.split(share * math.ceil(len(group) / group.most_runs / share))
        return stacks

    choices = (in_pieces(processes * each) for each in _STACKS_PER_PROCESS)
    return min(choices, key=lambda stacks: _seconds(stacks, processes))


def _seconds(stacks: Sequence[PlannedStack], processes: int) -> float:
    """Until the last stack ends, where each goes to the process that is free first."""
    free_at = [0.0] * processes
    for stack in stacks:
        heapq.heapreplace(free_at, free_at[0] + stack.seconds)
    return round(max(free_at), 6)  # so that fewer stacks win a tie


def processes_for(stacks: Sequence[PlannedStack]) -> int:
    """1 means that the stacks train in this process."""
    count = min(cores(), sum(1 if stack.stays_whole else len(stack) for stack in stacks))
    if count < 2 or not all(stack.on_cpu for stack in stacks):
        return 1
    forks = can_fork(stacks)
    if not forks and any("__main__." in str(stack.runs[0].tree) for stack in stacks):
        return 1  # a new interpreter would not have the user's classes
    setups = {stack.setup for stack in stacks}
    if not forks or len(setups) > 1:
        count = min(count, _COPIES_BYTES // max(1, *(stack.rows_bytes for stack in stacks)))
    work = sum(len(stack) * stack.run_seconds for stack in stacks)
    work += sum({stack.setup: stack.fixed_seconds for stack in stacks}.values()) * (len(setups) > 1)
    threads = min(cores(), min(stack.threads for stack in stacks))
    beats_threads = count > 1 + _THREAD_EFFICIENCY * max(0, threads - 1)
    return count if beats_threads and work > (_FORK_SECONDS if forks else _SPAWN_SECONDS) else 1


def can_fork(stacks: Sequence[PlannedStack]) -> bool:
    datasets = [stack.runs[0].config.dataset for stack in {s.setup: s for s in stacks}.values()]
    if any(stack.reads_datasets for stack in stacks) and forking.has_files_open():
        return False
    return forking.can_fork(datasets, any(stack.needs_autograd for stack in stacks))
