"""Turns a run's ending into its result and its stored model."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner import usercode
from runner.analysis import scores
from runner.analysis.optimum import Solution
from runner.analysis.result import METRIC_PREFIXES, Result
from runner.analysis.scores import Scores
from runner.config.schema import Config
from runner.data.scaling import Scaling
from runner.parts.metrics import Scale
from runner.runs.ending import Ending
from runner.runs.judging import evidence_on, judgement
from runner.runs.setup import Setup
from runner.store.history import NUMBER_FORMATS
from runner.store.model import StoredModel
from runner.tables.table import Array
from runner.training import cost
from runner.training.problem import Problem


def final_scores(problem: Problem, endings: dict[int, Ending]) -> dict[int, Scores]:
    """Of the runs that finished, all at once."""
    finished = {k: ending.theta for k, ending in endings.items() if ending.status == "finished"}
    if not finished:
        return {}
    found = scores.of_runs(problem, torch.stack(list(finished.values())))
    return dict(zip(finished, found, strict=True))


def result(setup: Setup, config: Config, ending: Ending, scored: Scores | None) -> Result:
    data, problem, history = setup.data, ending.problem, ending.history
    metrics: dict[str, float | None] = {
        name: _as_in_history(values[ending.row], problem)
        for name, values in history.items()
        if name.startswith(METRIC_PREFIXES)
    }
    if scored:
        measured = ending.recipe.measured(problem)
        sampled = tuple(name for name, rows in measured.items() if rows is not problem.splits[name])
        for name, value in scored.values.items():
            if name not in metrics or name.startswith(sampled):
                metrics[name] = value
    evidence = evidence_on(setup, config, ending, metrics)
    judged_on = "val" if "val" in data.y else "train"
    return Result(
        status=ending.status,
        epochs=int(history["epoch"][-1]),
        lr=ending.state.setting("lr"),
        momentum=ending.state.setting("momentum"),
        weight_decay=ending.state.setting("weight_decay"),
        model=data.model.name,
        loss=data.loss.name,
        metrics=metrics,
        baseline=dict(setup.constant_scores),
        best_epoch=int(history["epoch"][ending.row]) if config.train.patience else None,
        stopped_by=ending.stop.name.lower() if ending.stop else None,
        classes=list(data.schema.classes) if data.schema.classes else None,
        confusion=scored.confusion if scored else None,
        rows={name: len(data.y.get(name, ())) for name in ("train", "val", "test")}
        | {"dropped": data.dropped},
        incomplete=data.incomplete,
        rows_checksum=zlib.crc32(data.y[judged_on].data, zlib.crc32(data.rows[judged_on].data)),
        rank_by=problem.rank_by,
        scales=_scales(setup),
        max_stable_lr=evidence.max_stable_lr,
        notes=setup.notes,
        alone_because=cost.alone_because(problem, ending.recipe),
        **_parameters(setup, ending, evidence.solution),
        **({} if ending.unfinished else judgement(evidence)),
    )


def stored_model(setup: Setup, ending: Ending, origin: str) -> StoredModel:
    problem, theta, scaling = ending.problem, ending.theta, ending.problem.scaling
    scene, inputs = setup.scene
    epoch = int(ending.history["epoch"][ending.row])
    frames = {e: frame[0] for e, frame in sorted(ending.state.frames.items()) if e < epoch}
    per_class = problem.network.outputs > 1
    outputs = {
        e: scaling.own_outputs(_outputs(problem, frame, inputs).double().numpy(), per_class)
        for e, frame in (frames | {epoch: theta}).items()
    }
    probe = None
    if setup.probe is not None:
        with usercode.seeded(0):
            probe = setup.probe.cpu(), _outputs(problem, theta, setup.probe)
    if problem.network.linear:  # the scaling folds into the weights
        theta = torch.from_numpy(setup.own_weights(theta)).flatten()
        scaling = replace(Scaling.identity(len(scaling.shift)), link=scaling.link)
    return StoredModel(
        setup.data.model,
        problem.network.state_dict(theta),
        setup.data.schema,
        scaling,
        origin,
        scene,
        outputs,
        ending.state,
        status=ending.status,
        seed=int(ending.state.seed),
        extras=problem.network.extras(theta),
        probe=probe,
    )


def _outputs(problem: Problem, theta: Tensor, x: Tensor) -> Tensor:
    return next(problem.outputs(theta[None].to(x.device), x))[0].cpu()


def _scales(setup: Setup) -> dict[str, Scale]:
    problem = setup.problem
    scales = {metric.name: metric.scale(problem.classes) for metric in problem.metrics}
    loss = Scale("loss", higher_is_better=False, unit=repr(setup.data.loss))
    return {"loss": loss, **{name: scale for name, scale in scales.items() if scale}}


def _parameters(setup: Setup, ending: Ending, solution: Solution) -> dict[str, Any]:
    """A linear model's weights and bias, beside the best and the true ones where known."""
    problem, truth = setup.problem, setup.data.source.truth
    if not problem.network.linear:
        return {}
    found = _by_input(setup, setup.own_weights(ending.theta))
    if solution.theta is not None:
        best = _by_input(setup, problem.scaling.own_weights(solution.theta))
        found["optimum"] = {"train_loss": solution.loss * problem.unit, **best}
    if truth and problem.scaling.link == "identity":
        found["truth"] = _by_input(setup, np.append(*truth)[None].astype(float))
    return found


def _by_input(setup: Setup, own: Array) -> dict[str, Any]:
    columns = [[_as_in_history(v, setup.problem) for v in column] for column in own.T.tolist()]
    *weights, bias = (column if len(column) > 1 else column[0] for column in columns)
    return {"weights": dict(zip(setup.data.schema.inputs, weights, strict=True)), "bias": bias}


def _as_in_history(value: float, problem: Problem) -> float:
    return float(NUMBER_FORMATS[problem.precision] % float(value))
