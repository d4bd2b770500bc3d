"""Keeps `resume` and `extend` from ranking the runs of old code beside those of new."""

from pathlib import Path

from runner.analysis.values import grouped
from runner.config.schema import code_in
from runner.data.load import Loader
from runner.errors import UserError
from runner.runs import hydra_job
from runner.runs.restoring import of_run, progress_of
from runner.setup import same_code
from runner.setup.cache import Setups, setup_key
from runner.setup.setup import Setup
from runner.store import checkpoints, run_files
from runner.store.checkpoints import Checkpoint
from runner.store.plan import PlannedRun

_SAME_LOSS = 1e-3  # relative; rounding on another machine stays far below it
_FIX = "Restore it, or start a new run."


def check(folder: Path, runs: list[PlannedRun], setups: Setups) -> None:
    """`runs` are the stored ones. While none has any numbers yet, their code may change."""
    saved = {
        alone.names[0]: alone
        for path in checkpoints.find(folder)
        for alone in Checkpoint.read(path).one_by_one()
    }
    results = (run_files.read_result(folder / run.name) for run in runs)
    if not saved and all(result is None or result.status == "failed" for result in results):
        for run in runs:
            run.signature = None
        return
    for sharing in grouped(
        (run for run in runs if code_in(run.tree)), lambda run: setup_key(run.config)
    ):
        with hydra_job.as_job(sharing[0]):
            try:
                _check_signatures(sharing, setups)
                starts = (saved.get(run.name) or of_run(folder, run.name) for run in sharing)
                pairs = zip(sharing, starts, strict=True)
                if found := next(
                    ((run, start) for run, start in pairs if start and start.history), None
                ):
                    _check_stored_weights(*found, setups.for_runs(sharing))
            except UserError:
                raise
            except Exception:  # the user's code raised; its runs will fail and keep the error
                continue


def _check_signatures(runs: list[PlannedRun], setups: Setups) -> None:
    for run in {repr(run.signature): run for run in runs if run.signature}.values():
        now = _signature(run, setups)
        if changed := same_code.changed(now, run.signature):
            # Code that draws from an unseeded generator differs even from itself.
            anew = Setups(Loader(setups.loader.origin, setups.loader.folder))
            if not same_code.changed(now, _signature(run, anew)):
                names = [name for name in changed if name.startswith("The ")] or changed
                raise UserError(
                    f"{names[0]} has changed since the stored runs were trained. {_FIX}"
                )


def _signature(run: PlannedRun, setups: Setups) -> same_code.Signature | None:
    setup = setups.for_runs([run])
    return same_code.signature(setup, setup.recipe(run.config))


def _check_stored_weights(run: PlannedRun, start: Checkpoint, setup: Setup) -> None:
    """An edit may show only in a trained model."""
    problem, recipe = setup.problem, setup.recipe(run.config)
    split = "val" if "val" in problem.sources else "train"
    (state,), _ = progress_of(start, setup, [recipe], [run.config.seed])
    row = recipe.steps_of(start.history)[:, 0].searchsorted(state.kept_step)
    then = float(start.history[f"{split}_loss"][row, 0])
    is_comparable = not (
        problem.sources[split].has_state or (state.plain and state.plain["replays"])
    )
    if not (
        problem.objective.code
        and is_comparable
        and abs(then) < 1 / _SAME_LOSS * abs(problem.loss_scale)
    ):
        return
    models = problem.models(recipe, [state.seed], [state.kept])
    now = float(models.scores(problem.measured(recipe)[split], ())["loss"][0])
    if not abs(now - then) <= _SAME_LOSS * (abs(then) + _SAME_LOSS * abs(problem.loss_scale)):
        raise UserError(
            f"{problem.objective.code} has changed: stored weights had a loss of {then:.6g}, "
            f"now {now:.6g}. {_FIX}"
        )
