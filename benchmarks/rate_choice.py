"""On ten problems: the trend's rate and `optimizer.lr=auto`, against the best of 13 rates."""

import math
import tempfile
import time
import warnings
from dataclasses import replace
from itertools import islice
from pathlib import Path
from unittest import mock

import lightning
import numpy as np
import torch
from lightning.pytorch.tuner import Tuner

import runner
from benchmarks import lightning_way
from benchmarks.rate_problems import CASES
from benchmarks.timing import header, row, times
from benchmarks.training_alone import planned
from runner import steppers
from runner.data.load import Loader
from runner.setup.cache import Setups
from runner.training.recipe import Recipe
from runner.tuning import trial
from runner.tuning.choice import choose_rate

SEEDS = (0, 1, 2)
CLOSE = 0.03


class Large:
    """A problem at four times the largest swept value. It trains without writing files."""

    def __init__(self, case):
        self.case = case
        self.config = planned([*case.overrides, f"{case.key}={4 * case.largest}"])[0].config
        self.setup = Setups(Loader(Path.cwd())).get(self.config)
        self.problem = self.setup.problem
        self.recipe = Recipe.of(self.config, self.problem.train, self.problem.least_rows)

    def loss(self, rate, seed):
        state = self.setup.first_state(self.recipe, seed)
        state = replace(state, settings=state.settings | {"lr": rate})
        rows = steppers.new_loop(self.problem, self.recipe, [state]).advance(self.recipe.steps)
        return math.inf if state.stop else float(rows[-1]["val_loss"][-1, 0])

    def mean_loss(self, rates):
        """With a rate for each seed, or one for all."""
        rates = np.broadcast_to(rates, len(SEEDS)).tolist()
        return math.inf if None in rates else np.mean(list(map(self.loss, rates, SEEDS)))

    def best(self):
        rates = np.geomspace(self.case.lowest_rate, 1000 * self.case.lowest_rate, 13)
        return min((self.mean_loss(rate), rate) for rate in rates)

    def automatic_rate(self, seed):
        """As for a long run, to which the time that a search may always take adds nothing."""
        problem, _ = self.setup.stackable(self.recipe)
        start, bound = (
            self.setup.first_state(self.recipe, seed),
            self.setup.facts.bound(self.recipe),
        )
        with mock.patch.object(trial, "_FREE_SECONDS", 0):
            return choose_rate(problem, self.recipe, start, bound)

    def lightnings_rate(self, seed):
        """With `lr_find`'s defaults, from the same start and on the same batches."""
        with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
            options = {"default_root_dir": scratch, "gradient_clip_val": self.config.optimizer.clip}
            trainer = lightning_way.trainer(1, logger=False, **options)
            batches = list(islice(self.problem.train.training(seed, self.recipe.batching), 101))
            return Tuner(trainer).lr_find(Module(self, seed), iter(batches)).suggestion()


class Module(lightning.LightningModule):
    def __init__(self, large, seed):
        super().__init__()
        self.objective, self.own, self.lr = large.problem.objective, large.config.optimizer, 1e-3
        self.network = self.objective.start([seed])[0][0].module.train()

    def training_step(self, batch, index):
        return self.objective(self.network, batch)["loss"]

    def configure_optimizers(self):
        if self.own.code:
            return torch.optim.RMSprop(self.parameters(), self.lr)
        if str(self.own) == "adamw":
            return torch.optim.AdamW(self.parameters(), self.lr)
        return torch.optim.SGD(self.parameters(), self.lr, self.own.momentum)


def small_sweep(case, folder):
    return runner.sweep(
        *case.overrides,
        f"{case.key}={case.largest // 4},{case.largest // 2},{case.largest}",
        f"optimizer.lr=logspace({case.lowest_rate},{1000 * case.lowest_rate},7)",
        "seed=0,1",
        f"hydra.sweep.dir={folder}",
    )


def predicted_and_reused(case):
    with tempfile.TemporaryDirectory() as scratch:
        sweep = small_sweep(case, f"{scratch}/sweep")
        found, key = sweep.verdict["rate_trend"], case.key.lstrip("+")
        bests = (contender["setting"] for contender in sweep.verdict["at_best_rate"])
        reused = next(best["optimizer.lr"] for best in bests if best[key] == case.largest)
        if found["exponent"] is None:
            return None, None, reused
        return found["exponent"], sweep.rate_for(4 * case.largest), reused


def timed(function, *arguments):
    began = time.process_time()
    return function(*arguments), time.process_time() - began


def measure(case):
    """The cells of its rows in the two tables, and how far each choice is behind the best."""
    large = Large(case)
    best, best_rate = large.best()
    exponent, predicted, reused = predicted_and_reused(case)
    automatic, searching = timed(lambda: [large.automatic_rate(seed) for seed in SEEDS])
    automatic_loss, training = timed(large.mean_loss, automatic)
    found = [large.lightnings_rate(seed) for seed in SEEDS]
    losses = [*map(large.mean_loss, (predicted, reused)), automatic_loss, large.mean_loss(found)]
    behind = np.array(losses) / best - 1
    cells = list(map(outcome, (predicted, reused, automatic, found), behind))
    values = f"{case.key.rpartition('.')[2]} {case.largest // 4} to {case.largest}"
    power = "" if exponent is None else f"{exponent:.2f}"
    return (
        [case.name, values, power, f"{best_rate:.2g}", *cells[:2]],
        [case.name, f"{best:.4g}", cells[2], times(1 + searching / training), cells[3]],
        behind,
    )


def outcome(rates, behind):
    rates = np.ravel(rates).tolist()
    if None in rates:
        return "none given"
    return f"{np.median(rates):.2g}: " + (f"{behind:+.1%}" if behind < math.inf else "diverged")


def trend():
    torch.set_num_threads(1)
    trends, searches, behind = zip(*map(measure, CASES), strict=True)
    close = [f"{count} of {len(CASES)}" for count in (np.array(behind) <= CLOSE).sum(0)]
    header("The trend", "Problem", "Swept", "Power", "Best rate at 4x", "Predicted", "Reused")
    for cells in (*trends, [f"Within {CLOSE:.0%}", "", "", "", *close[:2]]):
        row(*cells)
    header("The automatic rate", "Problem", "Best loss", "`auto`", "Its cost", "`lr_find`")
    for cells in (*searches, [f"Within {CLOSE:.0%}", "", close[2], "", close[3]]):
        row(*cells)
