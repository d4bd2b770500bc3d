"""The plain torch loop. Its numbers are the right ones, which any other stepper must give too."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from runner import usercode
from runner.errors import CannotStack, Unrepeatable
from runner.parts import hidden_state
from runner.sources.datasets import Batches
from runner.sources.nested import Batch, agree, rows_in
from runner.tables.table import Array
from runner.training.callbacks import call_each
from runner.training.modules import Tracked
from runner.training.optimizing import Optimizers
from runner.training.problem import Columns, Problem
from runner.training.recipe import Recipe
from runner.training.scoring import Modules, autocast
from runner.training.state import State, Weights
from runner.training.stepper import Stepper
from runner.usercode import Draws

_MOST_STEPS = 32  # in a chunk, since shapes say little about what users' code costs
_SAME_WEIGHTS = 1e-3  # relative, after the same steps on another machine


class PlainRun:
    """A module and its optimizer, as anyone would train them."""

    def __init__(
        self, problem: Problem, recipe: Recipe, state: State, model: Tracked, draws: Draws
    ) -> None:
        self.objective, self.recipe = problem.objective, recipe
        self.state, self.model = state, model
        with usercode.drawing_from(draws):
            self.optimizers = Optimizers(recipe, model.module, state.settings, problem.judged[1])
            self.draws = usercode.draws()
        self.as_built = self._hidden_state()
        self.gradient_norm = np.nan  # of the last step that had it measured, before clipping

    def step(self, batches: list[Batch], count: int, wants_norm: bool) -> None:
        """Take step number `count`, counted from 1."""
        module, clip = self.model.module, self.state.settings["clip"]

        def closure() -> Tensor:
            module.zero_grad()
            loss = sum(self._backward(batch, batches) for batch in batches)
            if wants_norm:
                gradients = [p.grad.to_dense() for p in module.parameters() if p.grad is not None]
                self.gradient_norm = float(nn.utils.get_total_norm(gradients))
            if clip < torch.inf:
                nn.utils.clip_grad_norm_(module.parameters(), clip)
            return torch.as_tensor(loss)

        self.optimizers.step(closure, count)

    @torch.enable_grad()
    def _backward(self, batch: Batch, batches: list[Batch]) -> Tensor:
        with autocast(self.objective.factory.device, self.recipe.precision), self.model.in_use():
            loss = self.objective(self.model.module, batch)["loss"]
        if len(batches) > 1 and self.objective.loss.reduction != "sum":
            loss = loss * (rows_in(batch) / sum(map(rows_in, batches)))  # as in one large batch
        loss.backward()
        return loss.detach()

    def set_mode(self, training: bool) -> None:
        if training != self.model.training:
            self.model.set_mode(training)
            self.optimizers.set_mode(training)

    def load(self) -> None:
        """Go on from the state, in the mode in which it was saved."""
        state, plain = self.state, self.state.plain or {}
        self.set_mode(plain.get("training", True))
        self.model.load(state.weights)
        self.optimizers.load(state.slots, plain.get("optimizers"), state.step)
        self.draws = state.draws or self.draws

    def save(self, step: int) -> None:
        """If the objects hold more than can be stored, only the same steps lead back here."""
        state = self.state
        self.model.module.zero_grad()  # which frees memory for the copies
        at_row = state.kept_step == step and not self.model.training
        state.weights = state.kept if at_row and state.kept else self.model.weights()
        state.slots, optimizers = self.optimizers.saved()
        changed = hidden_state.changes(self.as_built, self._hidden_state())
        replays = optimizers is None or not state.weights.keys() >= set(changed)
        front = self.objective.front
        in_module = any(not path.startswith("optimizer.") for path in changed)
        if front and (in_module or state.weights.keys() - front.changing):
            raise CannotStack("changes in a way that may alter its frozen part")
        state.plain = {
            "training": self.model.training,
            "optimizers": optimizers,
            "replays": replays,
        }
        state.step, state.draws = step, self.draws

    def _hidden_state(self) -> dict[str, str]:
        trains = repr([p.requires_grad for p in self.model.module.parameters()])
        return hidden_state.of(self.model.module) | self.optimizers.hidden_state() | {".": trains}


class PlainStepper(Stepper):
    """Runs side by side. Each batch is read once, for all the runs of its seed."""

    def __init__(self, problem: Problem, recipe: Recipe, states: list[State]) -> None:
        super().__init__(problem, recipe, states)
        started = problem.objective.start([s.seed for s in states], [s.weights for s in states])
        self.runs = [PlainRun(problem, recipe, s, *m) for s, m in zip(states, started, strict=True)]
        shared = {t.data_ptr(): t for run in self.runs for t in run.model.shared.values()}
        self.shared = [(tensor, hidden_state.summary(tensor)) for tensor in shared.values()]
        replays = any(state.plain and state.plain["replays"] for state in states)
        if replays:
            self.step = 0
        start = recipe.batches_before(self.step)
        self.batches = {
            seed: Batches(problem.train, seed, recipe.batching, start, state.last_batch)
            for seed, state in {state.seed: state for state in states}.items()
        }
        if replays:
            self._replay()
        elif self.step:
            for run in self.runs:
                run.load()

    def advance(self, stop: int) -> Columns | None:
        recipe = self.recipe
        seconds = len(self.runs) * self.problem.step_seconds(recipe, 1)
        row = recipe.row_from(self.step + 1)
        stop = min(stop, row, self.chunk_end(seconds, _MOST_STEPS))
        counts = range(self.step + 1, stop + 1)
        sizes = [recipe.batches_before(n) - recipe.batches_before(n - 1) for n in counts]
        read = {
            seed: [list(islice(own, size)) for size in sizes] for seed, own in self.batches.items()
        }
        with usercode.borrowed_generators():
            for run in self.runs:
                usercode.set_draws(run.draws)
                run.set_mode(training=True)
                for count, batches in zip(counts, read[run.state.seed], strict=True):
                    run.step(batches, count, wants_norm=count in (1, row))
                run.draws = usercode.draws()
        self.step = stop
        return self.measure() if stop == row else None

    def measure(self) -> Columns:
        problem, recipe = self.problem, self.recipe
        for run in self.runs:
            run.set_mode(training=False)
        modules = Modules(problem.scoring(recipe), [run.model for run in self.runs])
        scores = {
            split: modules.scores(source, problem.logged_metrics)
            for split, source in problem.measured(recipe).items()
        }
        self._refuse_changed_frozen()
        columns = self.columns(np.array([self.step]), scores)
        judged = columns[problem.judged[0]][0].tolist()
        for k, (run, score) in enumerate(zip(self.runs, judged, strict=True)):
            if self.step and self.step % recipe.per_row == 0:
                run.optimizers.see(score, self.step)
            if (rate := run.optimizers.scheduled_rate(self.step)) is not None:
                columns["lr"][0, k] = rate
            if np.isfinite(columns["train_loss"][0, k]):  # or else it ends here, as diverged
                self._call_back(run)
        if problem.logs_gradient_norm:
            columns["gradient_norm"] = self.gradient_norms()[None]
        everyone = range(len(self.runs))
        return problem.completed(
            columns, recipe, self.states, lambda: self.weights_at((), everyone)
        )

    def gradient_norms(self) -> Array:
        return np.array([run.gradient_norm for run in self.runs])

    def weights_at(self, rows: Sequence[int], runs: Sequence[int]) -> list[Weights]:
        """There is one row, and the modules still stand at it."""
        return [self.runs[k].model.weights() for k in runs]

    def save(self) -> None:
        self._refuse_changed_frozen()
        for run in self.runs:
            run.save(self.step)
            run.state.last_batch = self.batches[run.state.seed].digest()

    def without_stopped(self) -> "PlainStepper":
        self.runs = [run for run in self.runs if not run.state.stop]
        self.states = [run.state for run in self.runs]
        self.batches = {state.seed: self.batches[state.seed] for state in self.states}
        return self

    def _call_back(self, run: PlainRun) -> None:
        if self.problem.callbacks:
            time = self.step // self.recipe.per_tick
            run.state.logged += (call_each(self.problem.callbacks, run.model.module, time),)
            if run.model.module.training:
                run.model.module.eval()

    def _refuse_changed_frozen(self) -> None:
        """The caller then trains these runs one by one."""
        if any(hidden_state.summary(tensor) != before for tensor, before in self.shared):
            raise CannotStack("changes a frozen parameter")

    def _replay(self) -> None:
        """Take the stored steps again."""
        problem, goal = self.problem, self.states[0].step
        self.problem = replace(problem, callbacks=())
        self.measure()
        while self.step < goal:
            self.advance(goal)
        self.problem = problem
        for run in self.runs:
            found, stored = run.model.weights(), run.state.weights
            tensors = (name for name, p in run.model.module.named_parameters() if name in stored)
            if not all(agree(found.get(n, ()), stored[n], _SAME_WEIGHTS) for n in tensors):
                code = self.recipe.optimizer.code or problem.objective.code
                raise Unrepeatable(
                    f"{code} keeps state that cannot be stored, and taking its steps again does "
                    "not lead to the stored weights. Start a new run."
                )
