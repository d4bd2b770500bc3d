"""Compiled steps equal torch's, for every part that they can take."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import references
import torch
from in_memory import assert_equal, new_setups, train, tree

from runner.linear.kernel import stepper as linear_steps
from runner.linear.kernel.stepper import CompiledStepper
from runner.parts.loss import LOSSES
from runner.parts.losses import Squared
from runner.training.recipe import Recipe

CASES = [
    pytest.param(group, {"name": name, **case.keys}, case.kind, id=f"{name}-{i}")
    for group, parts in [
        ("loss", references.LOSSES),
        ("optimizer", references.OPTIMIZERS),
        ("scheduler", references.SCHEDULES),
    ]
    for name, cases in parts.items()
    for i, case in enumerate(cases)
    if case.kind != "three" and name != "cross_entropy"
    if name not in ("custom", "objective") or group == "scheduler"
]


@pytest.fixture
def compiled(monkeypatch):
    """Trains as `train` does, but in a kernel however short the work is."""

    def call(*configs, expect_kernel=True, **options):
        taken = []
        with monkeypatch.context() as patch:
            patch.setattr("runner.linear.problem._KERNEL_SECONDS", -1)
            real = CompiledStepper._tables  # which only a kernel reads
            patch.setattr(CompiledStepper, "_tables", lambda *args: taken.append(1) or real(*args))
            runs = train(*configs, **options)
        assert bool(taken) == expect_kernel
        return runs

    return call


def stack_of(first, runs):
    rates = np.geomspace(1e-3, 0.03, runs).tolist()
    return [
        first | {"optimizer": first["optimizer"] | {"lr": rate}, "seed": i % 3}
        for i, rate in enumerate(rates)
    ]


@pytest.mark.parametrize(("group", "keys", "kind"), CASES)
def test_every_part_gives_torchs_numbers(group, keys, kind, compiled):
    configs, setups = stack_of(tree(kind, **{"model": "auto", group: keys}), 4), new_setups()
    for pair in zip(compiled(*configs, setups=setups), train(*configs, setups=setups), strict=True):
        assert_equal(*pair, tolerance=1e-10)


@pytest.mark.parametrize(
    "sections",
    [
        {"train": {"batch_size": None, "epochs": 25, "log_every": 10}},
        {"train": {"shuffle": False}, "loss": {"reduction": "sum"}},
        {"optimizer": {"name": "adam", "clip": 0.3, "momentum": 0}},
        {"optimizer": {"groups": [{"match": "bias", "lr_scale": 3}]}, "scheduler": "cosine"},
        {"optimizer": {"momentum": "auto", "nesterov": True}, "train": {"batch_size": None}},
        {"train": {"patience": 2, "epochs": 60}, "optimizer": {"momentum": 0.95}},
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-10)])
def test_stacks_wider_than_a_vector(sections, dtype, tolerance, compiled):
    first = tree("two", model="auto", **sections)
    first["train"]["dtype"] = dtype
    configs, setups = stack_of(first, 53), new_setups()
    for pair in zip(compiled(*configs, setups=setups), train(*configs, setups=setups), strict=True):
        assert_equal(*pair, tolerance, columns=["train_loss", "val_loss", "lr"])


def test_a_runs_weights_depend_neither_on_its_company_nor_on_a_pause(compiled):
    configs = stack_of(tree("two", model="auto", optimizer="adam", train={"dtype": "float32"}), 20)
    (alone,) = compiled(configs[17], stored_at=3)
    torch.testing.assert_close(alone.state_dict, compiled(*configs)[17].state_dict, rtol=0, atol=0)


@pytest.mark.parametrize("bias", [-1e4, -90, -20, -1e-3, 0, 3, 50, 1e4])
def test_the_sigmoid_is_exact_far_from_zero(bias, compiled):
    start = {"name": "auto", "init": {"weight": [0, 0, 0], "bias": bias}}
    config = tree("two", model=start, train={"dtype": "float32", "epochs": 1})
    assert_equal(*compiled(config), *train(config), 2e-6, columns=["train_loss"])


def test_a_diverging_run_leaves_its_neighbours_alone(compiled):
    calm = tree(train={"epochs": 40})
    wild = calm | {"optimizer": {"name": "sgd", "lr": 1e200}}
    found, blown = compiled(calm, wild)
    assert_equal(found, *train(calm), 1e-10)
    assert not np.isfinite(blown.history["train_loss"][1])


def test_a_part_with_an_unknown_operation_trains_in_torch(compiled, monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class Soft(Squared):
        def slope(self, z, y):
            return z.sub_(y).tanh_()

    monkeypatch.setitem(LOSSES, "soft", Soft)
    config = tree(loss="soft")
    assert_equal(*compiled(config, expect_kernel=False), *train(config), 0)


def test_only_long_work_loads_the_compiler(monkeypatch):
    asked = []
    monkeypatch.setattr("runner.linear.kernel.stepper.compiled", asked.append)
    train(tree(train={"epochs": 100, "batch_size": None}))
    assert not asked
    monkeypatch.setattr(Recipe, "expected_steps", 100_000)
    train(tree(train={"epochs": 100, "batch_size": None}))
    assert asked


OBSTACLES = {
    "no llvmlite": "sys.modules['llvmlite'] = None",
    "no executable memory": "ctypes.CDLL(None).prctl(65, 1, 0, 0, 0) and sys.exit(77)",
}
LONG_RUN = """
import ctypes, sys
{}
from runner import cli
from runner.display import painter
from runner.linear import problem

problem._KERNEL_SECONDS = -1
painter.paint = lambda orders: ["skipped"] * len(orders)
sys.exit(cli.main(["task=logistic", "optimizer=adam"]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="uses prctl")
@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_where_nothing_can_be_compiled_torch_trains(obstacle):
    done = subprocess.run([sys.executable, "-c", LONG_RUN.format(OBSTACLES[obstacle])])
    if done.returncode == 77:
        pytest.skip("needs Linux 6.3")
    assert done.returncode == 0


def test_code_that_llvm_refuses_trains_in_torch(compiled, monkeypatch):
    def refuse(_):
        raise RuntimeError("LLVM IR parsing error")

    monkeypatch.setattr("llvmlite.binding.parse_assembly", refuse)
    monkeypatch.setattr(linear_steps, "compiled", linear_steps.compiled.__wrapped__)
    assert_equal(*compiled(tree(), expect_kernel=False), *train(tree()), 0)
