"""Sorts runs into stacks."""

import math
from collections.abc import Sequence
from dataclasses import replace

from runner.analysis.verdict import grouped
from runner.config.schema import Config
from runner.errors import UserError
from runner.execution import hydra_job
from runner.execution.setup import Setup, Setups, setup_key
from runner.store.plan import PlannedRun
from runner.training import cost
from runner.training.recipe import Recipe
from runner.training.steps import check_recipe


def partition(runs: Sequence[PlannedRun], setups: Setups) -> list[list[PlannedRun]]:
    """The stacks, with those that share a setup side by side.

    This builds every setup once, so a mistake in any run is raised before training starts.
    """
    configs = {run.name: run.config for run in runs}
    stacks = []
    for sharing in grouped(runs, lambda run: setup_key(configs[run.name])):
        try:
            with hydra_job.as_job(sharing[0]):
                stacks += _of_one_setup(sharing, setups.for_runs(sharing), configs)
        except UserError:
            raise
        except Exception:  # the user's code raised; each run will fail and keep the error
            stacks += [[run] for run in sharing]
    return stacks


def _of_one_setup(
    runs: list[PlannedRun], setup: Setup, configs: dict[str, Config]
) -> list[list[PlannedRun]]:
    recipes = {run.name: setup.recipe(configs[run.name]) for run in runs}
    stacks = []
    for alike in grouped(runs, lambda r: _stack_key(setup, recipes[r.name], configs[r.name].seed)):
        stacks += _stacks(alike, setup, recipes[alike[0].name])
    return stacks


def _stack_key(setup: Setup, recipe: Recipe, seed: int) -> str:
    """Equal for runs of one setup that differ only in what may differ within a stack."""
    optimizer = recipe.optimizer
    shared = replace(optimizer, **dict.fromkeys(optimizer.per_run))  # type: ignore[arg-type]
    return repr((replace(recipe, optimizer=shared), setup.problem.habits.one_seed and seed))


def _stacks(alike: list[PlannedRun], setup: Setup, recipe: Recipe) -> list[list[PlannedRun]]:
    """As few as will do, and of even sizes."""
    check_recipe(setup.problem, recipe)
    count = math.ceil(len(alike) / cost.stack_size(setup.problem, recipe))
    ends = [len(alike) * i // count for i in range(count + 1)]
    return [alike[ends[i] : ends[i + 1]] for i in range(count)]
