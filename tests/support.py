"""Shortcuts that the tests share."""

import csv
import itertools
import shutil
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import runner
from runner import usercode
from runner.config.compose import Composer
from runner.data.load import Loader
from runner.setup.cache import Setups
from runner.store.plan import Plan
from runner.sweeps import grouping
from runner.sweeps.request import Request
from runner.sweeps.training import Sweep

ROOT = Path(__file__).parents[1]
TASKS = ("linear", "multivariate", "logistic", "plane", "blobs")
_numbers = itertools.count()


@cache
def composer():
    """Shared, so that alike configs are composed once. It sees no test's ./conf."""
    return Composer()


def planned(*overrides):
    return Request.read(composer(), overrides, multirun=True).grid()


def train_all(*overrides):
    """The runs of a sweep, in the order given, without the time that pictures take."""
    folder = Path(f"trained{next(_numbers)}").absolute()
    plan = Plan(str(Path.cwd()), True, list(overrides), runs=planned(*overrides))
    usercode.search_in(Path.cwd())
    setups = Setups(Loader(Path.cwd()))
    stacks = grouping.partition(plan.runs, setups)
    folder.mkdir()
    plan.write(folder)
    Sweep(folder, plan, setups).train(stacks, {run.name for run in plan.runs})
    return sorted(runner.load(folder).runs, key=lambda run: run.folder.name)


def train(*overrides):
    (run,) = train_all(*overrides)
    assert run.status != "failed", (run.folder / "error.txt").read_text()
    return run


def data_of(*overrides):
    return Loader(Path.cwd()).load(planned(*overrides)[0].config)


def weights(run):
    return np.array([*run.weights.values(), run.bias])


def state_dict(run):
    return torch.load(run.folder / "model.pt", weights_only=True)["state_dict"]


def write_table(path, **columns):
    """Gives the overrides that train on it, with the last column as the target."""
    with open(path, "w", newline="", encoding="utf-8") as file:
        rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
        csv.writer(file).writerows([list(columns), *rows])
    return "task=table", f"dataset.path={path}", f"dataset.target={list(columns)[-1]}"


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_events(folder):
    events = EventAccumulator(
        str(folder), size_guidance={"tensors": 0}, tensor_size_guidance={"scalars": 0}
    )
    return events.Reload()


def curve(folder, tag):
    """Steps and values, as TensorBoard's own reader gives them."""
    points = read_events(folder).Tensors(tag)
    return [p.step for p in points], [float(make_ndarray(p.tensor_proto)) for p in points]


def spawn(*arguments, **options):
    command = [sys.executable, "-m", "runner", *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def shell(*arguments, **options):
    """Runs a real process. Gives its status, output and errors."""
    with spawn(*arguments, **options) as process:
        out, err = process.communicate(timeout=300)
    return process.returncode, out, err


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return found


def own_experiment(dataset="augmented"):
    """Writes mine.py. Gives the overrides that train its network on one of its datasets."""
    shutil.copy(ROOT / "tests/fixtures/experiment.py", "mine.py")
    parts = f"dataset._target_=mine.{dataset}", "model._target_=mine.Net"
    return "task=custom", *parts, *([] if "loader" in dataset else ["train.batch_size=8"])


def assert_same_histories(folder, expected, tolerance=0):
    """Of two sweeps' runs, matched by their swept values."""
    ours, theirs = (
        {repr(sorted(run.values.items())): run for run in runner.load(each).runs}
        for each in (folder, expected)
    )
    assert ours.keys() == theirs.keys()
    for key, run in theirs.items():
        assert (ours[key].status, list(ours[key].history)) == (run.status, list(run.history))
        for name, values in run.history.items():
            np.testing.assert_allclose(ours[key].history[name], values, tolerance, err_msg=name)
