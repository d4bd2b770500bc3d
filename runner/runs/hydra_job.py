"""Shows users' code what it would see in a Hydra job: `HydraConfig.get()`, and a working log."""

import copy
import logging
import logging.config
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from runner.config.internals import Session
from runner.config.schema import code_in
from runner.config.template import NAMED_GROUPS, Job, plain, resolving
from runner.store import files
from runner.store.plan import Plan, PlannedRun

# What is kept of the `hydra` node. The rest acts only at launch, and may hold secrets.
_KEPT = (
    *("job.name", "job.config_name", "job.config", "job_logging", "verbose"),
    *("runtime.choices", "runtime.version", "runtime.version_base"),
)

_launch: ContextVar[tuple[Path, Plan] | None] = ContextVar("launch", default=None)


def settings_to_keep(session: Session, master: DictConfig) -> dict[str, Any]:
    """For the plan, by dotted key, so that a resumed job is like the launched one."""
    config = copy.deepcopy(master)
    config.hydra.runtime.output_dir = r"\${hydra.runtime.output_dir}"  # left for each run
    with resolving(session, config):
        return {key: plain(OmegaConf.select(config.hydra, key)) for key in _KEPT}


def launched(folder: Path, plan: Plan) -> AbstractContextManager[None]:
    """Around a command's work on the runs of `plan`. Inside, `as_job` takes effect."""
    return _working_on((folder.absolute(), plan))


def left_to_hydra() -> AbstractContextManager[None]:
    """Around a launcher of Hydra's, which makes real jobs. Inside, `as_job` does nothing."""
    return _working_on(None)


@contextmanager
def _working_on(launch: tuple[Path, Plan] | None) -> Iterator[None]:
    token = _launch.set(launch)
    try:
        yield
    finally:
        _launch.reset(token)


@contextmanager
def as_job(run: PlannedRun) -> Iterator[None]:
    """Around anything that may call the user's code. A stack's first run stands for all of it."""
    launch = _launch.get()
    if launch is None or not code_in(run.tree):
        yield
        return
    folder, plan = launch
    job = _job_of(folder, plan, run)
    config: Any = _JobConfig(job, plan, run)
    is_new = not job.output_dir.exists()
    job.output_dir.mkdir(exist_ok=True)
    holder = HydraConfig.instance()
    previous, holder.cfg = holder.cfg, config
    try:
        with logging_restored():
            _start_logging(config.settings, job)
            yield
    finally:
        holder.cfg = previous
        if is_new:
            with suppress(OSError):  # unless something was written there
                job.output_dir.rmdir()


@contextmanager
def logging_restored() -> Iterator[None]:
    """Inside, logging can be configured afresh without harm to the program that called runner."""
    known = logging.root.manager.loggerDict.values()
    loggers = [logging.root, *(each for each in known if isinstance(each, logging.Logger))]
    states = [(each.level, each.handlers[:], each.disabled, each.propagate) for each in loggers]
    # Configuring closes every handler that `logging` has on record, so it gets a blank record.
    record = {name: vars(logging)[name] for name in ("_handlers", "_handlerList")}
    vars(logging).update({"_handlers": {}, "_handlerList": []})
    try:
        yield
    finally:
        for logger, (level, handlers, disabled, propagate) in zip(loggers, states, strict=True):
            for handler in set(logger.handlers) - set(handlers):
                handler.close()
            logger.handlers, logger.disabled, logger.propagate = handlers, disabled, propagate
            if logger.level != level:
                logger.setLevel(level)
        vars(logging).update(record)


def _job_of(folder: Path, plan: Plan, run: PlannedRun) -> Job:
    """A run that is only being checked has no folder yet, and works in its sweep's."""
    names = [planned.name for planned in plan.runs]
    if not plan.sweep:
        return Job(folder)
    if run.name not in names:
        return Job(folder, len(names))
    return Job(folder, names.index(run.name), run.name)


@dataclass
class _JobConfig:
    """Stands in `HydraConfig` for a job's config, which is slow to build and seldom read."""

    job: Job
    plan: Plan
    run: PlannedRun

    @property
    def settings(self) -> dict[str, Any]:
        """Those of logging can name code, so they count only in a plan that the user trusts."""
        return (self.plan.trusted and self.plan.job_settings) or _default_settings()

    @cached_property
    def hydra(self) -> DictConfig:
        node: DictConfig = OmegaConf.create({"hydra": OmegaConf.structured(HydraConf)}).hydra
        node.runtime.cwd = self.plan.origin
        for key, value in self.settings.items():
            OmegaConf.update(node, key, value)
        for group, option in self.run.values.items():
            if group in NAMED_GROUPS and isinstance(option, str):
                node.runtime.choices[group] = option
        self.job.describe_in(node, self.run.overrides)
        OmegaConf.set_readonly(node, True)
        return node


@cache
def _default_settings() -> dict[str, Any]:
    logging_file = resources.files("hydra.conf") / "hydra/job_logging/default.yaml"
    job_logging = yaml.safe_load(logging_file.read_bytes())
    return {"job.name": "runner", "job_logging": job_logging, "verbose": False}


def _start_logging(settings: dict[str, Any], job: Job) -> None:
    """As `hydra.job_logging` and `hydra.verbose` say. A log file appears with its first line."""
    known = {"job": {"name": settings["job.name"]}, "runtime": {"output_dir": job.output_dir}}
    setup = plain(OmegaConf.create({"hydra": known, "setup": settings["job_logging"]}).setup)
    if setup and setup.get("root") is not None:
        for handler in setup.get("handlers", {}).values():
            if handler.get("class") == "logging.FileHandler":
                _make_own(Path(handler["filename"]))
                handler.setdefault("delay", True)
                handler.setdefault("encoding", "utf-8")
        logging.config.dictConfig(setup)
    verbose = settings["verbose"]
    if verbose is True:
        logging.root.setLevel(logging.DEBUG)
    elif verbose:
        for name in [verbose] if isinstance(verbose, str) else verbose:
            logging.getLogger(name).setLevel(logging.DEBUG)


def _make_own(log: Path) -> None:
    """Appending nothing refuses a link, and parts the file from any second name that it has."""
    if os.path.lexists(log):
        files.append(log, b"")
