"""Works with Hydra's other sweepers and launchers, and with its callbacks."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus, run_job
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, open_dict

from runner import usercode
from runner.config import internals
from runner.config.names import quoted
from runner.config.template import resolving
from runner.data.load import Loader
from runner.errors import UserError
from runner.runs import hydra_job
from runner.runs.trainer import Trainer
from runner.setup.cache import Setups
from runner.store import run_files
from runner.store.plan import ITSELF, Plan, PlannedRun
from runner.sweeps import grouping
from runner.sweeps.request import Request, value_in
from runner.sweeps.training import Sweep

_BATCH_LAUNCHER = "hydra_plugins.sgd_runner.launcher.BatchLauncher"
_ASSUMED_RUNS = 1000  # a sweeper does not say how many it will propose; names get three digits


def needs_launcher(request: Request) -> bool:
    """Whether each run must go through a launcher of Hydra's, alone, instead of into a stack."""
    hydra = request.master.hydra
    is_plugin = request.sweep and not str(hydra.launcher._target_).endswith(".BasicLauncher")
    return bool(is_plugin or hydra.callbacks or hydra.job.chdir or hydra.job.env_set)


def train_job(folder: Path, plan: Plan, config: DictConfig) -> float:
    """What a launcher calls, perhaps in another process: trains one run, and gives its cost."""
    runs = {run.name: run for run in plan.runs}
    run = runs.get(ITSELF) or runs[str(HydraConfig.get().sweep.subdir)]
    usercode.search_in(Path(plan.origin))
    setups = Setups(Loader(Path(plan.origin), folder))
    Trainer(folder, plan, setups, {run.name}, lambda runs: None).train([[run]])
    return _cost(folder / run.name)


@dataclass
class PluginLaunch:
    """Does what Hydra's own `run` and `multirun` do, with runs that are planned beforehand."""

    request: Request
    sweep: Sweep

    def __post_init__(self) -> None:
        self.folder, self.plan = self.sweep.folder, self.sweep.plan

    def run(self) -> None:
        composer = self.request.composer
        self.config = copy.deepcopy(self.request.master)
        self.config.hydra.run.dir = self.config.hydra.sweep.dir = str(self.folder)
        with resolving(composer.session, self.config), hydra_job.logging_restored():
            self.callbacks = internals.callbacks_of(self.config)
            self.context = HydraContext(composer.session.loader, self.callbacks)
            if self.request.sweep:
                self._sweep(composer.name)
            else:
                self._lone_run(composer.name)

    def _lone_run(self, config_name: str) -> None:
        self.callbacks.on_run_start(config=self.config, config_name=config_name)
        with hydra_job.left_to_hydra():
            task = self._task_for(self.plan.runs)
            returned = run_job(task, self.config, "hydra.run.dir", None, self.context)
        self.callbacks.on_run_end(config=self.config, config_name=config_name, job_return=returned)
        _raise_if_failed(returned)

    def _sweep(self, config_name: str) -> None:
        self.callbacks.on_multirun_start(config=self.config, config_name=config_name)
        if self.request.is_grid:
            self._hand_to_launcher(self.plan.runs, 0)
        else:
            self._ask_sweeper()
        self.callbacks.on_multirun_end(config=self.config, config_name=config_name)

    def _ask_sweeper(self) -> None:
        config = copy.deepcopy(self.config)
        with open_dict(config):
            config.hydra.launcher = {"_target_": _BATCH_LAUNCHER}
            config.hydra.sweeper.params = None  # they are among the request's axes
        sweeper = Plugins.instance().instantiate_sweeper(
            hydra_context=self.context, task_function=self._train_proposals, config=config
        )
        sweeper.sweep([axis.for_hydra for axis in self.request.axes if axis.swept])

    def _train_proposals(self, proposals: Sequence[Sequence[str]]) -> list[JobReturn]:
        """Add a batch of the sweeper's to the plan, and train it together."""
        first = len(self.plan.runs)
        runs = [self._run_of(texts, number) for number, texts in enumerate(proposals, first)]
        with hydra_job.as_job(runs[0]):
            stacks = grouping.partition(runs, self.sweep.setups)
        self.plan.runs += runs
        _give_all_the_same_keys(self.plan.runs)
        self.plan.write(self.folder)
        if needs_launcher(self.request):
            self._hand_to_launcher(runs, first)
        else:
            names = {run.name for run in runs}
            with hydra_job.as_job(runs[0]):
                self.sweep.train(stacks, names)
        return [self._outcome_of(run) for run in runs]

    def _run_of(self, proposal: Sequence[str], number: int) -> PlannedRun:
        """A proposal has a value for each swept axis, and for each key of a custom search space."""
        proposed = {axis.left: axis.choices[0] for axis in self.request.composer.parse(proposal)}
        chosen = []
        for axis in self.request.axes:
            if not axis.swept and axis.left in proposed:
                raise UserError(f"{axis.text} fixes a key that the sweeper searches. Remove it.")
            chosen.append(proposed.pop(axis.left, axis.choices[0]))
        chosen += proposed.values()
        self.request.composer.refuse_without_effect([chosen], only=list(proposed.values()))
        return self.request.run(chosen, number, _ASSUMED_RUNS)

    def _hand_to_launcher(self, runs: list[PlannedRun], first_number: int) -> None:
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=self.context, task_function=self._task_for(runs), config=self.config
        )
        place = f"hydra.sweep.dir={quoted(str(self.folder))}"
        lines = [[*run.overrides, place, f"hydra.sweep.subdir={quoted(run.name)}"] for run in runs]
        with hydra_job.left_to_hydra():
            for returned in launcher.launch(lines, first_number):
                _raise_if_failed(returned)

    def _task_for(self, runs: list[PlannedRun]) -> TaskFunction:
        return partial(train_job, self.folder, replace(self.plan, runs=runs))

    def _outcome_of(self, run: PlannedRun) -> JobReturn:
        outcome = JobReturn(run.overrides, status=JobStatus.COMPLETED)
        outcome.return_value = _cost(self.folder / run.name)
        return outcome


def _give_all_the_same_keys(runs: Sequence[PlannedRun]) -> None:
    """A custom search space may propose a key for some runs only. The rest have its usual value."""
    keys = list(dict.fromkeys(key for run in runs for key in run.values))
    for run in runs:
        if list(run.values) != keys:
            run.values = {key: run.values.get(key, value_in(run.tree, key)) for key in keys}


def _raise_if_failed(returned: JobReturn) -> None:
    """Reading the value raises an error that the run could not keep in its folder."""
    _ = returned.return_value


def _cost(folder: Path) -> float:
    result = run_files.read_result(folder)
    assert result is not None
    return result.cost()
