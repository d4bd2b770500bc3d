"""Every tensor is on the device that was asked for, and the numbers are the CPU's."""

import pytest
from plain_torch import assert_same_weights
from pretend_device import pretending
from support import train_all

from tests.training import test_shared_work as own

pytestmark = pytest.mark.usefixtures("blank_pictures")

CASES = {
    "features": own.line(own.Pretrained, [("kind", "dropout")], epochs=1),
    "statistics": own.line(own.Pretrained, [("kind", "statistics")], epochs=1),
    "attention": own.line(own.Drawing, [], epochs=1),
    "recurrent": own.line(own.Recurrent, [("kind", "GRU")], epochs=1),
    "plain": (*own.line(own.Recurrent, [("kind", "RNN")], epochs=1), "train.accumulate=2"),
    "groups": (
        *own.line(own.Recurrent, [("kind", "RNN")], epochs=1),
        *("optimizer.groups=[{match:'head.*',lr_scale:3}]", "optimizer.clip=1", "scheduler=cosine"),
    ),
    "built in": ("task=moons", "train.epochs=3", "train.batch_size=100"),
    "linear": ("task=linear", "train.epochs=3"),
    "seeds": ("task=multivariate", "train.epochs=1", "train.batch_size=500", "seed=0,1"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_sweep_on_another_device(monkeypatch, name):
    overrides = *CASES[name], "optimizer.lr=0.001,0.002"
    expected = train_all(*overrides)
    with pretending(monkeypatch):
        found = train_all(*overrides)
    for run, on_cpu in zip(found, expected, strict=True):
        assert (run.status, run.error) == ("finished", None)
        assert run.alone_because == on_cpu.alone_because
        assert_same_weights(run.module(), on_cpu.module())
