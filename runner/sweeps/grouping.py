"""Sorts runs into stacks."""

from collections.abc import Sequence
from dataclasses import replace

from runner import steppers
from runner.analysis.values import grouped
from runner.errors import UserError
from runner.parallel.sharing import PlannedStack, divided
from runner.runs import hydra_job
from runner.setup import same_code
from runner.setup.cache import Setups, setup_key
from runner.setup.setup import Setup
from runner.store.plan import PlannedRun


def partition(runs: Sequence[PlannedRun], setups: Setups) -> list[PlannedStack]:
    """The stacks, with those that share a setup side by side.

    This builds every setup once, so a mistake in any run is raised before training starts.
    """
    groups = []
    for sharing in grouped(runs, lambda run: setup_key(run.config)):
        try:
            with hydra_job.as_job(sharing[0]):
                groups += _of_one_setup(sharing, setups.for_runs(sharing))
        except UserError:
            raise
        except Exception:  # the user's code raised; each run will fail and keep the error
            groups.append(PlannedStack(sharing))
    return divided(groups)


def _of_one_setup(runs: list[PlannedRun], setup: Setup) -> list[PlannedStack]:
    """Each group of runs that differ only in what may differ within a stack."""
    configs = {run.name: run.config for run in runs}
    recipes = {name: setup.recipe(config) for name, config in configs.items()}
    key, groups = setup_key(configs[runs[0].name]), []

    def shared_recipe(run: PlannedRun) -> str:
        recipe = recipes[run.name]
        return repr(replace(recipe, optimizer=recipe.optimizer.without_settings()))

    size = setup.problem.train.own_batch_size
    if size and any(run.values.get("train.batch_size", size) != size for run in runs):
        raise UserError(
            f"The loader of {runs[0].config.dataset.source} keeps its own batch size, {size}. "
            "To sweep it, make it an argument of that function, as in +dataset.batch_size=8,16."
        )

    for alike in grouped(runs, shared_recipe):
        recipe = recipes[alike[0].name]
        signature = same_code.signature(setup, recipe)
        for run in alike:
            run.signature = run.signature or signature
        problem = setup.stackable(recipe, alone=len(alike) == 1)[0]
        mixes_seeds = steppers.stacks(problem, recipe) and not getattr(problem, "one_seed", True)
        for together in grouped(alike, lambda run: mixes_seeds or configs[run.name].seed):  # noqa: B023
            groups.append(PlannedStack.of(together, key, problem, recipe))
    return groups
