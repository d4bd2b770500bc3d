"""Training and its history, without start-up or files, against JAX and a plain torch loop."""

import math
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.timing import call, header, listed, row, secs, times
from runner import steppers
from runner.config.compose import Composer
from runner.data.load import Loader
from runner.parallel import processes, sharing
from runner.setup.cache import Setups
from runner.sweeps import grouping
from runner.sweeps.request import Request

ROWS = 4096  # few enough that runner's history scores them all, as JAX's does


def clusters(inputs, rows=ROWS):
    """Ten overlapping classes."""
    rng = np.random.default_rng(0)
    y = np.arange(rows) % 10
    centres = rng.normal(size=(10, inputs)) * 2.5 / math.sqrt(inputs)
    return (centres[y] + rng.normal(size=(rows, inputs))).astype("float32"), y


def normed():
    hidden = nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.2)
    return nn.Sequential(*hidden, nn.Linear(64, 10))


def on_clusters(inputs, runs, epochs):
    return (
        *("task=multivariate", "dataset=custom", f"dataset._target_={__name__}.clusters"),
        *(f"+dataset.inputs={inputs}", "dataset.val=0", "dataset.test=0", "loss=cross_entropy"),
        *("dataset.standardize=false", "train.batch_size=128", f"train.epochs={epochs}"),
        f"optimizer.lr=logspace(1e-4,0.03,{runs})",
    )


def mlp(widths, runs, epochs):
    title = f"MLP {'-'.join(map(str, widths))}-10, batch 128, {runs:,} rates"
    model = "model=mlp", f"model.hidden=[{listed(widths[1:])}]", "optimizer=momentum"
    return title, (*on_clusters(widths[0], runs, epochs), *model, "optimizer.momentum=0.9")


def planned(overrides):
    return Request.read(Composer(), overrides, multirun=True).grid()


def ours(overrides, repeats):
    """The seconds that a launch's stacks take on its processes, and the lowest training loss."""
    runs, setups = planned(overrides), Setups(Loader(Path.cwd()))
    stacks, setup = grouping.partition(runs, setups), setups.get(runs[0].config)
    count, threads = sharing.processes_for(stacks), torch.get_num_threads()
    lowest = multiprocessing.Array("d", len(stacks))

    def train(number, on_progress=None):
        recipes = [setup.recipe(run.config) for run in stacks[number].runs]
        states = [setup.first_state(recipe, seed=0) for recipe in recipes]
        problem, recipe = setup.stackable(recipes[0])[0], recipes[0]
        busy = int(steppers.busy_threads(problem, recipe, len(states)))
        torch.set_num_threads(1 if count > 1 else max(1, min(threads, busy)))
        steppers.new_loop(problem, recipe, states).advance(recipe.steps)
        lowest[number] = np.nanmin([math.inf, *(state.last_loss for state in states)])

    def train_all():
        left = range(len(stacks))
        if count > 1:
            left = processes.share(train, len(stacks), count, True, lambda runs: None)
        for number in left:
            train(number)

    train(0)  # compiles in this process, as JAX's first call does in its own
    return call(train_all, repeats), min(lowest)


def with_jax(overrides, repeats, tuned=False):
    from benchmarks import jax_way

    configs = [run.config for run in planned(overrides)]
    softplus = {"softplus": jax_way.tuned_softplus} if tuned else {}
    train = jax_way.sweep(configs, Loader(Path.cwd()).load(configs[0]), **softplus)
    losses = []
    return call(lambda: losses.append(train()), repeats), np.nanmin(losses[-1])


def apart(function, *arguments):
    """In a process of its own, so that neither side's threads or memory slow the other."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(title, mine, peer, theirs):
    losses = f"{mine[1]:.2g}, {theirs[1]:.2g}"
    row(title, secs(mine[0]), peer, secs(theirs[0]), times(theirs[0] / mine[0]), losses)


def training():
    header("Training alone", "Work", "runner", "Peer", "Its time", "Ratio", "Best losses")
    for runs, repeats in ((64, 7), (1024, 1)):
        title = f"blobs, {runs:,} rates"
        overrides = "task=blobs", f"optimizer.lr=logspace(1e-5,1,{runs})"
        mine = apart(ours, overrides, repeats)
        compare(title, mine, "JAX", apart(with_jax, overrides, repeats))
        compare(title, mine, "JAX, own derivative", apart(with_jax, overrides, repeats, True))
    for title, overrides in (mlp([64, 128, 128], 64, 4), mlp([16, 32], 1024, 4)):
        compare(title, apart(ours, overrides, 3), "JAX", apart(with_jax, overrides, 3))


def plain_on_gpu(runs, timed, epochs):
    """The seconds of `timed` of the runs, scaled to all, and their lowest loss."""
    x, y = (torch.tensor(values, device="cuda") for values in clusters(64))
    seconds, losses = [], []
    for rate in np.geomspace(1e-4, 0.03, timed + 1):
        began = time.perf_counter()
        model = normed().cuda()
        optimizer = torch.optim.AdamW(model.parameters(), rate)
        for _ in range(epochs):
            order = torch.randperm(len(x), device="cuda")
            for inputs, target in zip(x[order].split(128), y[order].split(128), strict=True):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(inputs), target).backward()
                optimizer.step()
            with torch.no_grad():
                losses.append(nn.functional.cross_entropy(model.eval()(x), y).item())
            model.train()
        seconds.append(time.perf_counter() - began)
    return sum(seconds[1:]) * runs / timed, min(losses)  # the first run warms up


def gpu():
    if not torch.cuda.is_available():
        print("\nThere is no GPU to measure.")
        return
    name = torch.cuda.get_device_name()
    header(name, "Work", "runner", "Peer", "Its time", "Ratio", "Best losses")
    sweeps = mlp([64, 128, 128], 64, 100), mlp([784, 256, 256], 64, 100), mlp([16, 32], 1024, 100)
    for title, overrides in sweeps:
        mine = apart(ours, (*overrides, "train.device=cuda"), 3)
        compare(title, mine, "JAX", apart(with_jax, overrides, 3))
    module = "model=custom", f"model._target_={__name__}.normed", "optimizer=adamw"
    mine = apart(ours, (*on_clusters(64, 32, 100), *module, "train.device=cuda"), 3)
    title = "Own module with batch norm and dropout, 32 rates"
    compare(title, mine, "plain torch, 2 runs timed", apart(plain_on_gpu, 32, 2, 100))
