"""Starts a run or sweep. Its config is checked before torch is imported or a file is written."""

import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from runner import usercode
from runner.config.overrides import quoted
from runner.config.schema import Config
from runner.data.load import GIVEN_DATA, Loader
from runner.display.text import amended
from runner.launch.request import Request
from runner.store.plan import Plan

if TYPE_CHECKING:
    from runner.launch.phases import Finished


def launch(request: Request, flags: Sequence[str] = (), given: Path | None = None) -> "Finished":
    """`given` is a folder that holds `GIVEN_DATA`, for data that came from Python."""
    origin = Path.cwd()
    usercode.search_in(origin)
    loader = Loader(origin, given)
    arguments = [axis.text for axis in request.axes]
    plan = Plan(str(origin), request.sweep, arguments, list(flags))
    plan.jobs = request.grid() if request.is_grid else []
    first = plan.jobs[0] if plan.jobs else request.example()
    if not first.config.dataset.target:
        _load_early(loader, first.config)

    from runner.launch import grouping, phases, plugins
    from runner.launch.setup import Setups
    from runner.store import folders

    setups = Setups(loader)
    stacks = grouping.partition(plan.jobs or [first], setups)
    with (
        phases.workers_at(first.config.cluster.address, plan.origin) as workers,
        folders.claim(*request.folder()) as claimed,
        phases.resumable(folder := claimed.absolute()),
    ):
        if given:
            _keep_given_data(given, folder, plan)
        if plan.jobs:
            plan.write(folder)
        if request.is_grid and not plugins.needs_hydra(request):
            phases.train(folder, plan, stacks, {job.name for job in plan.jobs}, setups, workers)
        else:
            plugins.Bridge(request, folder, plan, setups, workers).run()
        return phases.finish(folder, plan)


def _keep_given_data(given: Path, folder: Path, plan: Plan) -> None:
    """Printed commands then name the copy, so that they work from the shell."""
    path = [f"dataset.path={quoted(str(shutil.copy(given / GIVEN_DATA, folder)))}"]
    plan.arguments = amended(plan.arguments, path)
    for job in plan.jobs:
        job.overrides = amended(job.overrides, path)


def _load_early(loader: Loader, config: Config) -> None:
    """Small data shows its mistakes at once. While a large file is read, torch is imported."""
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(loader.load, config)
        if not wait([loading], timeout=0.25).done:
            import_module("runner.launch.phases")
        loading.result()
