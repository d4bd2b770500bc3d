"""Starts a run or sweep. Its config is checked before torch is imported or a file is written."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from runner import usercode
from runner.commands import given_data
from runner.config.schema import Config
from runner.data.load import Loader
from runner.execution.request import Request
from runner.store.plan import Plan

if TYPE_CHECKING:
    from runner.commands.finish import Finished


def launch(request: Request, flags: Sequence[str] = (), given: Path | None = None) -> "Finished":
    """`given` is a folder that holds `GIVEN_DATA`, for data that came from Python."""
    origin = Path.cwd()
    usercode.search_in(origin)
    loader = Loader(origin, given)
    arguments = [axis.text for axis in request.axes]
    plan = Plan(str(origin), request.sweep, arguments, list(flags))
    plan.runs = request.grid() if request.is_grid else []
    first = plan.runs[0] if plan.runs else request.example()
    if not first.config.dataset.target:
        _load_early(loader, first.config)

    from runner.commands import finish
    from runner.execution import grouping, phases, plugins
    from runner.execution.setup import Setups
    from runner.store import folders

    setups = Setups(loader)
    stacks = grouping.partition(plan.runs or [first], setups)
    with (
        phases.workers_at(first.config.cluster.address, plan.origin) as workers,
        folders.claim(*request.folder()) as claimed,
        phases.resumable(folder := claimed.absolute()),
    ):
        if given:
            given_data.keep(given, folder, plan)
        if plan.runs:
            plan.write(folder)
        if request.is_grid and not plugins.needs_hydra(request):
            phases.train(folder, plan, stacks, {run.name for run in plan.runs}, setups, workers)
        else:
            plugins.Bridge(request, folder, plan, setups, workers).run()
        return finish.finish(folder, plan)


def _load_early(loader: Loader, config: Config) -> None:
    """Small data shows its mistakes at once. While a large file is read, torch is imported."""
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(loader.load, config)
        if not wait([loading], timeout=0.25).done:
            import_module("runner.execution.phases")
        loading.result()
