"""Gathers the evidence on a run that has ended, for its diagnosis and advice."""

from typing import Any

import torch

from runner.analysis.advice import advise
from runner.analysis.diagnosis import diagnose
from runner.analysis.evidence import Evidence, weights_are_near
from runner.analysis.optimum import Solution
from runner.config.schema import Config
from runner.runs.ending import Ending
from runner.runs.setup import Setup
from runner.training.problem import Problem
from runner.training.stopping import is_restless


def judgement(evidence: Evidence) -> dict[str, Any]:
    """The fields of a `Result` that say how the run went and what to try next."""
    diagnosis = diagnose(evidence)
    return {
        "diagnosis": diagnosis.name,
        "beats_constant": diagnosis.beats_constant,
        "explanation": diagnosis.explanation,
        "advice": advise(diagnosis.name, evidence),
    }


def evidence_on(
    setup: Setup, config: Config, ending: Ending, scores: dict[str, float | None]
) -> Evidence:
    problem, recipe = ending.problem, ending.recipe
    solution = setup.landscape.solution(recipe.optimizer.penalty)
    _, sign = problem.judged
    return Evidence(
        config=config,
        optimizer=recipe.optimizer,
        loss=problem.loss,
        rows={name: split.rows for name, split in problem.splits.items()},
        steps_per_epoch=recipe.steps_per_epoch(problem),
        restless=is_restless(problem, recipe),
        history=ending.history,
        row=ending.row,
        stop=ending.stop,
        rank_by=problem.rank_by,
        sign=sign,
        scores=scores,
        constant_scores=setup.constant_scores,
        least_losses=problem.least_losses,
        solution=solution,
        floor=float(ending.state.floor),
        optimum_score=_validation_score(problem, solution),
        near_optimum=_is_near(setup, ending, solution),
        spectra=setup.landscape.spectra,
        max_stable_lr=setup.bound(recipe).rate if recipe.schedule.is_constant else None,
    )


def _validation_score(problem: Problem, solution: Solution) -> float | None:
    if solution.theta is None or "val" not in problem.splits:
        return None
    theta = torch.from_numpy(solution.theta).reshape(1, -1).to(problem.train.y)
    metrics = [metric for metric in problem.metrics if metric.name == problem.rank_by]
    return float(problem.measure(theta, problem.splits["val"], metrics)[problem.rank_by][0])


def _is_near(setup: Setup, ending: Ending, solution: Solution) -> bool:
    if solution.theta is None or not solution.unique:
        return True
    best = setup.problem.scaling.own_weights(solution.theta)
    outputs_are_targets = setup.problem.loss.power is not None  # or else logits or logarithms
    spread = setup.data.y["train"].std() if outputs_are_targets else 1
    return weights_are_near(setup.own_weights(ending.theta), best, setup.input_sizes, spread)
