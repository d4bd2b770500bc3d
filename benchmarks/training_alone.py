"""Training and its history, without start-up or files, against JAX and a plain torch loop."""

import math
from pathlib import Path

import jax
import jax.numpy as jnp
import torch
from torch import nn

from benchmarks.timing import call, header, listed, row, secs, times
from runner.config.compose import Composer
from runner.data.load import Loader
from runner.execution import grouping, start
from runner.execution.request import Request
from runner.execution.setup import Setups, recipe_of
from runner.execution.workers import Work, in_process
from runner.training.loop import is_done

MLP = (
    *("task=multivariate", "model=mlp", "loss=mse", f"dataset.weights=[{listed([1] * 16)}]"),
    *("dataset.rows=256", "dataset.test_rows=0", "train.batch_size=null"),
    *("train.epochs=2000", "train.log_every=20"),
)


def prepared(*overrides):
    """The jobs, their stacks and their setup."""
    jobs = Request.read(Composer(), overrides, multirun=True).grid()
    setups = Setups(Loader(Path.cwd()))
    return jobs, grouping.partition(jobs, setups), setups.get(jobs[0].config)


def ours(stacks, setup):
    """The same slices, on the same threads, as a launch takes."""
    recipe, alone = recipe_of(stacks[0][0].config), len(stacks) == 1
    starts = [start.first_state(setup, [job.config for job in stack]) for stack in stacks]

    def train():
        states = starts
        with in_process() as workers:
            while states:
                futures = [
                    workers.submit(setup.problem, Work(recipe, s, {}, alone)) for s in states
                ]
                states = [future.result()[0] for future in futures]
                states = [s for s in states if not is_done(setup.problem, recipe, s)]

    return train


def with_jax(jobs, setup, forward, loss, parameters):
    """`jit` of `vmap` over rates of `scan` over epochs, measuring where runner does."""
    config, classifies = jobs[0].config, setup.problem.classifies
    splits = [
        (jnp.array(s.x[:-1].T.numpy()), jnp.array(s.y.numpy()))
        for s in setup.problem.splits.values()
    ]
    momentum, train = config.optimizer.momentum, config.train
    gradient = jax.grad(lambda p: loss(forward(p, splits[0][0]), splits[0][1]))

    def run(lr):
        def step(carry, _):
            p, velocity = carry
            velocity = (
                jax.tree.map(lambda v, g: momentum * v + g, velocity, gradient(p))
                if momentum
                else gradient(p)
            )
            return (jax.tree.map(lambda w, v: w - lr * v, p, velocity), velocity), None

        def logged(carry, _):
            carry, _ = jax.lax.scan(step, carry, length=train.interval)
            outputs = [(forward(carry[0], x), y) for x, y in splits]
            accuracies = [((z > 0) == y).mean() for z, y in outputs if classifies]
            return carry, ([loss(z, y) for z, y in outputs], accuracies)

        carry = parameters, jax.tree.map(jnp.zeros_like, parameters)
        return jax.lax.scan(logged, carry, length=train.epochs // train.interval)

    compiled, rates = jax.jit(jax.vmap(run)), jnp.array([job.config.optimizer.lr for job in jobs])
    return lambda: jax.block_until_ready(compiled(rates))


@jax.custom_jvp
def softplus(z):
    return jnp.logaddexp(z, 0)


softplus.defjvps(lambda tangent, _, z: tangent * jax.nn.sigmoid(z))  # spares JAX the logarithm


def plain_mlp(setup):
    x, y = setup.problem.train.x[:-1].T.contiguous(), setup.problem.train.y[:, None]
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))
    optimizer, threads = torch.optim.SGD(model.parameters(), 1e-3), torch.get_num_threads()
    torch.set_num_threads(1)
    for _ in range(2000):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
    torch.set_num_threads(threads)


def training():
    header("Training alone", "Work", "runner", "Peer", "Its time", "Ratio")

    def compare(title, seconds, peer, theirs):
        row(title, secs(seconds), peer, secs(theirs), times(theirs / seconds))

    for runs in (64, 1024):
        jobs, stacks, setup = prepared("task=blobs", f"optimizer.lr=logspace(1e-5,1,{runs})")
        repeats = 7 if runs == 64 else 1
        seconds = call(ours(stacks, setup), repeats)
        for name, function in (("JAX", jax.nn.softplus), ("JAX, own derivative", softplus)):
            peer = with_jax(
                jobs,
                setup,
                lambda p, x: x @ p[0] + p[1],
                lambda z, y, function=function: (function(z) - y * z).mean(),
                (jnp.array([0.1, 0.4]), jnp.array(-0.5)),
            )
            compare(f"blobs, {runs:,} rates", seconds, name, call(peer, repeats))

    jobs, stacks, setup = prepared(*MLP, "optimizer.lr=logspace(1e-5,1e-2,64)")
    keys = jax.random.split(jax.random.key(0))
    weights = [
        jax.random.normal(k, s) / math.sqrt(s[0])
        for k, s in zip(keys, ((16, 32), (32,)), strict=True)
    ]
    peer = with_jax(
        jobs,
        setup,
        lambda p, x: jax.nn.relu(x @ p[0] + p[2]) @ p[1] + p[3],
        lambda z, y: ((z - y) ** 2).mean(),
        (*weights, jnp.zeros(32), jnp.array(0.0)),
    )
    title, seconds = "MLP 16-32-1, 256 rows, 64 rates", call(ours(stacks, setup), 7)
    compare(title, seconds, "JAX", call(peer, 7))
    compare(title, seconds, "plain torch, one run x 64", 64 * call(lambda: plain_mlp(setup)))
