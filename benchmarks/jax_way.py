"""The same sweep in JAX: `jit` of `vmap` over rates of `scan` over epochs and batches.

It takes the same rows at full float32 precision, and the same measurements at the same epochs.
"""

import math
from itertools import pairwise

import jax
import jax.numpy as jnp

jax.config.update("jax_default_matmul_precision", "highest")  # as torch computes


@jax.custom_jvp
def tuned_softplus(z):
    return jnp.logaddexp(z, 0)


tuned_softplus.defjvps(lambda tangent, _, z: tangent * jax.nn.sigmoid(z))  # spares the logarithm


def sweep(configs, data, softplus=jax.nn.softplus):
    """A function that trains, and returns each run's last training loss."""
    config, classes = configs[0], len(data.schema.classes or ())
    train, momentum = config.train, config.optimizer.momentum
    splits = [(jnp.array(data.x[s].T, "float32"), jnp.array(data.y[s], "float32")) for s in data.y]
    x, y = splits[0]
    size = train.batch_size or len(x)
    assert len(x) % size == 0, "a short last batch would need padding"

    def loss(z, y):
        if classes > 2:
            return -(jax.nn.log_softmax(z) * jax.nn.one_hot(y, classes)).sum(-1).mean()
        return (softplus(z) - y * z).mean() if classes else ((z - y) ** 2).mean()

    def measured(p, x, y):
        z = _forward(p, x)
        predicted = z.argmax(-1) if classes > 2 else z > 0
        return loss(z, y), (predicted == y).mean() if classes else None

    gradient = jax.grad(lambda p, x, y: loss(_forward(p, x), y))
    widths = [x.shape[1], *getattr(config.model, "hidden", ()), data.schema.outputs]
    start = _start(widths)

    def run(lr):
        def step(carry, batch):
            p, velocity = carry
            direction = gradient(p, *batch)
            if momentum:
                direction = velocity = jax.tree.map(
                    lambda v, g: momentum * v + g, velocity, direction
                )
            return (jax.tree.map(lambda w, d: w - lr * d, p, direction), velocity), None

        def epoch(carry, number):
            if size == len(x):
                return step(carry, (x, y))
            order = jax.random.permutation(jax.random.key(number), len(x)).reshape(-1, size)
            return jax.lax.scan(step, carry, (x[order], y[order]))

        def logged(carry, numbers):
            carry, _ = jax.lax.scan(epoch, carry, numbers)
            return carry, [measured(carry[0], *split) for split in splits]

        carry = start, jax.tree.map(jnp.zeros_like, start) if momentum else None
        return jax.lax.scan(logged, carry, jnp.arange(train.epochs).reshape(-1, train.interval))

    compiled = jax.jit(jax.vmap(run))
    rates = jnp.array([config.optimizer.lr for config in configs])
    return lambda: jax.block_until_ready(compiled(rates))[1][0][0][:, -1].tolist()


def _start(widths):
    """As `nn.Linear` draws. A single output is a vector, which XLA handles best."""
    layers = []
    for i, (inputs, outputs) in enumerate(pairwise(widths)):
        bound = 1 / math.sqrt(inputs)
        drawn = jax.random.uniform(jax.random.key(i), (inputs + 1, outputs), float, -bound, bound)
        drawn = drawn[:, 0] if outputs == 1 else drawn
        layers.append((drawn[:-1], drawn[-1]))
    return layers


def _forward(layers, x):
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]
