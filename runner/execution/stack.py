"""A stack in training, and the files that it writes for its runs."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from runner.errors import Unfinished
from runner.execution import start
from runner.execution.outcome import Outcome
from runner.execution.setup import Setup, recipe_of
from runner.store import checkpoints
from runner.store.checkpoints import Checkpoint
from runner.store.history import History
from runner.store.plan import PlannedRun
from runner.store.runs import Writer
from runner.training.loop import Rows, is_done, total_steps
from runner.training.state import State, Stop

PUBLISH_SECONDS = 2.0  # between updates for TensorBoard
CHECKPOINT_SECONDS = 3.0
_CHECKPOINT_SHARE = 0.01  # slow saves are spaced out to take no more of the time than this


@dataclass(frozen=True)
class Progress:
    """Replaced as a whole, so that an interrupt never finds the state and history out of step."""

    state: State
    parts: tuple[History, ...] = ()  # each column is (rows, runs)


class Stack:
    def __init__(
        self,
        folder: Path,
        origin: str,
        runs: list[PlannedRun],
        wanted: Collection[str],
        setup: Setup,
        progress: Progress | None = None,
    ) -> None:
        """All `runs` train, to round as they did before a crash. Only the `wanted` are written."""
        self.folder, self.origin, self.runs, self.setup = folder, origin, runs, setup
        self.names = [run.name for run in runs]
        self.unwritten = [k for k, name in enumerate(self.names) if name in wanted]
        self.weight = len(self.unwritten)
        self.configs = [run.config for run in runs]
        self.recipe = recipe_of(self.configs[0])
        self.progress = progress or Progress(start.first_state(setup, self.configs))
        if self.state.theta.shape[1] != setup.problem.network.size:
            reason = "The model no longer has the shape of its stored weights. Restore its code."
            raise Unfinished(reason, folder)
        self.writers = [Writer(folder, run, origin) for run in runs]
        self._publish_at = time.monotonic() + PUBLISH_SECONDS
        self._checkpoint_at = time.monotonic() + CHECKPOINT_SECONDS

    @property
    def state(self) -> State:
        return self.progress.state

    @property
    def done(self) -> bool:
        return bool(self.progress.parts) and is_done(self.setup.problem, self.recipe, self.state)

    @property
    def share_done(self) -> float:
        return (
            1
            if self.done
            else self.state.step / max(1, total_steps(self.setup.problem, self.recipe))
        )

    def absorb(self, state: State, rows: list[Rows]) -> None:
        parts = (
            [self._named({key: torch.cat([r[key] for r in rows]) for key in rows[0]})]
            if rows
            else []
        )
        self.progress = Progress(state, (*self.progress.parts, *parts))

    def save_if_due(self) -> None:
        if time.monotonic() >= self._publish_at:
            for k in self.unwritten:
                lr, momentum = float(self.state.lr[k]), float(self.state.momentum[k])
                self.writers[k].publish(self._history_of(k), lr, momentum)
            self._publish_at = time.monotonic() + PUBLISH_SECONDS
        if (began := time.monotonic()) >= self._checkpoint_at:
            self.checkpoint()
            pause = max(CHECKPOINT_SECONDS, (time.monotonic() - began) / _CHECKPOINT_SHARE)
            self._checkpoint_at = time.monotonic() + pause

    def checkpoint(self) -> None:
        Checkpoint(self.names, self.state, self._history()).write(self.folder)

    @np.errstate(all="ignore")  # diverged runs are full of infinities
    def write_runs(self) -> list[tuple[PlannedRun, float]]:
        """Write the runs as they stand, but return any whose `auto` rate diverged, with it."""
        states, retries = self.state.split(), []
        while self.unwritten:
            k = self.unwritten[0]
            run, config = self.runs[k], self.configs[k]
            outcome = Outcome(self.setup, config, states[k], self._history_of(k))
            lr = states[k]["lr"]
            if config.optimizer.lr == "auto" and outcome.stop == Stop.DIVERGED and lr > 1e-30:
                retries.append((run, lr))
            else:
                model = outcome.stored_model(self.origin)
                self.writers[k].save(
                    outcome.result(), outcome.history, model, self.setup.data.roles
                )
            self.unwritten.pop(0)
        if self.done:
            checkpoints.remove(self.folder, self.names)
        return retries

    def _history(self) -> History:
        parts = self.progress.parts
        if len(parts) > 1:
            whole = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            self.progress = replace(self.progress, parts=(whole,))
        return self.progress.parts[0]

    def _history_of(self, k: int) -> History:
        """One run's rows, up to its stop."""
        columns, state = self._history(), self.state
        end = None
        if state.stop[k]:
            end = columns["epoch"][:, k].searchsorted(int(state.stop_epoch[k]), "right")
        unknown = "gap" if state.floor[k].isnan() else None
        return {name: values[:end, k] for name, values in columns.items() if name != unknown}

    @np.errstate(all="ignore")
    def _named(self, rows: Rows) -> History:
        """With a column for each weight, in the data's own units, in place of `theta`."""
        theta = rows.pop("theta", None)
        columns = {name: values.numpy() for name, values in rows.items()}
        if theta is not None:
            own, schema = self.setup.own_weights(theta), self.setup.data.schema
            names = [*(f"weight/{name}" for name in schema.inputs), "bias"]
            for c in range(schema.outputs):
                suffix = f"/{schema.classes[c]}" if schema.classes and schema.outputs > 1 else ""
                columns |= {name + suffix: own[..., c, d] for d, name in enumerate(names)}
        return columns
