"""Problems and runs that are built from plain values, without Hydra or files."""

from pathlib import Path

import numpy as np

from runner.config import schema
from runner.data.load import Loader
from runner.runs import results
from runner.runs.ending import Ending
from runner.setup.cache import Setups
from runner.steppers import new_loop

PLANE = {
    "name": "multivariate",
    "rows": 60,
    "test_rows": 0,
    "weights": [2, -3],
    "bias": 1,
    "noise": 0.5,
}
MOONS = {"name": "moons", "rows": 120, "noise": 0.3}
APART = {"name": "hours", "hours": [1, 2, 3, 4], "passed": [0, 0, 1, 1], "plot_until": 5}


def config_of(dataset=PLANE, **sections):
    """By default, plain descent on a noisy plane."""
    tree = {"seed": 0, "dataset": dict(dataset)}
    names = {"model": "linear", "loss": "mse", "optimizer": "sgd"}
    tree |= {group: {"name": name} | sections.pop(group, {}) for group, name in names.items()}
    return schema.parse(tree | sections)


class Run:
    def __init__(self, dataset=PLANE, config=None, **sections):
        self.config = config or config_of(dataset, **sections)
        self.setup = Setups(Loader(Path.cwd())).get(self.config)
        self.problem, self.recipe = self.setup.problem, self.setup.recipe(self.config)

    def start(self, *rates):
        """A state at each rate, or else at the config's own."""
        states = [self.setup.first_state(self.recipe, 0) for _ in rates or [None]]
        for state, rate in zip(states, rates, strict=False):
            state.settings = state.settings | {"lr": rate}
        return states

    def loop(self, *rates):
        return new_loop(self.problem, self.recipe, self.start(*rates))

    def train(self, *rates):
        """The ending of each run."""
        loop = self.loop(*rates)
        pieces, endings = loop.advance(self.recipe.steps), []
        for k, state in enumerate(loop.saved()):
            history = {name: np.concatenate([p[name][:, k] for p in pieces]) for name in pieces[0]}
            history = self.recipe.up_to(state.watched_step, history) if state.stop else history
            endings.append(Ending(self.problem, self.recipe, state, history))
        return endings

    def results(self, *rates):
        """Each run's ending with its result."""
        endings = dict(enumerate(self.train(*rates)))
        with np.errstate(all="ignore"):
            return [
                (endings[k], results.result(self.setup, self.config, endings[k], scores, None))
                for k, scores, _ in results.scored(self.setup, endings, origin="")
            ]


def theta_of(weights):
    """Of a linear model with one output: its weights, and then its bias."""
    return np.append(weights["weight"], weights["bias"])
