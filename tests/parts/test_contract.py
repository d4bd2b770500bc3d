"""What every registered part must do. tests/references.py says what each must equal."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
import references
import torch
import yaml
from in_memory import assert_equal, new_setups, plain_loop, tensors, train, tree
from references import Case
from scipy.special import softmax
from support import ROOT
from torch import nn, optim
from torch.nn import functional

from runner.config.schema import parse
from runner.errors import UserError
from runner.keys import keys_of
from runner.parts.loss import LOSSES, Loss
from runner.parts.metrics import METRICS, Answers
from runner.parts.models import MODELS
from runner.parts.optimizers import OPTIMIZERS
from runner.parts.part import Own, Registry
from runner.parts.schedules import SCHEDULES

GROUPS = {
    "loss": (LOSSES, references.LOSSES),
    "optimizer": (OPTIMIZERS, references.OPTIMIZERS),
    "scheduler": (SCHEDULES, references.SCHEDULES),
    "model": (MODELS, references.MODELS),
}
MLP = {"name": "mlp", "hidden": [5, 4]}
OWN = {"_target_": "references.gated"}
NETWORKS = [({"name": "auto"}, references.LINEAR), (MLP, references.layers)]
STEPS_PER_EPOCH = 3


def cases(*groups):
    """Each case with its part's name among its keys."""
    return [
        pytest.param(group, case._replace(keys={"name": name, **case.keys}), id=f"{name}-{i}")
        for group in groups
        for name, listed in GROUPS[group][1].items()
        for i, case in enumerate(listed)
    ]


OUTPUT_LOSSES = [each for each in cases("loss") if each.values[1].keys["name"] != "objective"]


def config_of(group, case, **sections):
    sections[group] = case.keys | sections.get(group, {})
    return tree(case.kind, **{"model": "auto"} | sections)


def criterion_of(case, data, reduction="mean"):
    weights = {}
    if "class_weight" in case.keys:
        weights["weight"] = references.balanced(data.y["train"])
    return partial(case.reference, reduction=reduction, **weights)


def compare(config, module, criterion=None, optimizer=optim.SGD, scheduler=None):
    """Alone and in a stack, which take different paths."""
    setups = new_setups()
    (alone,) = train(config, setups=setups)
    stacked, _ = train(
        config, config | {"optimizer": config["optimizer"] | {"lr": 0.001}}, setups=setups
    )
    data = alone.data
    if criterion is None:
        by_classes = [functional.mse_loss, None, references.binary, functional.cross_entropy]
        criterion = Case({}, by_classes[len(data.schema.classes or ())])
    expected = plain_loop(
        config,
        data,
        partial(module, data.schema.outputs),
        criterion_of(criterion, data, config["loss"].get("reduction", "mean")),
        partial(optimizer, lr=config["optimizer"]["lr"]),
        scheduler,
    )
    assert_equal(alone, expected)
    assert_equal(stacked, expected)
    assert ("gradient_norm" in alone.history) != data.model.linear
    return alone


@pytest.mark.parametrize("group", GROUPS)
def test_every_part_has_a_reference_that_sets_its_keys_and_a_yaml_file_that_lists_them(group):
    registry, known = GROUPS[group]
    assert known.keys() == registry.keys() == {p.stem for p in ROOT.glob(f"conf/{group}/*.yaml")}
    tested_for_all = {"lr", "clip", "groups", "reduction", "warmup", "init"}
    for name, kind in registry.items():
        listed = yaml.safe_load((ROOT / f"conf/{group}/{name}.yaml").read_text("utf-8"))
        assert listed.pop("name") == name
        fixed = {"reduction"} if name == "objective" else set()  # it has only one value
        assert "defaults" in listed or listed.keys() - {"_target_"} == keys_of(kind) - fixed
        tried = {key for n in known if registry[n] is kind for c in known[n] for key in c.keys}
        assert issubclass(kind, Own) or keys_of(kind) <= tried | tested_for_all


def test_a_part_that_leaves_out_a_fact_cannot_be_registered():
    @dataclass(frozen=True, kw_only=True)
    class Vague(Loss):
        smooth = True

        def total(self, z, y):
            return z.sum(-1)

    with pytest.raises(TypeError, match="Vague must state best_constant, link, power, targets"):
        Registry("loss").add("vague")(Vague)


@pytest.mark.parametrize("group", GROUPS)
def test_the_keys_of_other_parts_are_refused(group):
    registry = GROUPS[group][0]
    every_key = {key for kind in registry.values() for key in keys_of(kind)}
    for name, kind in registry.items():
        for key in set() if issubclass(kind, Own) else every_key - keys_of(kind):
            with pytest.raises(UserError, match=f"{group}={name} has no key {group}.{key}"):
                parse(tree(**{group: {"name": name, key: 0.5}}))


def test_an_objective_trains_as_in_torch():
    (case,) = references.LOSSES["objective"]
    config = tree(model=OWN, loss={"name": "objective", **case.keys})
    data = train(tree(model=OWN))[0].data  # the same rows, as a table
    module, optimizer = partial(references.gated, 3, 1), partial(optim.SGD, lr=0.02)
    expected = plain_loop(config, data, module, criterion_of(case, data), optimizer)
    assert_equal(*train(config), expected)


@pytest.mark.parametrize(("group", "case"), OUTPUT_LOSSES)
def test_a_loss_trains_as_in_torch(group, case):
    for model, module in NETWORKS:
        compare(config_of(group, case, model=model), module, case)
    summed = {"loss": {"reduction": "sum"}, "optimizer": {"lr": 0.002}}
    whole = config_of(group, case, train={"batch_size": None}, **summed)
    compare(whole, references.LINEAR, case)


@pytest.mark.parametrize("clip", [None, 1.5])
@pytest.mark.parametrize(("group", "case"), cases("optimizer"))
def test_an_optimizer_steps_as_in_torch(group, case, clip):
    for model, module in [*NETWORKS, (OWN, partial(references.gated, 3))]:
        config = config_of(group, case, model=model, optimizer={"clip": clip})
        compare(config, module, optimizer=case.reference)


@pytest.mark.parametrize(("group", "case"), cases("optimizer"))
def test_groups_keep_their_own_rates_and_decays_under_a_schedule(group, case):
    def grouped(parameters, lr):
        weights, biases = [], []
        for parameter in parameters:
            (weights if parameter.dim() > 1 else biases).append(parameter)
        own = {"params": biases, "lr": 3 * lr, "weight_decay": 0.05}
        return case.reference([{"params": weights}, own], lr=lr)

    groups = [{"match": "*bias", "lr_scale": 3, "weight_decay": 0.05}]
    cosine = partial(optim.lr_scheduler.CosineAnnealingLR, T_max=4 * STEPS_PER_EPOCH)
    for model, module in NETWORKS:
        sections = {"model": model, "optimizer": {"groups": groups}, "scheduler": "cosine"}
        compare(config_of(group, case, **sections), module, None, grouped, cosine)


@pytest.mark.parametrize("warmup", [0, 2])
@pytest.mark.parametrize(("group", "case"), cases("scheduler"))
def test_a_schedule_gives_torchs_rates(group, case, warmup):
    rising, stepper = warmup * STEPS_PER_EPOCH, optim.SGD([torch.zeros(1)], lr=1)
    factors = [(step + 1) / rising for step in range(rising)]
    schedule = case.reference(stepper, 5, STEPS_PER_EPOCH)
    for _ in range(5 * STEPS_PER_EPOCH):
        factors += schedule.get_last_lr()
        stepper.step()
        schedule.step()
    scheduler = partial(optim.lr_scheduler.LambdaLR, lr_lambda=[*factors, 0].__getitem__)
    shared = {"scheduler": {"warmup": warmup}, "train": {"epochs": 5 + warmup}}
    run = compare(config_of(group, case, **shared), references.LINEAR, scheduler=scheduler)
    assert run.history["lr"][:-1] == pytest.approx(0.02 * np.array(factors[::STEPS_PER_EPOCH]))
    name, kind = (
        ({"name": "adamw"}, optim.AdamW) if warmup else ({"_target_": "torch.optim.SGD"}, optim.SGD)
    )
    config = config_of(group, case, model=OWN, optimizer=name, **shared)
    compare(config, partial(references.gated, 3), None, kind, scheduler)


@pytest.mark.parametrize(("group", "case"), cases("model"))
def test_a_model_starts_and_trains_as_in_torch(group, case):
    compare(config_of(group, case), case.reference)


def test_every_metric_equals_scikit_learns():
    assert references.METRICS.keys() == METRICS.keys()
    rng = np.random.default_rng(0)
    for classes in (None, 2, 4):
        y = rng.integers(classes, size=50) if classes else rng.normal(3, 2, size=50)
        z = rng.normal(size=(3, 4, 50) if classes == 4 else (3, 50))
        z[1, ..., 25:] = z[1, ..., :25]  # with ties
        z[2, :1] -= 9  # with a class that is never predicted
        for name, kind in METRICS.items():
            if kind().scale(classes):
                logits = np.stack([0 * z, z], 1) if classes == 2 else z
                said = softmax(logits, 1).mT if classes else z
                expected = [references.METRICS[name](y, run) for run in said]
                assert kind().score(Answers(z, y, classes)) == pytest.approx(expected), name


def test_a_class_that_neither_occurs_nor_is_predicted_does_not_count():
    y, said = np.array([0, 1, 1, 0]), np.eye(3)[[0, 1, 0, 0]]
    for name in ("precision", "recall", "f1"):
        score = METRICS[name]().score(Answers(said.T[None], y, 3))
        assert score == pytest.approx([references.METRICS[name](y, said)])


def test_every_metric_knows_which_way_is_better():
    y = np.array([0, 1, 1, 0, 1.0])
    for name, kind in METRICS.items():
        for classes, right in ((None, y), (2, 9 * y - 4)):
            if scale := kind().scale(classes):
                good, bad = kind().score(Answers(np.stack([right, 1 - right]), y, classes))
                assert (good > bad) == scale.higher_is_better, name


@pytest.mark.parametrize(("group", "case"), OUTPUT_LOSSES)
def test_a_losses_facts_are_true(group, case):
    problem = new_setups().get(parse(config_of(group, case))).problem
    loss, x, y = problem.loss, problem.train.x.T, problem.train.y
    generator = torch.Generator().manual_seed(0)
    shape = (2, *problem.network.forward(x.new_zeros(1, problem.row_size), x.T).shape[1:])
    z = 2 * torch.randn(shape, dtype=x.dtype, generator=generator).requires_grad_()
    (expected,) = torch.autograd.grad(loss.total(z, y).sum(), z)
    z = z.detach()
    for targets in (y, y.expand(2, *y.shape)):  # shared by the runs, and each run's own
        torch.testing.assert_close(loss.slope(z.clone(), targets) * loss.gain, expected)

    best = loss.best_constant(y).expand_as(z[0])
    nudges = 0.05 * torch.randn(20, *shape[1:-1], 1, generator=generator)
    if not loss.code:  # whose best constant is only the best of a few
        assert loss.total(best[None], y) <= loss.total(best + nudges, y).min() + 1e-9

    weights = torch.randn(*shape[1:-1], len(x), dtype=x.dtype, generator=generator)
    if (stated := loss.hessian(x, weights @ x, y)) is not None:
        true = torch.autograd.functional.hessian(lambda w: loss.total((w @ x)[None], y)[0], weights)
        torch.testing.assert_close(stated, true.view(stated.shape), rtol=1e-3, atol=1e-2)
    if loss.max_curvature:
        curvatures = (loss.slope(z / 9 + 1e-6, y) - loss.slope(z / 9, y)) * loss.gain / 1e-6
        assert curvatures.max() <= loss.max_curvature * 1.001
        assert loss.quadratic == bool(curvatures.min() >= loss.max_curvature * 0.999)
    if loss.straight_slopes:
        assert expected.unique().tolist() == pytest.approx(loss.straight_slopes)


@pytest.mark.parametrize(("group", "case"), OUTPUT_LOSSES)
def test_values_are_in_the_datas_units_under_standardizing(group, case):
    scaled = {"standardize": True, "whiten": True}
    (run,) = train(config_of(group, case, dataset=scaled, rank_by="rmse"))
    data, own = run.data, run.setup.facts.in_own_units(run.state_dict)
    criterion = criterion_of(case, data)
    for split in ("train", "val"):
        x, y = tensors(data, split)
        z = functional.linear(x, own["weight"], own["bias"]).squeeze(-1)
        assert run.history[f"{split}_loss"][-1] == pytest.approx(criterion(z, y).item())
    if not data.schema.classes:
        error = (z.exp() if case.kind == "counts" else z) - y
        assert run.history["val_rmse"][-1] == pytest.approx(error.square().mean().sqrt().item())
    (unscaled,) = train(config_of(group, case))
    assert run.setup.constant_scores == pytest.approx(unscaled.setup.constant_scores)


@pytest.mark.parametrize(("group", "case"), cases("optimizer"))
def test_an_optimizer_minimises_the_penalty_that_it_states(group, case):
    """At that minimum, a step goes nowhere."""
    optimizer = parse(config_of(group, case)).optimizer
    theta = nn.Parameter(torch.tensor([2.0, -3.0], dtype=torch.float64))
    stepper = case.reference([theta], lr=0.1)
    theta.grad = -(optimizer.penalty or case.keys.get("weight_decay", 0)) * theta.detach()
    stepper.step()
    assert (theta.tolist() == pytest.approx([2, -3])) == (optimizer.penalty is not None)
    if case.keys.get("weight_decay"):  # clipping cuts the loss's pull, and so moves the minimum
        assert replace(optimizer, clip=1.0).penalty is None


@pytest.mark.parametrize(("group", "case"), cases("optimizer"))
def test_a_stated_stable_rate_is_the_edge_of_divergence(group, case):
    optimizer = parse(config_of(group, case)).optimizer
    limit = optimizer.stable_rate(steepest=4)
    for factor in (0.9, 1.1) if limit else ():
        theta = nn.Parameter(torch.ones(1))
        stepper = case.reference([theta], lr=factor * limit)
        for _ in range(60):
            theta.grad = 4 * theta.detach()
            stepper.step()
        assert (abs(theta.item()) > 1) == (factor > 1)
    if limit:  # where an error neither shrinks nor grows
        assert optimizer.contraction(limit * (4 + optimizer.penalty)) == pytest.approx(1)


@pytest.mark.parametrize(("group", "case"), cases(*GROUPS))
def test_a_stack_equals_its_runs_alone(group, case):
    """The runs differ in the seed, and in every key that the optimizer lets differ."""
    model = {} if group == "model" else {"model": MLP}
    first = config_of(group, case, **model)
    optimizer = parse(first).optimizer
    others = {key: 0.07 * (i + 1) for i, key in enumerate(optimizer.per_run)} | {"lr": 0.01}
    second = first | {"optimizer": first["optimizer"] | others}
    configs, setups = [first, second, first | {"seed": 8}], new_setups()
    runs = train(*configs, setups=setups)
    for config, run in zip(configs, runs, strict=True):
        assert_equal(run, *train(config, setups=setups))
    seeds_part = bool(case.keys.get("dropout"))
    assert runs[0].stack_size == (1 if optimizer.code else 2 if seeds_part else 3)


@pytest.mark.parametrize(("group", "case"), cases(*GROUPS))
def test_an_extension_equals_an_unbroken_run_unless_its_schedule_says_otherwise(group, case):
    config, setups = config_of(group, case, train={"epochs": 5}), new_setups()
    (unbroken,) = train(config, setups=setups)
    assert_equal(*train(config, setups=setups, stored_at=3), unbroken, tolerance=1e-12)
    (extended,) = train(config, setups=setups, stored_at=3, first_planned=3)
    is_same = np.allclose(extended.history["val_loss"], unbroken.history["val_loss"], 1e-12, 0)
    schedule = parse(config).scheduler
    assert is_same != schedule.depends_on_total
    assert schedule.varies == (len(set(unbroken.history["lr"])) > 1)
