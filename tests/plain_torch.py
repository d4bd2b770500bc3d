"""A plain torch loop, seeded as the manual says. It imports nothing of runner."""

import random
import zlib
from contextlib import contextmanager
from itertools import count, islice

import numpy as np
import torch
from torch.utils.data import default_collate


def reseed(seed):
    for each in (random.seed, np.random.seed, torch.manual_seed):
        each(seed)


@contextmanager
def seeded(seed):
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng():
        reseed(seed)
        yield
    random.setstate(python)
    np.random.set_state(numpy)


def shuffled(rows, seed, epoch):
    """The order of an epoch's rows."""
    generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} epoch {epoch}".encode()))
    return torch.randperm(rows, generator=generator)


def batches(dataset, size, seed=0):
    """Without end. `dataset` is a Dataset, a tensor or a tuple of tensors."""
    if isinstance(dataset, tuple):
        dataset = torch.utils.data.TensorDataset(*dataset)
    numbers = count()
    for epoch in count():
        for rows in shuffled(len(dataset), seed, epoch).split(size):
            with seeded(zlib.crc32(f"{seed} batch {next(numbers)}".encode())):
                batch = default_collate([dataset[row] for row in rows.tolist()])
            yield batch


def supervised(criterion):
    return lambda model, batch: criterion(model(batch[0]), batch[1])


def trained(build, objective, optimizer, stream, steps, seed=0, scheduler=None, clip=None):
    """`optimizer` takes the module, and `scheduler` the optimizer. Either is stepped each batch."""
    reseed(seed)
    model = build()
    stepper = optimizer(model)
    schedule = scheduler and scheduler(stepper)
    for batch in islice(stream, steps):
        stepper.zero_grad()
        loss = objective(model, batch)
        (loss["loss"] if isinstance(loss, dict) else loss).backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
        stepper.step()
        if schedule:
            schedule.step()
    model.eval()
    return model


def adamw(lr, **options):
    return lambda model: torch.optim.AdamW(model.parameters(), lr, **options)


def assert_same_weights(found, expected, tolerance=1e-4):
    torch.testing.assert_close(
        dict(found.state_dict()), dict(expected.state_dict()), rtol=tolerance, atol=tolerance
    )
