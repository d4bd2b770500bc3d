"""Sorts runs into stacks."""

import math
from collections.abc import Sequence
from dataclasses import replace

from runner.analysis.values import grouped
from runner.config.schema import Config
from runner.errors import UserError
from runner.parallel.sharing import PlannedStack, Price, divided
from runner.runs import hydra_job
from runner.runs.setup import Setup, Setups, setup_key
from runner.store.plan import PlannedRun
from runner.training import cost
from runner.training.recipe import Recipe
from runner.training.steps import check_recipe


def partition(runs: Sequence[PlannedRun], setups: Setups) -> list[PlannedStack]:
    """The stacks, with those that share a setup side by side.

    This builds every setup once, so a mistake in any run is raised before training starts.
    """
    configs = {run.name: run.config for run in runs}
    groups = []
    for sharing in grouped(runs, lambda run: setup_key(configs[run.name])):
        try:
            with hydra_job.as_job(sharing[0]):
                groups += _of_one_setup(sharing, setups.for_runs(sharing), configs)
        except UserError:
            raise
        except Exception:  # the user's code raised; each run will fail and keep the error
            groups.append((PlannedStack(sharing), len(sharing)))
    return divided(groups)


def _of_one_setup(
    runs: list[PlannedRun], setup: Setup, configs: dict[str, Config]
) -> list[tuple[PlannedStack, int]]:
    """Each group of runs that could share a stack, and the fewest stacks that hold it."""
    recipes = {run.name: setup.recipe(configs[run.name]) for run in runs}
    problem, key, groups = setup.problem, setup_key(configs[runs[0].name]), []
    for alike in grouped(runs, lambda r: _stack_key(setup, recipes[r.name], configs[r.name].seed)):
        recipe = recipes[alike[0].name]
        check_recipe(problem, recipe)
        size = min(len(alike), cost.stack_size(problem, recipe))
        price = Price.of(problem, recipe, size)
        group = PlannedStack(alike, price, key, recipe.rise_epochs(problem))
        groups.append((group, math.ceil(len(alike) / size)))
    return groups


def _stack_key(setup: Setup, recipe: Recipe, seed: int) -> str:
    """Equal for runs of one setup that differ only in what may differ within a stack."""
    optimizer = recipe.optimizer
    shared = replace(optimizer, **dict.fromkeys(optimizer.per_run))  # type: ignore[arg-type]
    return repr((replace(recipe, optimizer=shared), setup.problem.habits.one_seed and seed))
