"""Finishes what a folder holds, or trains it for longer."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner import usercode
from runner.commands import console, finish
from runner.commands.finish import Finished, show
from runner.config.schema import patched
from runner.data.load import Loader
from runner.display.text import amended
from runner.errors import UserError
from runner.execution import grouping, phases
from runner.execution.setup import Setups
from runner.store import folders, opening, run_files
from runner.store.plan import Plan, PlannedRun, locate

_EPOCHS, _CLUSTER = "train.epochs", "cluster.address"  # where it trains does not change a result
_PICTURES = ("fit.png", "loss.png", "fit.gif", "report.html")


def main(argv: Sequence[str]) -> int:
    parser = console.parser("resume", "Finish an interrupted run or sweep, or train it for longer.")
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument(
        "changes",
        metavar="KEY=VALUE",
        nargs="*",
        default=[],
        help="train.epochs=N, cluster.address=ADDRESS",
    )
    console.add_trust_flag(parser)
    args = parser.parse_intermixed_args(argv)

    return show(resume(args.folder, args.changes, args.trust))


def resume(given: Path, arguments: Sequence[str], trust: bool = False) -> Finished:
    changes = _read_changes(arguments)
    if trust:
        opening.approve(given)
    folder, plan, wanted = _outstanding(given, changes)
    if not wanted and (folder / ("report.html" if plan.sweep else "fit.png")).exists():
        hint = "" if _EPOCHS in changes else f" To train for longer, add {_EPOCHS}=N."
        return Finished(folder, [f"{given} is complete.{hint}"], succeeded=True)
    with phases.resumable(folder), folders.locked(folder):
        _, plan, wanted = _outstanding(given, changes)  # again, now that nobody else can write
        if wanted:
            _train(folder, plan, wanted, changes)
        return finish.finish(folder, plan)


def _read_changes(arguments: Sequence[str]) -> dict[str, str]:
    changes = {key: value for key, _, value in (text.partition("=") for text in arguments)}
    for key in changes.keys() - {_EPOCHS, _CLUSTER}:
        raise UserError(f"{key} cannot change on resume; only {_EPOCHS} can. Start a new run.")
    if not changes.get(_EPOCHS, "0").isdecimal():
        raise UserError(f"{_EPOCHS}={changes[_EPOCHS]} is not valid. Use a whole number.")
    return changes


def _outstanding(given: Path, changes: dict[str, str]) -> tuple[Path, Plan, set[str]]:
    """The plan's folder, the plan with the changes made, and the runs that still need training."""
    folder, plan, only = locate(given)
    runs = [only] if only else plan.runs
    if _EPOCHS in changes:
        for run in runs:
            _extend(folder, run, int(changes[_EPOCHS]))
        if len(runs) == len(plan.runs):
            plan.arguments = amended(plan.arguments, [f"{_EPOCHS}={changes[_EPOCHS]}"])
    return folder.absolute(), plan, {run.name for run in runs if _is_pending(folder, run)}


def _train(folder: Path, plan: Plan, wanted: set[str], changes: dict[str, str]) -> None:
    origin = plan.admit(folder, own_cluster=_CLUSTER in changes)
    if plan.is_approved():
        usercode.search_in(Path.cwd())
        usercode.search_in(origin)
    setups = Setups(Loader(origin.absolute(), folder))
    stacks = grouping.partition(plan.runs, setups)
    address = changes.get(_CLUSTER, plan.runs[0].config.cluster.address)
    with phases.workers_at(None if address == "null" else address, str(origin)) as workers:
        for stale in ("report.html", *(f"{run}/{name}" for run in wanted for name in _PICTURES)):
            (folder / stale).unlink(missing_ok=True)
        if _EPOCHS in changes:
            plan.write(folder)
        phases.train(folder, plan, stacks, wanted, setups, workers)


def _is_pending(folder: Path, run: PlannedRun) -> bool:
    result = run_files.read_result(folder / run.name)
    if result is None or result.status in ("failed", "interrupted"):
        return True
    return not result.stopped_by and result.epochs < run.config.train.epochs


def _extend(folder: Path, run: PlannedRun, epochs: int) -> None:
    """Raise a run's epochs, with the rate and logging interval that it has had."""
    config, result = run.config, run_files.read_result(folder / run.name)
    train = config.train
    if epochs == train.epochs:
        return
    if _EPOCHS in run.values:
        raise UserError(f"This sweep compares values of {_EPOCHS}. Start a new one instead.")
    if epochs < train.epochs:
        raise UserError(f"{_EPOCHS}={epochs} is below the planned {train.epochs}. Use more.")
    if config.scheduler.name == "cosine":
        raise UserError(
            f"{_EPOCHS} cannot change under scheduler=cosine, whose rates depend on the total. "
            "Start a new run."
        )
    values: dict[str, float | None] = {_EPOCHS: epochs}
    if replace(train, epochs=epochs).interval != train.interval:
        values["train.log_every"] = train.interval
    if config.optimizer.lr == "auto" and result and result.status == "finished":
        values["optimizer.lr"] = result.lr
    for key, value in values.items():
        run.tree = patched(run.tree, key, value)
    run.overrides = amended(run.overrides, [f"{key}={value}" for key, value in values.items()])
