"""Problems and runs that are built from plain values, without Hydra or files."""

from pathlib import Path

import numpy as np

from runner.config import schema
from runner.data.load import Loader
from runner.runs.ending import Ending
from runner.runs.first_state import first_state
from runner.runs.setup import Setups
from runner.training.loop import Loop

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
        """A stack with a run at each rate, or else at the config's own."""
        count = len(rates) or 1
        state = first_state(self.setup, [self.recipe] * count, [0] * count)
        for k, rate in enumerate(rates):
            state.settings["lr"][k] = rate
        return state

    def train(self, *rates):
        """The ending of each run."""
        loop = Loop(self.problem, self.recipe, self.start(*rates))
        pieces, endings = loop.advance(), []
        for k in range(len(loop.state)):
            state = loop.state.run(k)
            history = {name: np.concatenate([p[name][:, k] for p in pieces]) for name in pieces[0]}
            kept = history["epoch"] <= (int(state.stop_epoch) if state.stop else np.inf)
            history = {name: values[kept] for name, values in history.items()}
            endings.append(Ending(self.problem, self.recipe, state, history))
        return endings
