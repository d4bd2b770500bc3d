"""A stack in training: its runs, how far they have come, and the files that it writes for them."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from runner import steppers
from runner.runs import results
from runner.runs.ending import Ending
from runner.runs.restoring import progress_of
from runner.runs.slices import Slice, Slices
from runner.setup.setup import Setup
from runner.store import checkpoints
from runner.store.checkpoints import Checkpoint
from runner.store.history import History
from runner.store.plan import Plan, PlannedRun
from runner.store.runs import Writer
from runner.training.problem import Problem
from runner.training.state import State, Stop

PUBLISH_SECONDS = 2.0  # between updates for TensorBoard
CHECKPOINT_SECONDS = 3.0
_CHECKPOINT_SHARE = 0.01  # slow saves are spaced out to take no more of the time than this
_RETRY_FACTOR = 1 / 3  # for a rate that `auto` chose on a shortened trial and that then diverged
_LOWEST_RETRY = 1e-30  # below it, the rate is not what is wrong


class Stack:
    def __init__(
        self,
        folder: Path,
        plan: Plan,
        runs: list[PlannedRun],
        start: Checkpoint,
        setup: Setup,
        wanted: Collection[str],
        pause_at: int | None = None,
    ) -> None:
        """Only the `wanted` runs are written. It trains up to the epoch or step `pause_at`."""
        self.folder, self.origin, self.runs, self.setup = folder, plan.origin, runs, setup
        self.names = [run.name for run in runs]
        self.unwritten = [k for k, name in enumerate(self.names) if name in wanted]
        self.weight = len(self.unwritten)
        self.writers = [Writer(folder, run, plan.origin, plan.code_of(run)) for run in runs]
        self.configs = [run.config for run in runs]
        self.recipes = [setup.recipe(config) for config in self.configs]
        recipe, train = self.recipes[0], self.configs[0].train

        # Replaced as a whole, so that an interrupt never finds the states and history out of step.
        self.progress = progress_of(start, setup, self.recipes, [c.seed for c in self.configs])
        unchosen = {
            k: (self.recipes[k], setup.facts.bound(self.recipes[k]))
            for k, state in enumerate(self.states)
            if math.isnan(state.settings["lr"])
        }
        self.problem, reason = setup.stackable(recipe, alone=not (plan.sweep or unchosen))
        self.plain_because = reason if plan.sweep else None
        until = recipe.row_from(train.row_from(pause_at) * recipe.per_unit)
        self.slices = Slices(recipe, self.states, until, unchosen)
        self._is_resumable_later = bool(start.history) or pause_at is not None
        self._publish_at = time.monotonic() + PUBLISH_SECONDS
        self._checkpoint_at = time.monotonic() + CHECKPOINT_SECONDS

    @property
    def states(self) -> list[State]:
        return self.progress.states

    @property
    def step(self) -> int:
        """Of the runs that have not stopped."""
        running = (state.step for state in self.states if not state.stop)
        return min(running, default=self.slices.until)

    @property
    def done(self) -> bool:
        return self.step >= self.slices.until and bool(self.progress.rows)

    @property
    def runs_done(self) -> float:
        return self.weight * (1 if self.done else self.step / max(1, self.slices.until))

    def absorb(self, trained: Slice) -> None:
        self.progress = Slice(trained.states, [*self.progress.rows, *trained.rows])
        self.slices.states = trained.states
        if self.done:
            self.slices.loop = None  # frees its modules
            return
        if time.monotonic() >= self._publish_at:
            for k in self.unwritten:
                self.writers[k].publish(self._history_of(k), self.states[k])
            self._publish_at = time.monotonic() + PUBLISH_SECONDS
        began = time.monotonic()
        if began >= self._checkpoint_at:
            self.checkpoint().write(self.folder)
            pause = max(CHECKPOINT_SECONDS, (time.monotonic() - began) / _CHECKPOINT_SHARE)
            self._checkpoint_at = time.monotonic() + pause

    def checkpoint(self) -> Checkpoint:
        history = self._history() if self.progress.rows else {}
        return Checkpoint(self.names, [state.to_plain() for state in self.states], history)

    @np.errstate(all="ignore")  # diverged runs are full of infinities
    def write_runs(self) -> list[Checkpoint]:
        """Write the runs as they stand. Those whose `auto` rate diverged are to start again."""
        if self._is_resumable_later and self.done and len(self.runs) > 1:
            # Or a crash would leave the runs unequally far, to go on in other stacks.
            self.checkpoint().write(self.folder)
        # All are scored, written or not, since a stack of another size would round otherwise.
        shared = steppers.shares_work(self.problem, self.recipes[0], self.states)
        problem = self.problem if shared else self.setup.problem
        endings = {k: self._ending(k, problem) for k in range(len(self.runs))}
        retries = {k: retry for k in self.unwritten if (retry := self._retry(k, endings[k]))}
        self.unwritten = [k for k in self.unwritten if k not in retries]
        for k, scores, model in results.scored(self.setup, endings, self.origin):
            if k not in self.unwritten:
                continue
            reason = self.states[k].plain_because or self.plain_because
            result = results.result(self.setup, self.configs[k], endings[k], scores, reason)
            self.writers[k].save(result, endings[k].history, model, self.setup.roles)
            self.unwritten.remove(k)
        if self.done:
            checkpoints.remove(self.folder, self.names)
        return list(retries.values())

    def _retry(self, k: int, ending: Ending) -> Checkpoint | None:
        config, lr = self.configs[k], ending.state.settings["lr"]
        if config.optimizer.lr != "auto" or ending.stop != Stop.DIVERGED or lr <= _LOWEST_RETRY:
            return None
        state = self.setup.first_state(self.recipes[k], config.seed)
        lower = replace(state, settings=state.settings | {"lr": lr * _RETRY_FACTOR})
        return Checkpoint([self.names[k]], [lower.to_plain()])

    def _ending(self, k: int, problem: Problem) -> Ending:
        return Ending(problem, self.recipes[k], self.states[k], self._history_of(k))

    def _history(self) -> History:
        if len(self.progress.rows) > 1:
            self.progress = Slice(self.states, [concatenated(self.progress.rows)])
        return self.progress.rows[0]

    def _history_of(self, k: int) -> History:
        """One run's rows, up to its stop."""
        state = self.states[k]
        unknown = "gap" if math.isnan(state.floor) else None
        rows = {name: values[:, k] for name, values in self._history().items() if name != unknown}
        return self.recipes[k].up_to(state.watched_step, rows) if state.stop else rows


def concatenated(pieces: Sequence[History]) -> History:
    """With the last piece's columns. Stored rows may lack some, which are NaN there."""
    return {
        name: np.concatenate(
            [p[name] if name in p else np.full_like(p["train_loss"], np.nan) for p in pieces]
        )
        for name in pieces[-1]
    }
