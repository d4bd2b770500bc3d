"""Works with Hydra's other sweepers and launchers, and with its callbacks."""

import copy
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus, run_job
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict

from runner import usercode
from runner.config import overrides
from runner.config.compose import resolving
from runner.data.load import Loader
from runner.execution import grouping, phases
from runner.execution.request import Request
from runner.execution.scheduling import Execution
from runner.execution.setup import Setups
from runner.execution.workers import Workers, in_process
from runner.store import run_files
from runner.store.plan import ITSELF, Plan, PlannedRun

_LAUNCHER = "hydra_plugins.sgd_runner.launcher.BatchLauncher"


def needs_hydra(request: Request) -> bool:
    """Whether each run must go through a launcher of Hydra's, alone, instead of into a stack."""
    hydra = request.master.hydra
    other = request.sweep and not str(hydra.launcher._target_).endswith(".BasicLauncher")
    return bool(other or hydra.callbacks or hydra.job.chdir or hydra.job.env_set)


def task_function(
    folder: Path, origin: str, runs: dict[str, PlannedRun], config: DictConfig
) -> float:
    """Train one run, as planned at launch, and return its ranking loss."""
    run = runs.get(ITSELF) or runs[str(HydraConfig.get().sweep.subdir)]
    usercode.search_in(Path(origin))
    with in_process() as workers:
        setups = Setups(Loader(Path(origin), folder))
        Execution(folder, origin, setups, workers, lambda runs: None).run([[run]], {run.name})
    return _ranking_loss(folder / run.name)


@dataclass
class Bridge:
    request: Request
    folder: Path
    plan: Plan
    setups: Setups
    workers: Workers

    def __post_init__(self) -> None:
        self.config = copy.deepcopy(self.request.master)
        self.config.hydra.run.dir = self.config.hydra.sweep.dir = str(self.folder)
        self.callbacks = Callbacks(self.config)
        self.context = HydraContext(self.request.composer.loader, self.callbacks)

    def run(self) -> None:
        config, name = self.config, self.request.composer.name
        with resolving(config), _logging_restored():
            if not self.request.sweep:
                self.callbacks.on_run_start(config=config, config_name=name)
                task = partial(
                    task_function, self.folder, self.plan.origin, {ITSELF: self.plan.runs[0]}
                )
                returned = run_job(task, config, "hydra.run.dir", None, self.context)
                self.callbacks.on_run_end(config=config, config_name=name, job_return=returned)
                return
            self.callbacks.on_multirun_start(config=config, config_name=name)
            if self.request.is_grid:
                self._through_launcher(self.plan.runs, 0)
            else:
                self._through_sweeper()
            self.callbacks.on_multirun_end(config=config, config_name=name)

    def _through_sweeper(self) -> None:
        config = copy.deepcopy(self.config)
        with open_dict(config):
            config.hydra.launcher = {"_target_": _LAUNCHER}
            config.hydra.sweeper.params = None  # they are among the request's axes
        sweeper = Plugins.instance().instantiate_sweeper(
            hydra_context=self.context, task_function=self._batch, config=config
        )
        sweeper.sweep([axis.for_hydra for axis in self.request.axes if axis.swept])

    def _batch(self, proposals: Sequence[Sequence[str]]) -> list[JobReturn]:
        """Add a sweeper's proposals to the plan, and train them together."""
        request, first = self.request, len(self.plan.runs)
        runs = []
        for number, proposal in enumerate(proposals, first):
            proposed = {
                a.key: a.choices[0] for a in overrides.parse(proposal, request.composer.loader)
            }
            chosen = [proposed.pop(axis.key, axis.choices[0]) for axis in request.axes]
            runs.append(request.run([*chosen, *proposed.values()], number, 1000))
        stacks = grouping.partition(runs, self.setups)
        self.plan.runs += runs
        self.plan.write(self.folder)
        if needs_hydra(request):
            self._through_launcher(runs, first)
        else:
            phases.train(
                self.folder,
                self.plan,
                stacks,
                {run.name for run in runs},
                self.setups,
                self.workers,
            )
        return [
            JobReturn(
                run.overrides,
                status=JobStatus.COMPLETED,
                _return_value=_ranking_loss(self.folder / run.name),
            )
            for run in runs
        ]

    def _through_launcher(self, runs: list[PlannedRun], first: int) -> None:
        task = partial(
            task_function, self.folder, self.plan.origin, {run.name: run for run in runs}
        )
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=self.context, task_function=task, config=self.config
        )
        place = f"hydra.sweep.dir={overrides.quoted(str(self.folder))}"
        lines = [
            [*run.overrides, place, f"hydra.sweep.subdir={overrides.quoted(run.name)}"]
            for run in runs
        ]
        for returned in launcher.launch(lines, first):
            _ = returned.return_value  # raises what the run could not keep in its folder


def _ranking_loss(folder: Path) -> float:
    result = run_files.read_result(folder)
    assert result is not None
    return result.score()


@contextmanager
def _logging_restored() -> Iterator[None]:
    """Hydra's launchers take over the root logger."""
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    try:
        yield
    finally:
        for handler in set(root.handlers) - set(handlers):
            handler.close()
        root.handlers, root.level = handlers, level
