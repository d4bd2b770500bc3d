"""`resume`: finishes what a folder holds, or trains it for longer."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner import limits, usercode
from runner.analysis.values import EPOCHS, RATE, STEPS, budget_in
from runner.commands import console, finish
from runner.commands.finish import Finished
from runner.config.schema import patched
from runner.data.load import Loader
from runner.display.text import amended
from runner.errors import UserError, command, counted, resumable
from runner.runs import hydra_job
from runner.setup.cache import Setups, setup_key
from runner.store import budgets, folders, old_guesses, opening, provenance, run_files, sweeps
from runner.store.plan import Plan, PlannedRun, locate
from runner.store.runs import Writer
from runner.store.trust import CLUSTER
from runner.sweeps import grouping, same_code
from runner.sweeps.training import Sweep


def main(argv: Sequence[str]) -> int:
    parser = console.parser("resume", "Finish an interrupted run or sweep, or train it for longer.")
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    keys = f"{EPOCHS}=N, {STEPS}=N, {CLUSTER}=ADDRESS"
    parser.add_argument("changes", metavar="KEY=VALUE", nargs="*", default=[], help=keys)
    console.add_trust_flag(parser)
    args = parser.parse_intermixed_args(argv)

    return finish.show(resume(args.folder, args.changes, args.trust))


def resume(given: Path, arguments: Sequence[str], trust: bool = False) -> Finished:
    budget, address = _read_changes(arguments)
    if trust:
        opening.approve(given)
    folder, plan, chosen = _planned(given, budget)
    if not _pending(folder, chosen) and finish.is_drawn(folder, plan):
        return Finished(folder, [f"{given} is complete. {_next_step(folder, chosen)}"], True)
    with resumable(folder), folders.locked(folder):
        _, plan, chosen = _planned(given, budget)  # again, now that nobody else can write
        return train_pending(folder, plan, address, chosen)


def train_pending(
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
    unit = pending[0].config.train.unit
    remark = (
        f"{counted(given_up, 'run')} diverged in the extra {unit}s, and kept the earlier model."
    )
    succeeded = finished.succeeded and given_up < len(pending)
    return Finished(folder, [*finished.lines, "", remark], succeeded)


def _next_step(folder: Path, runs: list[PlannedRun]) -> str:
    """For runs that have nothing left to train."""
    results = [run_files.read_result(folder / run.name) for run in runs]
    train = runs[0].config.train
    unit = train.unit
    if all(result and result.stopped_by for result in results):
        return f"Training ended before its last {unit}, so more {unit}s would change nothing."
    if any(map(_why_budget_is_fixed, runs)):
        return f"To train for longer, start again with more {unit}s."
    longest = max(budget_in(run.tree)[1] for run in runs)
    return f"To train for longer, add {train.budget_key}=N, with N above {longest}."


def _why_budget_is_fixed(run: PlannedRun) -> str | None:
    scheduler, key = run.config.scheduler, run.config.train.budget_key
    if key in run.values:
        return f"This sweep compares values of {key}. Start a new one instead."
    if scheduler.depends_on_total:
        return (
            f"{key} cannot change under scheduler={scheduler.name}, whose rates "
            "depend on the total. Start a new run."
        )
    return None


def _read_changes(arguments: Sequence[str]) -> tuple[dict[str, int], str | None]:
    """The new budget by its key, and the new cluster, where given."""
    budget, address = {}, None
    for argument in arguments:
        key, _, value = argument.partition("=")
        if key == CLUSTER:
            address = value
        elif key not in (EPOCHS, STEPS):
            raise UserError(
                f"{key} cannot change on resume; only {EPOCHS} or {STEPS} can. Start a new run."
            )
        elif not value.isdecimal():
            raise UserError(f"{argument} is not valid. Use a whole number.")
        else:
            budget[key] = int(value)
    return budget, address


def _planned(given: Path, budget: dict[str, int]) -> tuple[Path, Plan, list[PlannedRun]]:
    """The plan's folder, the plan with the new budget, and the runs that `given` stands for."""
    folder, plan, only = locate(given)
    runs = [only] if only else plan.runs
    result = run_files.read_result(given) if only else None
    if result and result.status == "pruned":
        raise UserError(
            f"{given} was pruned at {result.unit} {result.length:,}, and stays as it is. "
            f"To train that setting in full: {command('--config-dir', given / '.hydra')}"
        )
    for key, length in budget.items():
        for run in runs:
            _extend(folder, run, key, length)
        _restate_budget(plan)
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
    else:  # so that files written from here on do not make the stored origin trusted
        plan.origin = str(origin)
    setups = Setups(Loader(origin, folder))
    old_guesses.keep(folder, plan.runs)
    names = {run.name for run in stored.runs}
    old = [run for run in plan.runs if run.name in names]
    added = [run for run in plan.runs if run.name not in names]
    penalties = {setup_key(run.config): run.penalty for run in old if run.penalty}
    for run in added if penalties else ():  # or they would not compare with the old ones
        run.penalty = penalties.get(setup_key(run.config))
    with hydra_job.launched(folder, stored), hydra_job.as_job(pending[0]):
        same_code.check(folder, old, setups)
        # Old and new runs share no stack, since all of a stack trains.
        stacks = grouping.partition(old, setups) + grouping.partition(added, setups)
    plan.code = provenance.of_code((run.tree for run in pending), origin)
    if address is None:
        address = plan.runs[0].config.cluster.address
    with Sweep(folder, plan, setups).using(address) as sweep:
        plan.write(folder)
        if plan.sweep:
            budgets.keep_results(folder, plan, pending)
            sweeps.withdraw_verdict(folder)
        with hydra_job.as_job(pending[0]):
            sweep.train(stacks, {run.name for run in pending})


def _give_up_diverged_extensions(folder: Path, plan: Plan, trained: list[PlannedRun]) -> int:
    """Such runs have kept their earlier results. Plan them as they are, and count them."""
    count = 0
    for run in _pending(folder, trained):
        result = run_files.read_result(folder / run.name)
        if result and result.status == "finished":
            _change(run, {run.config.train.budget_key: result.length})
            Writer(folder, run, plan.origin).show_stored(result)
            count += 1
    if count:
        _restate_budget(plan)
        plan.write(folder)
    return count


def _extend(folder: Path, run: PlannedRun, key: str, length: int) -> None:
    """Raise a run's budget, with the rate and the interval of rows that it has had."""
    config, result = run.config, run_files.read_result(folder / run.name)
    train = config.train
    if key != train.budget_key:
        raise UserError(f"This run counts {train.unit}s. Use {train.budget_key}=N.")
    if length == train.budget:
        return
    if reason := _why_budget_is_fixed(run):
        raise UserError(reason)
    if length < train.budget:
        raise UserError(f"{key}={length} is below the planned {train.budget}. Use more.")
    every = "train.eval_every" if train.axis == "step" else "train.log_every"
    most = min(limits.EPOCHS.most, limits.HISTORY_ROWS.most * train.interval)
    limits.HISTORY_ROWS.check(
        length // train.interval,
        f"A run keeps its {every}, so use at most {key}={most}, or start a new run.",
    )
    values: dict[str, float | None] = {key: length}
    if replace(run, tree=patched(run.tree, key, length)).config.train.interval != train.interval:
        values[every] = train.interval
    if config.optimizer.lr == "auto" and result and result.status == "finished":
        values[RATE] = result.lr
    _change(run, values)


def _change(run: PlannedRun, values: dict[str, float | None]) -> None:
    for key, value in values.items():
        run.tree = patched(run.tree, key, value)
    run.overrides = amended(run.overrides, [f"{key}={value}" for key, value in values.items()])


def _restate_budget(plan: Plan) -> None:
    """If all runs have the same budget, commands that repeat the launch should have it too."""
    budgets = {"{}={}".format(*budget_in(run.tree)) for run in plan.runs}
    if len(budgets) == 1:
        plan.arguments = amended(plan.arguments, list(budgets))
