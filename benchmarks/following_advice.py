"""Follows the advice to its end on random problems, and sees what it does to held-out scores."""

import random
import tempfile
from collections import Counter
from contextlib import chdir
from dataclasses import dataclass

import numpy as np

import runner
from benchmarks.timing import header, row
from runner.display.text import amended

PROBLEMS, UNVALIDATED = 200, 130
MOST_ROUNDS = 10  # advice that goes on for longer counts as a loop
TEST_ROWS = 2000  # beside the table's own rows, so that the test score has little noise

# A score counts as worse if it loses this share of itself, and of a constant guess's score.
WORSE, WORSE_THAN_CONSTANT = 0.02, 0.002

KINDS = {  # rows, inputs, noise
    "small": (30, 3, 0.5),
    "wide": (60, 50, 0.5),
    "noisy": (200, 5, 3),
    "separable": (120, 4, 0),
    "plain": (500, 6, 0.3),
}


def written(path, x, y):
    names = ",".join([*(f"x{i}" for i in range(x.shape[1])), "y"])
    np.savetxt(path, np.column_stack([x, y]), "%.8g", ",", header=names, comments="")
    return f"dataset.path={path}", "dataset.target=y"


def random_problem(number):
    """Writes a table, and gives its kind and the overrides of a recipe that may well be poor."""
    choose, draw = random.Random(number).choice, np.random.default_rng(number)
    kind = list(KINDS)[number % len(KINDS)]
    rows, inputs, noise = KINDS[kind]
    mlp = number // len(KINDS) % 2

    x = draw.normal(size=(rows + TEST_ROWS, inputs))
    signal = x[:, :5] @ draw.normal(size=min(inputs, 5))
    if mlp:
        signal += np.sin(2 * x[:, 0]) + abs(x[:, 1])
    signal = (signal - signal.mean()) / signal.std()
    y = signal + noise * draw.normal(size=len(x))
    loss = choose(["mse", "mse", "l1", "huber", "quantile", "poisson", "bce", "bce", "bce"])
    if kind == "separable" or loss == "bce":
        loss, y = "bce", y > 0
    elif loss == "poisson":
        y = draw.poisson(np.exp(1 + y / y.std() / 2))
    x = x * 10 ** draw.uniform(-1, 1, inputs) + draw.normal(size=inputs)

    overrides = [
        *("task=table", *written(f"problem{number}.csv", x, y), f"loss={loss}"),
        *(f"dataset.val={0.25 * rows / len(x):.6f}", f"dataset.test={TEST_ROWS / len(x):.6f}"),
        *(["model=mlp"] if mlp else []),
    ]
    if choose(range(5)) == 0:  # the defaults
        return kind, overrides
    metrics = ["accuracy", "auc"] if loss == "bce" else ["mae"] if loss == "l1" else []
    return kind, [
        *overrides,
        f"optimizer={choose(['sgd', 'momentum', 'adam', 'adamw', 'rmsprop'])}",
        f"optimizer.lr={10 ** draw.uniform(-4.5, 0.5):.2g}",
        f"optimizer.clip={choose(['null', 'null', 'null', 1])}",
        f"scheduler={choose(['constant'] * 4 + ['cosine', 'step', 'one_cycle'])}",
        f"scheduler.warmup={choose([0, 0, 0, 5])}",
        f"train.epochs={choose([10, 50, 300])}",
        f"train.batch_size={choose(['null', 'null', 32])}",
        f"dataset.standardize={choose(['true', 'true', 'false'])}",
        f"rank_by={choose(['loss'] * 4 + metrics)}",
        *choose([[], ["optimizer.weight_decay=0"]]),
        *choose([[], ["train.patience=null", "train.tolerance=null"]]),
    ]


@dataclass
class Trail:
    """The runs from a first try to the end of the advice."""

    runs: list

    @property
    def ended(self):
        return not self.runs[-1].advice

    def change(self, split):
        """-1, 0 or 1: whether the score on these rows ends worse, the same or better."""
        first, last = self.runs[0], self.runs[-1]
        if last.status != "finished" or first.status != "finished":
            return 1 if last.status == "finished" else -1
        name, sign = f"{split}_{first.rank_by}", first.sign()
        before, after, constant = first.metrics[name], last.metrics[name], first.baseline[name]
        if before is None or after is None:  # AUC, on rows of one class
            return 0
        perfect = 1 if sign < 0 else 0
        if first.loss == "poisson":  # its least is not 0, but a gain of 1 nat a row is a large one
            perfect = constant - 1
        margin = max(WORSE * abs(before - perfect), WORSE_THAN_CONSTANT * abs(constant - perfect))
        gain = sign * (before - after)
        return 0 if abs(gain) <= margin else 1 if gain > 0 else -1


def follow(overrides, train=runner.run):
    runs = [train(*overrides)]
    while runs[-1].advice and len(runs) <= MOST_ROUNDS:
        overrides = amended(overrides, runs[-1].advice)  # as the printed command has them
        runs.append(train(*overrides))
    return Trail(runs)


def unvalidated_problem(number):
    """A linear model on inputs of random scales and correlation, with no held-out rows."""
    choose, draw = random.Random(number).choice, np.random.default_rng(number)
    rows, inputs = choose([30, 100, 300]), choose([1, 2, 5])
    x = draw.normal(size=(rows, inputs)) + choose([0, 0, 3]) * draw.normal(size=(rows, 1))
    signal = x @ draw.normal(size=inputs) + draw.normal()
    loss = choose(["mse", "half_mse", "huber", "l1", "bce"])
    if loss == "bce":
        y = (signal - signal.mean()) / signal.std() + draw.logistic(size=rows) > 0
    else:
        y = signal + choose([0.01, 1]) * draw.normal(size=rows)
    x = x * 10 ** draw.uniform(-1, choose([0, 2]), inputs) + choose([0, 0, 5])
    return [
        *("task=linear", "dataset=table", *written(f"unvalidated{number}.csv", x, y)),
        *("dataset.val=0", "dataset.test=0", "dataset.standardize=false", "dataset.whiten=false"),
        f"loss={loss}",
        f"optimizer={choose(['sgd', 'sgd', 'momentum', 'adam'])}",
        f"optimizer.lr={10 ** draw.uniform(-5, 1):.3g}",
        f"train.batch_size={choose(['null', 'null', 32])}",
        f"train.epochs={choose([10, 50, 200])}",
    ]


def halves_the_gap(overrides, train=runner.run):
    """Whether one piece of advice does. None if there is no advice, or no optimum."""
    run = train(*overrides)
    if not (run.advice and run.optimum):
        return None
    after = train(*amended(overrides, run.advice))
    gap = run.history["gap"][0] if run.status == "diverged" else run.metrics["gap"]
    return after.status == "finished" and after.metrics["gap"] <= gap / 2


def advice():
    trails = {}
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for number in range(PROBLEMS):
            kind, overrides = random_problem(number)
            trail = follow(overrides)
            model = "MLP" if "model=mlp" in overrides else "linear"
            for group in (kind, model, "all"):
                trails.setdefault(group, []).append(trail)
        halved = Counter(halves_the_gap(unvalidated_problem(n)) for n in range(UNVALIDATED))

    header(
        "Following the advice to its end",
        *("Problems", "Count", "Advised", "Loops", "Most rounds"),
        *("Validation: better, worse", "Test: better, worse"),
    )
    for group in (*KINDS, "linear", "MLP", "all"):
        advised = [trail for trail in trails[group] if len(trail.runs) > 1]
        changes = [Counter(trail.change(split) for trail in advised) for split in ("val", "test")]
        row(
            *(group, len(trails[group]), len(advised), sum(not t.ended for t in advised)),
            max(len(trail.runs) - 1 for trail in trails[group]),
            *(f"{counts[1]}, {counts[-1]}" for counts in changes),
        )
    advised = halved[True] + halved[False]
    print(f"\nWithout validation rows, advice halved the gap in {halved[True]} of {advised}.")
