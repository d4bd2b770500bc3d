"""The state that a stack starts from."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from runner import usercode
from runner.runs.setup import Setup
from runner.training.recipe import Recipe
from runner.training.state import State

# How near their limit separable classes stop, as a share of a constant guess's loss. Where only
# some rows separate, the rest must still be fitted well.
_WHOLLY_SEPARATED, _PARTLY_SEPARATED = 0.01, 1e-4


def first_state(setup: Setup, recipes: Sequence[Recipe], seeds: Sequence[int]) -> State:
    """A rate of NaN is still to be chosen."""
    starts, draws = {}, None
    with usercode.borrowed_generators():
        for seed in dict.fromkeys(seeds):
            usercode.reseed(seed)
            starts[seed] = _start(setup)
            if draws is None and recipes[0].draws(setup.problem):
                draws = usercode.draws()  # training goes on from here, as a plain loop would
    settings = [recipe.optimizer.settings for recipe in recipes]
    state = State.start(torch.stack([starts[seed] for seed in seeds]), seeds, settings)
    limits = [_floor_and_goal(setup, recipe) for recipe in recipes]
    state.floor, state.goal = torch.tensor(limits, dtype=torch.float64).T.contiguous()
    state.draws = draws
    return state


def _floor_and_goal(setup: Setup, recipe: Recipe) -> tuple[float, float]:
    solution, problem = setup.landscape.solution(recipe.optimizer.penalty), setup.problem
    floor = solution.objective * problem.unit
    if not solution.separable:
        return floor, math.nan
    return floor, floor + problem.baseline * (_PARTLY_SEPARATED if floor else _WHOLLY_SEPARATED)


def _start(setup: Setup) -> Tensor:
    network = setup.problem.network
    theta = network.start()
    placed = setup.data.model.place(setup.own_weights(theta)) if network.linear else None
    if placed is not None:
        theta = torch.from_numpy(setup.problem.scaling.trained_weights(placed)).flatten()
    return theta.to("cpu", network.dtype)
