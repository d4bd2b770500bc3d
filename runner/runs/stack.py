"""A stack in training, and the files that it writes for its runs."""

import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from runner.errors import Unfinished
from runner.runs import results
from runner.runs.ending import Ending
from runner.runs.first_state import first_state
from runner.runs.restoring import Group, Progress
from runner.runs.setup import Setup
from runner.runs.work import Slice, Work
from runner.store import checkpoints
from runner.store.checkpoints import Checkpoint
from runner.store.history import History
from runner.store.runs import Writer
from runner.training.records import Records
from runner.training.state import State, Stop
from runner.training.steps import check_recipe

PUBLISH_SECONDS = 2.0  # between updates for TensorBoard
CHECKPOINT_SECONDS = 3.0
_CHECKPOINT_SHARE = 0.01  # slow saves are spaced out to take no more of the time than this
_RETRY_FACTOR = 1 / 3  # for a rate that `auto` chose on a shortened trial and that then diverged
_LOWEST_RETRY = 1e-30  # below it, the rate is not what is wrong
_SAME_LOSS = 1e-3  # relative; rounding on another machine stays far below it


class Stack:
    def __init__(
        self,
        folder: Path,
        origin: str,
        group: Group,
        wanted: Collection[str],
        setup: Setup,
        pause_at: int | None = None,
    ) -> None:
        """Only the `wanted` runs are written. With `pause_at`, it trains up to that epoch."""
        self.folder, self.origin, self.runs, self.setup = folder, origin, group.runs, setup
        self.names = [run.name for run in self.runs]
        self.unwritten = [k for k, name in enumerate(self.names) if name in wanted]
        self.weight = len(self.unwritten)
        self.writers = [Writer(folder, run, origin) for run in self.runs]
        self.configs = [run.config for run in self.runs]
        self.recipes = [setup.recipe(config) for config in self.configs]
        seeds = [config.seed for config in self.configs]
        self.problem = setup.problem.for_seed(seeds[0])
        self.progress = group.progress or Progress(first_state(setup, self.recipes, seeds))
        if group.lr is not None:
            self.state.settings["lr"][0] = group.lr
        if group.progress:
            self._take_up_stored_state()
        self.work = self._work(pause_at)
        self._is_one_leg = group.progress is not None or pause_at is not None
        self._publish_at = time.monotonic() + PUBLISH_SECONDS
        self._checkpoint_at = time.monotonic() + CHECKPOINT_SECONDS

    @property
    def state(self) -> State:
        return self.progress.state

    @property
    def done(self) -> bool:
        arrived = self.state.step >= self.work.until or not self.state.running
        return arrived and bool(self.progress.pieces)

    @property
    def share_done(self) -> float:
        return 1 if self.done else self.state.step / max(1, self.work.until)

    def absorb(self, trained: Slice) -> None:
        pieces = self.progress.pieces
        if trained.records:
            pieces += (self._named(_concatenated(trained.records)),)
        self.progress = Progress(trained.state, pieces)
        self.work.state = trained.state

    def save_if_due(self) -> None:
        if time.monotonic() >= self._publish_at:
            for k in self.unwritten:
                run = self.state.run(k)
                lr, momentum = float(run.settings["lr"]), run.setting("momentum") or 0.0
                self.writers[k].publish(self._history_of(k), lr, momentum)
            self._publish_at = time.monotonic() + PUBLISH_SECONDS
        began = time.monotonic()
        if began >= self._checkpoint_at:
            self.checkpoint()
            pause = max(CHECKPOINT_SECONDS, (time.monotonic() - began) / _CHECKPOINT_SHARE)
            self._checkpoint_at = time.monotonic() + pause

    def checkpoint(self) -> None:
        Checkpoint(self.names, self.state, self._history()).write(self.folder)

    def set_aside(self) -> Group:
        """After an error: its runs with their progress, which is saved."""
        if not self.state.step:
            return Group(self.runs)
        self.checkpoint()
        return Group(self.runs, self.progress)

    @np.errstate(all="ignore")  # diverged runs are full of infinities
    def write_runs(self) -> list[Group]:
        """Write the runs as they stand. Those whose `auto` rate diverged are returned instead."""
        if self._is_one_leg and self.done and len(self.runs) > 1:
            self.checkpoint()  # or a crash would leave runs unequally far, to go on in new company
        endings = {k: self._ending(k) for k in self.unwritten}
        scores = results.final_scores(self.problem, endings)
        retries = []
        for k, ending in endings.items():
            lr = float(ending.state.settings["lr"])
            chosen = self.configs[k].optimizer.lr == "auto"
            if chosen and ending.stop == Stop.DIVERGED and lr > _LOWEST_RETRY:
                retries.append(Group([self.runs[k]], lr=lr * _RETRY_FACTOR))
            else:
                result = results.result(self.setup, self.configs[k], ending, scores.get(k))
                model = results.stored_model(self.setup, ending, self.origin)
                self.writers[k].save(result, ending.history, model, self.setup.data.roles)
            self.unwritten.remove(k)
        if self.done:
            checkpoints.remove(self.folder, self.names)
        return retries

    def _work(self, pause_at: int | None) -> Work:
        recipe = self.recipes[0]
        epochs = recipe.train.row_from(pause_at)
        unchosen = self.state.settings["lr"].isnan().nonzero().flatten().tolist()
        for each in (recipe, *(self.recipes[k] for k in unchosen)):
            check_recipe(self.problem, each)  # also finds the user's code, which a worker could not
        bounds = {k: (self.recipes[k], self.setup.bound(self.recipes[k])) for k in unchosen}
        return Work(recipe, self.state, epochs * recipe.steps_per_epoch(self.problem), bounds)

    def _ending(self, k: int) -> Ending:
        return Ending(self.problem, self.recipes[k], self.state.run(k), self._history_of(k))

    def _take_up_stored_state(self) -> None:
        """Give a stored state what it lacks, and refuse one that the code no longer fits."""
        state, network = self.state, self.problem.network
        if state.theta.shape[1] != network.size:
            reason = "The model no longer has the shape of its stored weights. Restore its code."
            raise Unfinished(reason, self.folder)
        fresh = first_state(self.setup, self.recipes, state.seed.tolist())
        state.settings = {key: state.settings.get(key, v) for key, v in fresh.settings.items()}
        state.draws = state.draws or fresh.draws
        state.theta, state.kept = state.theta.to(network.dtype), state.kept.to(network.dtype)
        if self.problem.runs_code and state.running:
            self._refuse_changed_code(self._ending(state.running[0]))

    def _refuse_changed_code(self, ending: Ending) -> None:
        problem = self.problem
        kept = ending.state.kept.to(problem.train.x.device)
        then = ending.history["train_loss"][ending.kept_row]
        now = problem.measure(kept, ending.recipe.measured(problem)["train"], metrics=())["loss"][0]
        if abs(now - then) > _SAME_LOSS * (abs(then) + _SAME_LOSS * abs(problem.baseline)):
            code = " or ".join(filter(None, (problem.network.code, problem.loss.code)))
            reason = f"{code} has changed: stored weights had a loss of {then:.6g}, now {now:.6g}."
            raise Unfinished(f"{reason} Restore its code.", self.folder)

    def _history(self) -> History:
        if len(self.progress.pieces) > 1:
            self.progress = replace(self.progress, pieces=(_concatenated(self.progress.pieces),))
        return self.progress.pieces[0]

    def _history_of(self, k: int) -> History:
        """One run's rows, up to its stop."""
        columns, state = self._history(), self.state
        end = None
        if state.stop[k]:
            end = columns["epoch"][:, k].searchsorted(int(state.stop_epoch[k]), "right")
        unknown = "gap" if state.floor[k].isnan() else None
        return {name: values[:end, k] for name, values in columns.items() if name != unknown}

    @np.errstate(all="ignore")
    def _named(self, records: Records) -> History:
        """With a column for each weight, in the data's own units, in place of `theta`."""
        theta = records.pop("theta", None)
        if theta is not None:
            own, schema = self.setup.own_weights(theta), self.setup.data.schema
            names = [*(f"weight/{name}" for name in schema.inputs), "bias"]
            for c in range(schema.outputs):
                suffix = f"/{schema.classes[c]}" if schema.classes and schema.outputs > 1 else ""
                records |= {name + suffix: own[..., c, d] for d, name in enumerate(names)}
        return records


def _concatenated(pieces: Collection[History]) -> History:
    """With the last piece's columns. Stored rows may lack some, which are NaN there."""
    *_, last = pieces
    return {
        name: np.concatenate(
            [p[name] if name in p else np.full_like(p["epoch"], np.nan) for p in pieces]
        )
        for name in last
    }
