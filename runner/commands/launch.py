"""Starts a run or sweep. Its config is checked before torch is imported or a file is written."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from runner import usercode
from runner.commands import given_data
from runner.config.schema import Config, code_in
from runner.data.load import Loader
from runner.errors import UserError, resumable
from runner.runs import hydra_job
from runner.store import plan as plans
from runner.store import provenance
from runner.store.plan import Plan
from runner.sweeps.request import Request

if TYPE_CHECKING:
    from runner.commands.finish import Finished

_QUICK_LOAD_SECONDS = 0.25  # data that takes longer is read while torch is imported


def launch(request: Request, flags: Sequence[str] = (), given: Path | None = None) -> "Finished":
    """`given` is a folder that holds data that came from Python."""
    origin = Path.cwd()
    usercode.search_in(origin)
    loader = Loader(origin, given)
    plan = Plan(str(origin), request.sweep, [axis.text for axis in request.axes], list(flags))
    if request.is_grid:
        plan.runs = request.grid()
    else:
        request.check_search()
    example = request.example()
    if not example.config.dataset.part.runs_code:
        _load_early(loader, example.config)

    from runner.commands import finish
    from runner.setup.cache import Setups
    from runner.sweeps import grouping, plugins
    from runner.sweeps.training import Sweep

    is_handed_over = plugins.needs_launcher(request) or not request.is_grid
    if plan.sweep and example.config.sweep.prune and is_handed_over:
        raise UserError(
            "sweep.prune needs all of a sweep's runs at once, which Hydra's plugins and callbacks "
            "hand over a few at a time. Remove those, and search with sweep.samples."
        )
    setups = Setups(loader)
    with _claimed(request) as folder, resumable(folder), hydra_job.launched(folder, plan):
        if folder != request.folder.absolute():  # the name was taken
            request = replace(request, folder=folder)
            if plan.runs and request.depends_on_job:
                plan.runs = request.grid()
        runs = plan.runs or [example]
        plan.words_read = request.words_read()
        if any(code_in(run.tree) for run in runs):
            session = request.composer.session
            plan.job_settings = hydra_job.settings_to_keep(session, request.master)
        with _checking(folder, plan), hydra_job.as_job(runs[0]):
            stacks = grouping.partition(runs, setups)
        plan.code = provenance.of_code((run.tree for run in runs), origin)

        with Sweep(folder, plan, setups).using(example.config.cluster.address) as sweep:
            if given:
                varies = any(axis.swept and axis.key.startswith("dataset") for axis in request.axes)
                given_data.keep(given, folder, plan, None if varies else example)
            if plan.runs:
                plan.write(folder)
            if request.is_grid and not plugins.needs_launcher(request):
                with hydra_job.as_job(runs[0]):
                    sweep.train(stacks, {run.name for run in runs})
            else:
                plugins.PluginLaunch(request, sweep).run()
        return finish.finish(folder, plan)


def _load_early(loader: Loader, config: Config) -> None:
    """Small data shows its mistakes at once. While a large file is read, torch is imported."""
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(loader.load, config)
        if not wait([loading], timeout=_QUICK_LOAD_SECONDS).done:
            import_module("runner.sweeps.training")
        loading.result()


@contextmanager
def _claimed(request: Request) -> Iterator[Path]:
    """The launch's folder. If the launch ends without a plan, it leaves no trace there."""
    from runner.store import folders

    new_parents = [path for path in request.folder.absolute().parents if not path.exists()]
    was_there = request.folder_is_named and request.folder.exists()
    folder = None
    try:
        with folders.claim(request.folder, request.folder_is_named) as claimed:
            folder = claimed.absolute()
            yield folder
    except BaseException as error:
        if folder and not (folder / plans.NAME).exists():
            if isinstance(error, KeyboardInterrupt):
                error.args = ()  # there is nothing to resume
            with suppress(OSError):  # a folder in which the user's code has written stays
                (folder / ".lock").unlink(missing_ok=True)
                for empty in [] if was_there else [folder, *new_parents]:
                    empty.rmdir()
        raise


@contextmanager
def _checking(folder: Path, plan: Plan) -> Iterator[None]:
    """While it is checked, the user's code may write in its run's folder, which a plan must own."""
    if plan.runs and plan.job_settings:
        plan.write(folder)
    try:
        yield
    except (UserError, KeyboardInterrupt):
        (folder / plans.NAME).unlink(missing_ok=True)
        raise
