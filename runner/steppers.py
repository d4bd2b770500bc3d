"""Chooses who takes a stack's steps: the plain loop, or a quicker way to the same numbers."""

import ctypes
import platform
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from runner.linear import kernel
from runner.linear.problem import LinearProblem
from runner.parts.optimizers import FUSED_PARAMETERS
from runner.stacking.problem import StackedProblem
from runner.stacking.stepper import SNAPSHOT_VALUES, StackedStepper
from runner.training.loop import Loop
from runner.training.plain import PlainStepper
from runner.training.problem import Problem
from runner.training.recipe import Recipe
from runner.training.state import State
from runner.training.stepper import Stepper

_MOST_RUNS = 256  # in a stack on the CPU; past this a step's fixed cost no longer matters
_PLAIN_VALUES = 2**23  # of the trained parameters of modules that step side by side
_FEWEST_RUNS = 4  # that must fit a block, for one call to beat a call for each
_HISTORY_COLUMNS = 8  # roughly
_THREAD_SECONDS = 1e-4  # of a step's arithmetic, for which it pays to wake a thread


def why_plain(problem: Problem, recipe: Recipe) -> str | None:
    """What in the recipe only the plain loop can do."""
    reasons = {
        f"{recipe.optimizer.code} steps one model at a time": recipe.optimizer.code,
        f"{recipe.schedule.code} drives one optimizer at a time": recipe.schedule.takes_optimizer,
        "callbacks need a real module for each run": problem.callbacks,
        "train.accumulate needs real modules": recipe.accumulate > 1,
        "train.precision needs real modules": recipe.precision,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def stacking_pays(problem: Problem, recipe: Recipe) -> bool:
    """For a user's module. It saves calls and some values, but updates parameters more slowly."""
    size, rows = problem.size, recipe.batching.size
    few_parameters = size.parameters < FUSED_PARAMETERS or not problem.on_cpu
    if few_parameters and size.runs_per_block(rows, problem.block_values) >= _FEWEST_RUNS:
        return True
    return size.parameters < min(rows * (size.quickened + size.shared_width), _PLAIN_VALUES // 2)


def stacks(problem: Problem, recipe: Recipe, states: Sequence[State] | None = None) -> bool:
    """Whether each step is one call for all the runs. A run that has left a stack stays out."""
    if not isinstance(problem, StackedProblem) or why_plain(problem, recipe):
        return False
    return states is None or (
        len(states) >= problem.fewest_runs and not any(s.plain or s.plain_because for s in states)
    )


def shares_work(problem: Problem, recipe: Recipe, states: Sequence[State]) -> bool:
    """Whether there is a plainer way to fall back on."""
    return stacks(problem, recipe, states) or bool(for_plain_loop(problem, states).objective.front)


def for_plain_loop(problem: Problem, states: Sequence[State]) -> Problem:
    """After a failure, it does not even remember features."""
    if problem.objective.front and any(state.plain_because for state in states):
        return replace(problem, objective=replace(problem.objective, front=None))
    return problem


def busy_threads(problem: Problem, recipe: Recipe, runs: int) -> float:
    together = runs if stacks(problem, recipe) else 1
    return together * problem.size.seconds(problem.rows_per_step(recipe)) / _THREAD_SECONDS


def most_runs(problem: Problem, recipe: Recipe) -> int:
    """That train well together."""
    history = _HISTORY_COLUMNS * (recipe.steps // recipe.per_row + 1)
    most = [SNAPSHOT_VALUES // history, *([_MOST_RUNS] if problem.on_cpu else [])]
    if isinstance(problem, StackedProblem) and stacks(problem, recipe):
        orders = 1 if recipe.full_batch else (problem.train.rows or 0) // 4
        most += [
            problem.runs_per_stack(recipe),
            2 * problem.block_values // max(problem.row_size, orders),
        ]
    else:
        most.append(_PLAIN_VALUES // problem.size.parameters)
    return max(1, min(most))


def new_loop(problem: Problem, recipe: Recipe, states: list[State]) -> Loop:
    """It changes `states`, of which some have not stopped."""
    _keep_freed_memory()
    return Loop(_stepper(problem, recipe, states), states)


def _stepper(problem: Problem, recipe: Recipe, states: list[State]) -> Stepper:
    running = [state for state in states if not state.stop]
    if not (isinstance(problem, StackedProblem) and stacks(problem, recipe, states)):
        return PlainStepper(for_plain_loop(problem, states), recipe, running)
    if (
        isinstance(problem, LinearProblem)
        and problem.compiling_pays(recipe, len(states))
        and kernel.available()
    ):
        from runner.linear.kernel.stepper import CompiledStepper  # loads LLVM

        return CompiledStepper(problem, recipe, running)
    return StackedStepper(problem, recipe, running)


@cache
def _keep_freed_memory() -> None:
    """Or glibc hands a step's memory back to the system, and the next step has to fault it in.

    These are the highest thresholds that glibc reaches by itself. Dask's nanny sets far lower ones.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 64 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
