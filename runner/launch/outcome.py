"""Turns one run's state and history into its result and its stored model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.analysis import scores
from runner.analysis.advice import advise
from runner.analysis.diagnosis import Evidence, diagnose
from runner.analysis.result import Result, Status
from runner.config.schema import Config
from runner.data.scaling import Scaling
from runner.data.table import Array
from runner.launch import start
from runner.launch.setup import Setup
from runner.store.history import NUMBER_FORMATS, History
from runner.store.model import StoredModel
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
        setup, data, (row, theta) = self.setup, self.setup.data, self.saved
        config, status = self.config, self.status
        solution = setup.landscape.solution(config.optimizer.penalty)
        own = setup.own_weights(theta) if setup.is_linear else None
        best = None if solution.theta is None else setup.scaling.own_weights(solution.theta)
        metrics = {
            name: self._as_in_history(values[row])
            for name, values in self.history.items()
            if name.startswith(("train_", "val_", "test_", "gap"))
        }
        evidence = Evidence(
            config=config,
            loss=setup.problem.loss,
            history=self.history,
            row=row,
            stop=self.stop,
            momentum=self.state["momentum"],
            steps_per_epoch=steps_per_epoch(setup.problem.train.rows, config.train),
            baseline=setup.problem.baseline,
            floor=self.state["floor"],
            solution=solution,
            spectra=setup.landscape.spectra,
            near_optimum=not solution.unique or self._is_near(own, best),
            max_stable_lr=start.max_stable_lr(setup, config),
        )
        more: dict[str, Any] = {}
        if status != "interrupted":
            diagnosis, explanation = diagnose(evidence)
            more |= {"diagnosis": diagnosis, "explanation": explanation}
            more["advice"] = advise(diagnosis, evidence)
        if status == "finished":
            more["confusion"] = self._score(theta, metrics)
        if own is not None:
            more |= self._named(own)
        if best is not None:
            more["optimum"] = {
                "train_loss": solution.loss * setup.problem.unit,
                **self._named(best),
            }
        if own is not None and (truth := data.source.truth):
            more["truth"] = self._named(np.append(*truth)[None].astype(float))
        return Result(
            status=status,
            epochs=int(self.history["epoch"][-1]),
            lr=self.state["lr"],
            momentum=None if config.optimizer.target else self.state["momentum"],
            model=data.model,
            loss=data.loss,
            metrics=dict(metrics),
            baseline=dict(setup.guess_scores),
            best_epoch=int(self.history["epoch"][row]) if config.train.patience else None,
            stopped_by=self.stop.name.lower() if self.stop else None,
            classes=data.schema.classes and list(data.schema.classes),  # type: ignore[arg-type]
            rows={s: len(data.y.get(s, ())) for s in ("train", "val", "test")}
            | {"dropped": data.dropped},
            max_stable_lr=evidence.max_stable_lr,
            notes=data.notes,
            incomplete=data.incomplete,
            **more,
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
            self.config.model, parts, schema, scaling, origin, scene, outputs, self.state
        )

    def _score(self, theta: Tensor, metrics: dict[str, float]) -> list[list[int]] | None:
        """Add each split's scores to `metrics`. Returns the last split's confusion matrix."""
        data = self.setup.data
        score = scores.classification if data.schema.classes else scores.regression
        for split, y in data.y.items():
            z = self.setup.outputs(theta, self.setup.problem.splits[split].x)
            metrics |= {f"{split}_{name}": float(value) for name, value in score(z, y).items()}
        return scores.confusion(z, y, len(data.schema.classes)) if data.schema.classes else None

    def _is_near(self, own: Array | None, best: Array | None) -> bool:
        """Whether no parameter's error moves the outputs by 1% of the largest contribution."""
        assert own is not None and best is not None
        sizes, data = self.setup.input_sizes, self.setup.data
        spread = 1 if data.schema.classes else data.y["train"].std()
        return bool(
            (abs(own - best) * sizes).max() <= 0.01 * max((abs(best) * sizes).max(), spread)
        )

    def _named(self, own: Array) -> dict[str, Any]:
        columns = [[self._as_in_history(value) for value in column] for column in own.T.tolist()]
        *weights, bias = (column if len(column) > 1 else column[0] for column in columns)
        return {
            "weights": dict(zip(self.setup.data.schema.inputs, weights, strict=True)),
            "bias": bias,
        }

    def _as_in_history(self, value: float) -> float:
        return float(NUMBER_FORMATS[self.config.train.dtype] % float(value))
