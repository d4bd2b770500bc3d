"""Turns one run's state and history into its result and its stored model."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.analysis import scores
from runner.analysis.advice import advise
from runner.analysis.diagnosis import Evidence, diagnose
from runner.analysis.optimum import Solution
from runner.analysis.result import METRIC_PREFIXES, Result, Status
from runner.config.schema import Config
from runner.data.scaling import Scaling
from runner.execution import start
from runner.execution.setup import Setup
from runner.parts.metrics import CLASS_SCALES, NUMBER_SCALES, Scale
from runner.store.history import NUMBER_FORMATS, History
from runner.store.model import StoredModel
from runner.tables.table import Array
from runner.training.batches import steps_per_epoch
from runner.training.state import Stop
from runner.training.stopping import blown_up


@dataclass
class Outcome:
    setup: Setup
    config: Config
    state: dict[str, Any]
    history: History  # up to the run's stop

    @cached_property
    def stop(self) -> Stop:
        """Why it ended early. A run that blew up in its very last row has diverged too."""
        losses = self.history["train_loss"]
        if self._unfinished:
            return Stop.NOT_YET
        bar = blown_up(losses[0], self.setup.problem.baseline)
        growing = len(losses) > 1 and losses[-1] > max(bar, losses[-2])
        return Stop.DIVERGED if growing or not np.isfinite(losses[-1]) else Stop(self.state["stop"])

    @property
    def status(self) -> Status:
        if self.stop == Stop.DIVERGED:
            return "diverged"
        return "interrupted" if self._unfinished else "finished"

    @property
    def _unfinished(self) -> bool:
        return not self.state["stop"] and self.history["epoch"][-1] < self.config.train.epochs

    @cached_property
    def saved(self) -> tuple[int, Tensor]:
        """The history row and the parameters that the run ends with."""
        epochs, state = self.history["epoch"], self.state
        last, kept = len(epochs) - 1, state["kept"]
        unwatched = epochs[-1] > state["stop_epoch"]  # a last epoch between regular rows
        if self.config.train.patience:
            judged = self.history.get("val_loss", self.history["train_loss"])
            if not (unwatched and judged[-1] < state["best_loss"]):
                return int(epochs.searchsorted(state["best_epoch"])), kept
        return last, state["theta"] if unwatched else kept

    def result(self) -> Result:
        data, config, (row, _) = self.setup.data, self.config, self.saved
        evidence, rows = self._evidence(), {name: len(y) for name, y in data.y.items()}
        diagnosis, explanation = (None, []) if self._unfinished else diagnose(evidence)
        metrics = {
            name: self._as_in_history(values[row])
            for name, values in self.history.items()
            if name.startswith(METRIC_PREFIXES)
        }
        more_metrics, confusion = self._scores() if self.status == "finished" else ({}, None)
        return Result(
            status=self.status,
            epochs=int(self.history["epoch"][-1]),
            lr=self.state["lr"],
            momentum=None if config.optimizer.target else self.state["momentum"],
            model=data.model,
            loss=data.loss,
            metrics={**metrics, **more_metrics},
            baseline=dict(self.setup.guess_scores),
            best_epoch=int(self.history["epoch"][row]) if config.train.patience else None,
            stopped_by=self.stop.name.lower() if self.stop else None,
            classes=list(data.schema.classes) if data.schema.classes else None,
            confusion=confusion,
            rows={"train": 0, "val": 0, "test": 0, **rows, "dropped": data.dropped},
            rows_checksum=zlib.crc32(data.y.get("val", data.y["train"]).data),
            scales={
                "loss": Scale("loss", False, f"{data.loss} {replace(config.loss, name='')}"),
                **(CLASS_SCALES if data.schema.classes else NUMBER_SCALES),
            },
            incomplete=data.incomplete,
            max_stable_lr=evidence.max_stable_lr,
            diagnosis=diagnosis,
            explanation=explanation,
            advice=advise(diagnosis, evidence) if diagnosis else [],
            notes=data.notes,
            **self._parameters(evidence.solution),
        )

    def stored_model(self, origin: str) -> StoredModel:
        setup, (row, theta) = self.setup, self.saved
        scene, inputs = setup.scene
        epoch, scaling = int(self.history["epoch"][row]), setup.scaling
        frames = {e: frame for e, frame in sorted(self.state["frames"].items()) if e < epoch}
        outputs = {
            e: setup.outputs(frame, inputs) for e, frame in (frames | {epoch: theta}).items()
        }
        if setup.is_linear:  # the scaling folds into the weights
            theta = torch.from_numpy(setup.own_weights(theta)).flatten()
            scaling = Scaling.identity(len(scaling.shift))
        parts = {name: part.clone() for name, part in setup.problem.network.parts(theta).items()}
        schema = setup.data.schema
        return StoredModel(
            self.config.model,
            parts,
            schema,
            scaling,
            origin,
            scene,
            outputs,
            self.state,
            status=self.status,
        )

    def _evidence(self) -> Evidence:
        setup, config = self.setup, self.config
        solution = setup.landscape.solution(config.optimizer.penalty)
        return Evidence(
            config=config,
            loss=setup.problem.loss,
            history=self.history,
            row=self.saved[0],
            stop=self.stop,
            momentum=self.state["momentum"],
            steps_per_epoch=steps_per_epoch(setup.problem.train.rows, config.train),
            baseline=setup.problem.baseline,
            floor=self.state["floor"],
            solution=solution,
            spectra=setup.landscape.spectra,
            near_optimum=self._is_near(solution),
            max_stable_lr=start.max_stable_lr(setup, config),
        )

    def _is_near(self, solution: Solution) -> bool:
        """Whether no parameter's error moves the outputs by 1% of the largest contribution."""
        if solution.theta is None or not solution.unique:
            return True
        setup, data = self.setup, self.setup.data
        own, best = setup.own_weights(self.saved[1]), setup.scaling.own_weights(solution.theta)
        spread = 1 if data.schema.classes else data.y["train"].std()
        largest = max((abs(best) * setup.input_sizes).max(), spread)
        return bool((abs(own - best) * setup.input_sizes).max() <= 0.01 * largest)

    def _scores(self) -> tuple[dict[str, float], list[list[int]] | None]:
        """Each split's scores, and the last split's confusion matrix."""
        data, found = self.setup.data, {}
        classes = len(data.schema.classes or ())
        for split, y in data.y.items():
            z = self.setup.outputs(self.saved[1], self.setup.problem.splits[split].x)
            for name, value in (scores.classification if classes else scores.regression)(
                z, y
            ).items():
                found[f"{split}_{name}"] = float(value)
        return found, scores.confusion(z, y, classes) if classes else None

    def _parameters(self, solution: Solution) -> dict[str, Any]:
        """A linear model's weights and bias, beside the best and the true ones where known."""
        setup = self.setup
        if not setup.is_linear:
            return {}
        found = self._named(setup.own_weights(self.saved[1]))
        if solution.theta is not None:
            best = self._named(setup.scaling.own_weights(solution.theta))
            found["optimum"] = {"train_loss": solution.loss * setup.problem.unit, **best}
        if truth := setup.data.source.truth:
            found["truth"] = self._named(np.append(*truth)[None].astype(float))
        return found

    def _named(self, own: Array) -> dict[str, Any]:
        columns = [[self._as_in_history(value) for value in column] for column in own.T.tolist()]
        *weights, bias = (column if len(column) > 1 else column[0] for column in columns)
        return {
            "weights": dict(zip(self.setup.data.schema.inputs, weights, strict=True)),
            "bias": bias,
        }

    def _as_in_history(self, value: float) -> float:
        return float(NUMBER_FORMATS[self.config.train.dtype] % float(value))
