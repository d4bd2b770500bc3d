"""Turns a run's ending into its result and its stored model."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from runner.analysis.advice import advise
from runner.analysis.diagnosis import diagnose
from runner.analysis.evidence import Evidence
from runner.analysis.result import METRIC_PREFIXES, Result
from runner.config.schema import Config
from runner.data.scaling import Scaling
from runner.parts.metrics import Confusion
from runner.runs.ending import Ending
from runner.setup.setup import Setup
from runner.sources.datasets import BatchList
from runner.sources.nested import agree
from runner.sources.source import IndexedSource
from runner.store import probes
from runner.store.history import NUMBER_FORMATS
from runner.store.model import StoredModel
from runner.training.scoring import Models
from runner.training.state import Weights
from runner.training.stopping import is_restless

_SAME_LOSS = 1e-3  # relative
_NOT_ALL_STORED = (
    "The stored model scores otherwise than the module did in training, which must keep state "
    "outside its parameters and buffers. These scores are the stored model's."
)


@dataclass
class Scores:
    values: dict[str, float] = field(default_factory=dict)  # by names such as val_auc
    confusion: list[list[int]] | None = None  # on the last of the splits


def scored(
    setup: Setup, endings: dict[int, Ending], origin: str
) -> Iterator[tuple[int, Scores | None, StoredModel]]:
    """Each run's stored model, and if it finished, its scores. They are taken all at once."""
    for finished in (True, False):
        alike = {k: e for k, e in endings.items() if (e.status == "finished") == finished}
        if not alike:
            continue
        first = next(iter(alike.values()))
        seeds, weights = zip(*((e.state.seed, e.weights) for e in alike.values()), strict=True)
        models = first.problem.models(first.recipe, seeds, weights)
        scores = _final_scores(setup, first, models) if finished else {}
        for place, (k, ending) in enumerate(alike.items()):
            yield k, scores.get(place), _stored_model(setup, ending, models, place, origin)


def _final_scores(setup: Setup, ending: Ending, models: Models) -> dict[int, Scores]:
    problem, scores = setup.problem, defaultdict[int, Scores](Scores)
    counts_classes = setup.schema.classes and problem.objective.gathers
    metrics = [*problem.metrics, *([Confusion(name="confusion")] if counts_classes else [])]
    for split, source in problem.finally_scored(ending.recipe).items():
        for name, values in models.scores(source, metrics).items():
            for place, value in enumerate(values):
                if name == "confusion":
                    scores[place].confusion = value.astype(int).tolist()
                else:
                    scores[place].values[f"{split}_{name}"] = float(value)
    return scores


def result(
    setup: Setup, config: Config, ending: Ending, scored: Scores | None, plain_because: str | None
) -> Result:
    problem, recipe, history, facts = setup.problem, ending.recipe, ending.history, setup.facts

    def shown(value: float) -> float:
        return float(NUMBER_FORMATS[config.train.dtype or "float32"] % float(value))

    metrics: dict[str, float | None] = {
        name: shown(values[ending.row])
        for name, values in history.items()
        if name.startswith(METRIC_PREFIXES)
    }
    notes = setup.notes
    if scored:
        measured, final = problem.measured(recipe), problem.finally_scored(recipe)
        same_rows = tuple(split for split in final if measured[split] is final[split])
        if problem.objective.code and not _agrees(
            scored, metrics, same_rows, problem.loss_scale, setup
        ):
            same_rows, notes = (), [*notes, _NOT_ALL_STORED]
        for name, value in scored.values.items():
            if name not in metrics or not name.startswith(same_rows):
                metrics[name] = value
    evidence = _evidence(setup, config, ending, metrics)
    steps, best = int(ending.steps[-1]), int(ending.steps[ending.row]) if recipe.patience else None
    return Result(
        status=ending.status,
        epochs=steps // recipe.per_epoch if recipe.per_epoch else 0,
        steps=steps,
        unit=config.train.unit,
        axis=recipe.axis,
        lr=ending.state.settings["lr"],
        momentum=ending.state.settings.get("momentum"),
        weight_decay=ending.state.settings.get("weight_decay"),
        model=setup.model.name,
        loss=setup.loss.name,
        metrics=metrics,
        baseline=dict(setup.constant_scores),
        best_epoch=best // recipe.per_tick if best is not None and recipe.axis == "epoch" else None,
        best_step=best,
        stopped_by=ending.stop.name.lower() if ending.stop else None,
        classes=list(setup.schema.classes) if setup.schema.classes else None,
        confusion=scored.confusion if scored else None,
        rows=dict.fromkeys(("train", "val", "test"), 0)
        | evidence.rows
        | {"dropped": setup.dropped},
        batch_size=None if problem.train.own_batch_size is None else recipe.batching.size,
        as_given=setup.as_given,
        incomplete=setup.incomplete,
        rows_checksum=setup.rows_checksum,
        rank_by=problem.rank_by,
        scales=problem.scales,
        max_stable_lr=evidence.max_stable_lr,
        notes=notes,
        alone_because=plain_because,
        **facts.parameters(recipe, ending.weights, shown),
        **({} if ending.unfinished else judgement(evidence)),
    )


def judgement(evidence: Evidence) -> dict[str, Any]:
    """The fields of a `Result` that say how the run went and what to try next."""
    diagnosis = diagnose(evidence)
    return {
        "diagnosis": diagnosis.name,
        "beats_constant": diagnosis.beats_constant,
        "explanation": diagnosis.explanation,
        "advice": advise(diagnosis.name, evidence),
    }


def _agrees(
    scored: Scores, metrics: dict[str, Any], splits: tuple[str, ...], scale: float, setup: Setup
) -> bool:
    """Whether the stored weights have the losses of their history row."""
    fixed = [split for split in splits if not setup.problem.sources[split].has_state]
    then, now = ([each[f"{split}_loss"] for split in fixed] for each in (metrics, scored.values))
    return bool(np.allclose(now, then, _SAME_LOSS, _SAME_LOSS**2 * abs(scale), equal_nan=True))


def _evidence(
    setup: Setup, config: Config, ending: Ending, scores: dict[str, float | None]
) -> Evidence:
    problem, recipe, facts = setup.problem, ending.recipe, setup.facts
    return Evidence(
        config=config,
        optimizer=recipe.optimizer,
        loss=problem.loss,
        rows={name: source.rows or 0 for name, source in problem.sources.items()},
        can_split=isinstance(problem.train, IndexedSource),
        times=ending.steps / recipe.per_unit,
        steps_per_unit=recipe.per_unit,
        restless=is_restless(problem, recipe),
        history=ending.history,
        row=ending.row,
        stop=ending.stop,
        rank_by=problem.rank_by,
        sign=problem.judged[1],
        scores=scores,
        constant_scores=setup.constant_scores,
        least_losses=problem.least_losses,
        solution=facts.solution(recipe),
        floor=ending.state.floor,
        optimum_score=facts.optimum_score(recipe),
        near_optimum=facts.is_near_optimum(recipe, ending.weights),
        spectra=facts.spectra,
        max_stable_lr=facts.bound(recipe).rate if recipe.schedule.is_constant else None,
    )


def _stored_model(
    setup: Setup, ending: Ending, models: Models, place: int, origin: str
) -> StoredModel:
    state, scaling = ending.state, setup.scaling
    state_dict, extras, frozen = models.state_dict(place)
    if folded := setup.facts.in_own_units(ending.weights):
        state_dict, scaling = (
            folded,
            replace(Scaling.identity(len(scaling.shift)), link=scaling.link),
        )
    probe = probes.taken(lambda x: models.outputs(place, x), setup.sample)
    if state.stop:  # it will never go on
        state = replace(state, weights={}, slots={}, draws=None)
    return StoredModel(
        setup.model,
        state_dict,
        setup.schema,
        scaling,
        origin,
        setup.scene[0] if setup.scene else None,
        _scene_outputs(setup, ending, models, place),
        state,
        status=ending.status,
        seed=state.seed,
        as_given=setup.as_given,
        extras=_needed(extras, setup, ending, models, place),
        probe=probe,
        frozen=frozen,
    )


def _scene_outputs(
    setup: Setup, ending: Ending, models: Models, place: int
) -> dict[int, np.ndarray]:
    """By the history's time: at any frames of an animation, and last for the stored weights."""
    if setup.scene is None:
        return {}
    recipe, last, x = ending.recipe, int(ending.steps[ending.row]), setup.scene[1]
    outputs = {
        step: setup.problem.models(recipe, [ending.state.seed], [weights]).outputs(0, x)
        for step, weights in sorted(ending.state.frames.items())
        if step < last
    }
    outputs[last] = models.outputs(place, x)
    return {
        step // recipe.per_tick: setup.scaling.own_outputs(
            z.double().reshape(len(x), -1).T.squeeze(0).numpy(), z.numel() > len(x)
        )
        for step, z in outputs.items()
    }


def _needed(extras: Weights, setup: Setup, ending: Ending, models: Models, place: int) -> Weights:
    """A tensor that a module keeps may cache the rows it last saw, which must not be shared."""
    tensors = {name for name, value in extras.items() if isinstance(value, Tensor)}
    if not tensors or setup.first_batch is None:
        return extras
    batch, seeds = BatchList([setup.first_batch.batch]), [ending.state.seed] * 2
    without = {name: value for name, value in ending.weights.items() if name not in tensors}
    try:
        both = setup.problem.models(ending.recipe, seeds, [ending.weights, without])
        with_them, without_them = both.scores(batch, ())["loss"]
    except Exception:  # it cannot do without them
        return extras
    if not agree([without_them], [with_them], 1e-6):
        return extras
    return {name: value for name, value in extras.items() if name not in tensors}
