"""Scores models on a split. Each batch is read once, whatever the number of runs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from runner import usercode
from runner.parts.hidden_state import is_storable
from runner.parts.metrics import Metric
from runner.sources.nested import Batch, mapped, rows_in, tensors_in
from runner.sources.source import Source
from runner.tables.table import Array
from runner.training.meaning import Meaning
from runner.training.modules import Tracked
from runner.training.objective import Objective
from runner.training.state import Weights

Scores = dict[str, Array]  # by name, with a value for each run

# Calls a function with a run's module and its part of any further tensors, for one run or several.
# What it returns, and those tensors, have an axis of runs first.
Each = Callable[..., Any]


class Models(Protocol):
    """The models of some runs, in eval mode."""

    def scores(self, source: Source, metrics: Sequence[Metric]) -> Scores: ...

    def outputs(self, run: int, x: Tensor) -> Tensor:
        """(N, ...), on the CPU."""

    def state_dict(self, run: int) -> tuple[dict[str, Any], Weights, list[str]]:
        """With the run's weights that this leaves out, and the entries that never changed."""


def autocast(device: torch.device, precision: str | None) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")


@dataclass(frozen=True)
class Scoring:
    objective: Objective
    meaning: Meaning | None
    batch_size: int
    unit: float
    precision: str | None

    @np.errstate(all="ignore")  # diverged runs are full of infinities
    def __call__(self, groups: Sequence[Each], source: Source, metrics: Sequence[Metric]) -> Scores:
        """Users' code may draw even here. Every run gets the same draws, which are not its own."""
        tallies = [_Tally(self, each, metrics) for each in groups]
        with usercode.borrowed_generators(), torch.set_grad_enabled(self.objective.needs_grad):
            for number, batch in enumerate(source.in_order(self.batch_size)):
                for tally in tallies:
                    usercode.reseed(number)
                    with autocast(self.objective.factory.device, self.precision):
                        tally.add(batch)
            totals = [tally.total() for tally in tallies]
        return {name: np.concatenate([total[name] for total in totals]) for name in totals[0]}


@dataclass
class _Tally:
    """Outputs are gathered where they fit, so that a loss or metric sees the whole split.

    Otherwise each batch is a piece with scores of its own, which are pooled by their rows.
    """

    scoring: Scoring
    each: Each
    metrics: Sequence[Metric]
    gathered: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # outputs and target
    pieces: dict[str, list[tuple[Array, int]]] = field(default_factory=lambda: defaultdict(list))

    def add(self, batch: Batch) -> None:
        objective = self.scoring.objective
        if not objective.gives_outputs:
            self._note(self.each(lambda module: objective(module, batch)), rows_in(batch))
            return
        x, target = objective.prepared(batch)
        outputs = self.each(lambda module: objective.loss.outputs_of(module, x, target)).detach()
        if self.gathered and self.gathered[0][0].shape[2:] != outputs.shape[2:]:
            self._end_piece()
        self.gathered.append((outputs, target))
        if not objective.gathers:
            self._end_piece()

    def total(self) -> Scores:
        if self.gathered:
            self._end_piece()
        total, by_name = {}, {metric.name: metric for metric in self.metrics}
        for name, pieces in self.pieces.items():
            values, rows = (np.array(each) for each in zip(*pieces, strict=True))
            if len(pieces) == 1:
                total[name] = values[0]
            elif name in by_name:
                total[name] = by_name[name].pooled(values, rows)
            elif name == "loss" and self.scoring.objective.loss.reduction == "sum":
                total[name] = values.sum(0)
            else:
                total[name] = np.average(values, 0, rows)
        return total | {"loss": total.get("loss", np.array([np.nan])) * self.scoring.unit}

    def _end_piece(self) -> None:
        loss, meaning = self.scoring.objective.loss, self.scoring.meaning
        outputs = torch.cat([outputs for outputs, _ in self.gathered], 1)
        target = torch.cat([target for _, target in self.gathered])
        self.gathered = []
        precise = not all(metric.every_row for metric in self.metrics)
        answers = meaning.answers(outputs, target, precise) if meaning else None
        rows = len(answers.y) if answers else len(target)
        if not rows:  # all its targets are ignored
            return
        self._note({"loss": self.each(lambda _, z: loss(z.clone(), target.clone()), outputs)}, rows)
        for metric in self.metrics:
            self.pieces[metric.name].append((metric.of(answers, outputs, target), rows))

    def _note(self, scores: dict[str, Tensor], rows: int) -> None:
        for name, values in scores.items():
            self.pieces[name].append((values.detach().double().cpu().numpy(), rows))


def alone(model: Tracked, function: Callable[..., Any], *tensors: Tensor) -> Any:
    """The `Each` of one real module."""
    with model.in_use():
        found = function(model.module, *(tensor[0] for tensor in tensors))
    return mapped(lambda tensor: tensor[None], found)


@dataclass
class Modules:
    """A real module for each run."""

    scoring: Scoring
    models: list[Tracked]

    @classmethod
    def restored(
        cls, scoring: Scoring, seeds: Sequence[int], weights: Sequence[Weights]
    ) -> "Modules":
        models = [model for model, _ in scoring.objective.start(seeds, weights)]
        for model, own in zip(models, weights, strict=True):
            model.set_mode(training=False)
            model.load(own)
        return cls(scoring, models)

    def scores(self, source: Source, metrics: Sequence[Metric]) -> Scores:
        return self.scoring([partial(alone, model) for model in self.models], source, metrics)

    @torch.no_grad()
    def outputs(self, run: int, x: Tensor) -> Tensor:
        module, prepared = self.models[run].module, self.scoring.objective.prepared
        with usercode.seeded(0):
            pieces = [module(prepared(piece)) for piece in x.split(self.scoring.batch_size)]
            return torch.cat([torch.atleast_1d(piece) for piece in pieces]).cpu()

    def state_dict(self, run: int) -> tuple[dict[str, Any], Weights, list[str]]:
        model = self.models[run]
        entries, changed = model.module.state_dict(), model.changed()
        addresses = {value.data_ptr() for value in tensors_in(changed) if not value.is_sparse}
        frozen = [
            name
            for name, value in entries.items()
            if isinstance(value, Tensor)
            and not value.is_sparse
            and value.data_ptr() not in addresses
        ]
        extras = {name: value for name, value in changed.items() if name not in entries}
        storable = {name: value for name, value in entries.items() if is_storable(value)}
        on_cpu = partial(mapped, lambda tensor: tensor.detach().cpu())
        return on_cpu(storable), on_cpu(extras), frozen
