"""Checks that runs go on with the code that they began with.

It compares numbers, not text: an edit that changes none, such as a comment, blocks nothing.
"""

import numpy as np

from runner import usercode
from runner.setup.setup import Setup
from runner.sources.datasets import BatchList
from runner.sources.nested import agree
from runner.training.plain import PlainRun
from runner.training.recipe import Recipe
from runner.training.scoring import Modules
from runner.training.state import State

Signature = dict[str, list[float]]  # by the name of the code that gave them

_STEPS, _RATE = 3, 1e-3  # that show what an optimizer does
_POINTS = 33  # of a schedule


def signature(setup: Setup, recipe: Recipe) -> Signature | None:
    """From the first batch. It also refuses, before training, what the first step would fail on."""
    problem, first = setup.problem, setup.first_batch
    found = dict(first.signature) if first else {}
    if recipe.schedule.code and not recipe.schedule.takes_optimizer:
        steps = np.linspace(0, recipe.steps, _POINTS).astype(int).tolist()
        found[recipe.schedule.code] = [recipe.rate_factor(step) for step in steps]
    if recipe.optimizer.groups or recipe.optimizer.code or recipe.schedule.takes_optimizer:
        found |= _of_optimizer(setup, recipe)
    if own := [metric for metric in problem.metrics if metric.code]:
        models = Modules.restored(problem.scoring(recipe), [0], [{}])
        scores = models.scores(BatchList([_first_batch(setup, recipe)]), own)
        found |= {str(metric.code): scores[metric.name].tolist() for metric in own}
    return {
        name: np.nan_to_num(values, posinf=0, neginf=0).tolist() for name, values in found.items()
    } or None


def changed(now: Signature | None, then: Signature | None) -> list[str]:
    """The names of the code whose numbers differ."""
    return [
        name
        for name, values in (now or {}).items()
        if not agree(values, (then or {}).get(name, values))
    ]


def _of_optimizer(setup: Setup, recipe: Recipe) -> Signature:
    problem, batch = setup.problem, _first_batch(setup, recipe)
    ((model, draws),) = problem.objective.start([0])
    recipe.optimizer.check_groups(
        name for name, p in model.module.named_parameters() if p.requires_grad
    )
    code = recipe.optimizer.code or recipe.schedule.code
    if not code:
        return {}
    state = State(0, recipe.optimizer.settings | {"lr": _RATE})
    run = PlainRun(problem, recipe, state, model, draws)
    if not recipe.optimizer.code:
        return {}
    models = Modules(problem.scoring(recipe), [model])
    losses = []
    with usercode.drawing_from(run.draws):
        for count in range(1, min(_STEPS, recipe.steps) + 1):
            run.set_mode(training=True)
            run.step([batch], count, wants_norm=False)
            run.set_mode(training=False)
            losses += models.scores(BatchList([batch]), ())["loss"].tolist()
    # The changes count in full, down to the rounding of the loss itself.
    return {code: [*np.diff(losses), *(0.1 * loss for loss in losses[:1])]}


def _first_batch(setup: Setup, recipe: Recipe) -> object:
    first = setup.first_batch
    return first.batch if first else next(setup.problem.train.training(0, recipe.batching))
