"""Finishes, or trains for longer, what a folder holds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner import usercode
from runner.config.schema import patched
from runner.data.load import Loader
from runner.display.text import amended
from runner.errors import UserError
from runner.launch import grouping, session
from runner.launch.session import Finished
from runner.launch.setup import Setups
from runner.store import folders, runs
from runner.store.plan import Job, locate

_PICTURES = ("fit.png", "loss.png", "fit.gif", "report.html")


def resume(given: Path, changes: Sequence[str]) -> Finished:
    epochs, address = _read_changes(changes)
    folder, plan, _ = locate(given)
    last_file = folder / ("report.html" if plan.sweep else "fit.png")
    if epochs is None and last_file.exists() and not any(_is_pending(folder, j) for j in plan.jobs):
        return Finished(
            folder, [f"{given} is complete. To train for longer, add train.epochs=N."], True
        )

    with folders.locked(folder), session.resumable(folder := folder.absolute()):
        _, plan, only = locate(given)  # read again, now that nobody else can change it
        chosen = [only] if only else plan.jobs
        extended = [job for job in chosen if epochs is not None and _extend(folder, job, epochs)]
        wanted = {job.name for job in chosen if _is_pending(folder, job)}
        if not wanted and last_file.exists():
            return Finished(folder, [f"{given} has nothing left to train."], True)
        origin = Path(plan.origin) if Path(plan.origin).is_dir() else Path.cwd()
        usercode.search_in(Path.cwd())
        usercode.search_in(origin)
        setups = Setups(Loader(origin, folder))
        stacks = grouping.partition(plan.jobs, setups) if wanted else []
        address = address.get("value", chosen[0].config.cluster.address if wanted else None)
        with session.workers_at(address, str(origin)) as workers:
            for name in (
                "report.html",
                *(f"{run}/{picture}" for run in wanted for picture in _PICTURES),
            ):
                (folder / name).unlink(missing_ok=True)
            if extended:
                plan.arguments = (
                    _with_epochs(plan.arguments, epochs)
                    if not only or not plan.sweep
                    else plan.arguments
                )
                plan.write(folder)
            session.train(folder, plan, stacks, wanted, setups, workers)
        return session.finish(folder, plan)


def _read_changes(changes: Sequence[str]) -> tuple[int | None, dict[str, str | None]]:
    epochs, address = None, {}
    for change in changes:
        key, _, value = change.partition("=")
        if key == "cluster.address":  # where it trains does not change the result
            address["value"] = None if value == "null" else value
        elif key != "train.epochs":
            raise UserError(
                f"{key} cannot change on resume; only train.epochs can. Start a new run."
            )
        elif value.isdecimal():
            epochs = int(value)
        else:
            raise UserError(f"{change} is not valid. Use a whole number.")
    return epochs, address


def _is_pending(folder: Path, job: Job) -> bool:
    result = runs.read_result(folder / job.name)
    if result is None or result.status in ("failed", "interrupted"):
        return True
    return not result.stopped_by and result.epochs < job.tree["train"]["epochs"]


def _extend(folder: Path, job: Job, epochs: int) -> bool:
    """Raise a job's epochs, with the rate and logging interval that it has had. False if needless."""
    config, result = job.config, runs.read_result(folder / job.name)
    if epochs == config.train.epochs:
        return False
    if epochs < config.train.epochs:
        raise UserError(
            f"train.epochs={epochs} is below the planned {config.train.epochs}. Use more."
        )
    if config.scheduler.name == "cosine":
        raise UserError(
            "train.epochs cannot change under scheduler=cosine, whose rates depend on the total. "
            "Start a new run."
        )
    job.tree = patched(job.tree, "train.log_every", config.train.interval)
    job.tree = patched(job.tree, "train.epochs", epochs)
    job.overrides = _with_epochs(job.overrides, epochs)
    if config.optimizer.lr == "auto" and result and result.status == "finished":
        job.tree = patched(job.tree, "optimizer.lr", result.lr)
        job.overrides = amended(job.overrides, [f"optimizer.lr={result.lr}"])
    if config.train.interval != replace(config.train, epochs=epochs, log_every=None).interval:
        job.overrides = amended(job.overrides, [f"train.log_every={config.train.interval}"])
    return job.config.train.epochs == epochs


def _with_epochs(overrides: list[str], epochs: int | None) -> list[str]:
    return amended(overrides, [f"train.epochs={epochs}"])
