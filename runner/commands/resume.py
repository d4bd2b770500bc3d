"""`resume`: finishes what a folder holds, or trains it for longer."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner import limits, usercode
from runner.analysis.values import EPOCHS, RATE
from runner.commands import console, finish
from runner.commands.finish import Finished
from runner.config.schema import patched
from runner.data.load import Loader
from runner.display.text import amended
from runner.errors import UserError, command, counted, resumable
from runner.runs import hydra_job
from runner.runs.setup import Setups, setup_key
from runner.store import budgets, folders, history, opening, run_files, sweeps, tensorboard
from runner.store.plan import Plan, PlannedRun, locate
from runner.store.trust import CLUSTER
from runner.sweeps import grouping
from runner.sweeps.trainer import Trainer


def main(argv: Sequence[str]) -> int:
    parser = console.parser("resume", "Finish an interrupted run or sweep, or train it for longer.")
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    keys = f"{EPOCHS}=N, {CLUSTER}=ADDRESS"
    parser.add_argument("changes", metavar="KEY=VALUE", nargs="*", default=[], help=keys)
    console.add_trust_flag(parser)
    args = parser.parse_intermixed_args(argv)

    return finish.show(resume(args.folder, args.changes, args.trust))


def resume(given: Path, arguments: Sequence[str], trust: bool = False) -> Finished:
    epochs, address = _read_changes(arguments)
    if trust:
        opening.approve(given)
    folder, plan, chosen = _planned(given, epochs)
    if not _pending(folder, chosen) and finish.is_drawn(folder, plan):
        return Finished(folder, [f"{given} is complete. {_next_step(folder, chosen)}"], True)
    with resumable(folder), folders.locked(folder):
        _, plan, chosen = _planned(given, epochs)  # again, now that nobody else can write
        return carry_on(folder, plan, address, chosen)


def carry_on(
    folder: Path,
    plan: Plan,
    address: str | None = None,
    only: Sequence[PlannedRun] | None = None,
    stored: Plan | None = None,
) -> Finished:
    """Store `plan`, train what it still lacks, and sum up. The caller holds the folder's lock.

    `address` is a cluster that the user has named in place of the stored one.
    `stored` is the folder's plan, if `plan` adds runs to it.
    """
    pending = _pending(folder, plan.runs if only is None else only)
    if pending:
        with hydra_job.launched(folder, plan):
            _train(folder, plan, stored or plan, pending, address)
    given_up = _give_up_diverged_extensions(folder, plan, pending)
    finish.redraw_runs(folder, plan)
    finished = finish.finish(folder, plan)
    if not given_up:
        return finished
    remark = f"{counted(given_up, 'run')} diverged in the extra epochs, and kept the earlier model."
    succeeded = finished.succeeded and given_up < len(pending)
    return Finished(folder, [*finished.lines, "", remark], succeeded)


def _next_step(folder: Path, runs: list[PlannedRun]) -> str:
    """For runs that have nothing left to train."""
    results = [run_files.read_result(folder / run.name) for run in runs]
    if all(result and result.stopped_by for result in results):
        return "Training ended before its last epoch, so more epochs would change nothing."
    if any(map(_why_epochs_are_fixed, runs)):
        return "To train for longer, start again with more epochs."
    return f"To train for longer, add {EPOCHS}=N, with N above {runs[0].config.train.epochs}."


def _why_epochs_are_fixed(run: PlannedRun) -> str | None:
    scheduler = run.config.scheduler
    if EPOCHS in run.values:
        return f"This sweep compares values of {EPOCHS}. Start a new one instead."
    if scheduler.depends_on_total:
        return (
            f"{EPOCHS} cannot change under scheduler={scheduler.name}, whose rates "
            "depend on the total. Start a new run."
        )
    return None


def _read_changes(arguments: Sequence[str]) -> tuple[int | None, str | None]:
    """The new epochs and cluster, where given."""
    changes = {}
    for argument in arguments:
        key, _, value = argument.partition("=")
        if key not in (EPOCHS, CLUSTER):
            raise UserError(f"{key} cannot change on resume; only {EPOCHS} can. Start a new run.")
        if key == EPOCHS and not value.isdecimal():
            raise UserError(f"{argument} is not valid. Use a whole number.")
        changes[key] = value
    epochs = int(changes[EPOCHS]) if EPOCHS in changes else None
    return epochs, changes.get(CLUSTER)


def _planned(given: Path, epochs: int | None) -> tuple[Path, Plan, list[PlannedRun]]:
    """The plan's folder, the plan with the new epochs, and the runs that `given` stands for."""
    folder, plan, only = locate(given)
    runs = [only] if only else plan.runs
    result = run_files.read_result(given) if only else None
    if result and result.status == "pruned":
        raise UserError(
            f"{given} was pruned at epoch {result.epochs:,}, and stays as it is. "
            f"To train that setting in full: {command('--config-dir', given / '.hydra')}"
        )
    if epochs is not None:
        for run in runs:
            _extend(folder, run, epochs)
        _restate_epochs(plan)
    return folder.absolute(), plan, runs


def _pending(folder: Path, runs: Sequence[PlannedRun]) -> list[PlannedRun]:
    return [run for run in runs if run_files.is_pending(folder, run)]


def _train(
    folder: Path, plan: Plan, stored: Plan, pending: list[PlannedRun], address: str | None
) -> None:
    origin = stored.admit(folder, own_cluster=address is not None)
    if stored.is_approved():
        usercode.search_in(Path.cwd())
        usercode.search_in(origin)
    else:  # so that nothing written from here on vouches for a stranger's origin
        plan.origin = str(origin)
    setups = Setups(Loader(origin, folder))
    names = {run.name for run in stored.runs}
    old = [run for run in plan.runs if run.name in names]
    added = [run for run in plan.runs if run.name not in names]
    penalties = {setup_key(run.config): run.penalty for run in old if run.penalty}
    for run in added if penalties else ():  # or they would not compare with the old ones
        run.penalty = penalties.get(setup_key(run.config))
    with hydra_job.launched(folder, stored), hydra_job.as_job(pending[0]):
        # Apart, since a stack trains whole.
        stacks = grouping.partition(old, setups) + grouping.partition(added, setups)
    if address is None:
        address = plan.runs[0].config.cluster.address
    with Trainer(folder, plan, setups).using(address) as trainer:
        plan.write(folder)
        if plan.sweep:
            budgets.keep_results(folder, plan, pending)
            sweeps.withdraw_verdict(folder)
        with hydra_job.as_job(pending[0]):
            trainer.train(stacks, {run.name for run in pending})


def _give_up_diverged_extensions(folder: Path, plan: Plan, trained: list[PlannedRun]) -> int:
    """Such runs have kept their earlier results. Plan them as they are, and count them."""
    count = 0
    for run in _pending(folder, trained):
        result = run_files.read_result(folder / run.name)
        if result and result.status == "finished":
            _change(run, {EPOCHS: result.epochs})
            tensorboard.end(folder / run.name, run, history.read(folder / run.name), result)
            count += 1
    if count:
        _restate_epochs(plan)
        plan.write(folder)
    return count


def _extend(folder: Path, run: PlannedRun, epochs: int) -> None:
    """Raise a run's epochs, with the rate and logging interval that it has had."""
    config, result = run.config, run_files.read_result(folder / run.name)
    train = config.train
    if epochs == train.epochs:
        return
    if reason := _why_epochs_are_fixed(run):
        raise UserError(reason)
    if epochs < train.epochs:
        raise UserError(f"{EPOCHS}={epochs} is below the planned {train.epochs}. Use more.")
    most = min(limits.EPOCHS.most, limits.HISTORY_ROWS.most * train.interval)
    limits.HISTORY_ROWS.check(
        epochs // train.interval,
        f"A run keeps its train.log_every, so use at most {EPOCHS}={most}, or start a new run.",
    )
    values: dict[str, float | None] = {EPOCHS: epochs}
    if replace(train, epochs=epochs).interval != train.interval:
        values["train.log_every"] = train.interval
    if config.optimizer.lr == "auto" and result and result.status == "finished":
        values[RATE] = result.lr
    _change(run, values)


def _change(run: PlannedRun, values: dict[str, float | None]) -> None:
    for key, value in values.items():
        run.tree = patched(run.tree, key, value)
    run.overrides = amended(run.overrides, [f"{key}={value}" for key, value in values.items()])


def _restate_epochs(plan: Plan) -> None:
    """If all runs have the same epochs, commands that repeat the launch should have them too."""
    epochs = {run.config.train.epochs for run in plan.runs}
    if len(epochs) == 1:
        plan.arguments = amended(plan.arguments, [f"{EPOCHS}={epochs.pop()}"])
