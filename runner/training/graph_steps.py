"""On a GPU, a step is recorded once as a CUDA graph, and then replayed with one call."""

import warnings
from collections import Counter
from dataclasses import dataclass

import torch
from torch import Tensor

from runner import usercode
from runner.training.problem import Batch, Problem
from runner.training.recipe import Recipe
from runner.training.state import State
from runner.training.steps import Snapshot, StackedSteps

_EAGER_STEPS = 2  # of each kind before it is recorded, in which libraries set themselves up


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    batch: Batch  # the tensors that it reads
    norm: Tensor | None  # and writes


class GraphSteps(StackedSteps):
    def __init__(self, problem: Problem, recipe: Recipe, state: State) -> None:
        super().__init__(problem, recipe, state)
        self.count = torch.tensor(state.step, device=self.theta.device)
        self.stream = torch.cuda.Stream(self.theta.device)  # the default one cannot be recorded
        self.pool = torch.cuda.graph_pool_handle()
        # By kind of step: its rows, which differ in a last batch, and whether it gives a norm.
        self.taken = Counter[tuple[int, bool]]()
        self.recordings: dict[tuple[int, bool], _Recording] = {}
        self.recordable = True

    def take(self, stop: int) -> list[Snapshot]:
        outer = torch.cuda.current_stream(self.theta.device)
        self.stream.wait_stream(outer)
        with torch.cuda.stream(self.stream):
            snapshots = super().take(stop)
        self.stream.synchronize()
        return snapshots

    def step(self, batch: Batch, count: Tensor | int, wants_norm: bool) -> Tensor | None:
        kind = batch.y.shape[-1], wants_norm
        if kind not in self.recordings:
            self.taken[kind] += 1
            if not self.recordable or self.taken[kind] < _EAGER_STEPS:
                return self._counted_step(batch, wants_norm)
            if self.taken[kind] == _EAGER_STEPS:
                return self._watched_step(batch, wants_norm)
            self.recordings[kind] = self._recorded(batch, wants_norm)
        recording = self.recordings[kind]
        if recording.batch is not batch:
            recording.batch.x.copy_(batch.x)
            recording.batch.y.copy_(batch.y)
        recording.graph.replay()
        return None if recording.norm is None else recording.norm.clone()

    def _counted_step(self, batch: Batch, wants_norm: bool) -> Tensor | None:
        return super().step(batch, self.count.add_(1), wants_norm)

    def _watched_step(self, batch: Batch, wants_norm: bool) -> Tensor | None:
        """A graph replays only the GPU's work. A step that involves the CPU must stay eager."""
        mode, draws = torch.cuda.get_sync_debug_mode(), usercode.draws()
        with warnings.catch_warnings(record=True, action="always") as raised:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                norm = self._counted_step(batch, wants_norm)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        waits = any("called a synchronizing" in str(warning.message) for warning in raised)
        draws_on_cpu = usercode.has_drawn_since(draws | {"cuda": usercode.draws()["cuda"]})
        self.recordable = not (waits or draws_on_cpu)
        return norm

    def _recorded(self, batch: Batch, wants_norm: bool) -> _Recording:
        if self.batches.per_epoch > 1:
            batch = Batch(batch.x.clone(), batch.y.clone(), batch.scale)
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self.pool)
        try:
            norm = self._counted_step(batch, wants_norm)
        finally:
            graph.capture_end()
        return _Recording(graph, batch, norm)
