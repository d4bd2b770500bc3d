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
    with_code = (run for run in runs if code_in(run.tree))
    for sharing in grouped(with_code, lambda run: setup_key(run.config)):
        with hydra_job.as_job(sharing[0]):
            try:
                _check_signatures(sharing, setups)
                for run in sharing:
                    start = saved.get(run.name) or of_run(folder, run.name)
                    if start and start.history and _check_weights(run, start, setups):
                        break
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


def _check_weights(run: PlannedRun, start: Checkpoint, setups: Setups) -> bool:
    """An edit may show only in a trained model. False if this run's weights cannot tell."""
    setup = setups.for_runs([run])
    problem, recipe = setup.problem, setup.recipe(run.config)
    split = "val" if "val" in problem.sources else "train"
    if not problem.objective.code or problem.sources[split].has_state:
        return True
    (state,), _ = progress_of(start, setup, [recipe], [run.config.seed])
    row = recipe.steps_of(start.history)[:, 0].searchsorted(state.kept_step)
    then, scale = float(start.history[f"{split}_loss"][row, 0]), abs(problem.loss_scale)
    has_blown_up = not abs(then) < scale / _SAME_LOSS
    if has_blown_up or (state.plain and state.plain["replays"]):
        return False
    models = problem.models(recipe, [state.seed], [state.kept])
    now = float(models.scores(problem.measured(recipe)[split], ())["loss"][0])
    if not abs(now - then) <= _SAME_LOSS * (abs(then) + _SAME_LOSS * scale):
        raise UserError(
            f"{problem.objective.code} has changed: stored weights had a loss of {then:.6g}, "
            f"now {now:.6g}. {_FIX}"
        )
    return True
