"""Users' own parts give a plain torch loop's numbers: alone, in a sweep, and across a resume."""

import pickle
import pkgutil
from functools import partial

import pytest
import torch
import zoo
from in_memory import assert_equal, new_setups, plain_loop, train, tree
from torch import optim
from torch.nn import functional

from runner.config.schema import parse
from runner.errors import UserError
from runner.stacking.dropout import Masks
from runner.stacking.rules import RULES
from runner.stacking.vmap import vmapped
from runner.torch_internals import HAS_ONEDNN

ADAMW = {"name": "adamw", "weight_decay": 0.2}
SMALL = {"_target_": "zoo.Small"}


def compare(config, module, criterion, optimizer, columns=None):
    """Gives the size of the stack that it joins in a sweep over the rate and the seed."""
    setups = new_setups()
    other_rate = config | {"optimizer": config["optimizer"] | {"lr": 0.001}}
    sweep = [config | {"seed": 0}, other_rate, config]
    swept = train(*sweep, setups=setups)[-1]
    expected = plain_loop(config, swept.data, module, criterion, partial(optimizer, lr=0.02))
    torch.rand(1)  # the caller's draws have no say
    resumed = train(*sweep[1:], setups=setups, stored_at=2, first_planned=2)[-1]
    for run in (swept, resumed, *train(config, setups=setups)):
        assert_equal(run, expected, 1e-6, columns)
    return swept.stack_size


# The stack holds 3 runs, or the 2 of one seed where a seed fixes more than weights, or 1.
@pytest.mark.parametrize(
    ("name", "kind", "options", "stack_size"),
    [
        ("normed_and_dropped", "numbers", {}, 2),
        ("layer_normed", "numbers", {}, 2),
        ("cumulative_norm", "numbers", {}, 1),
        ("norm_first", "numbers", {}, 3),
        ("weight_normed", "numbers", {}, 3),
        ("spectral", "numbers", {}, 1),
        ("lazy", "numbers", {}, 1),
        ("used_twice", "numbers", {}, 3),
        ("tied", "numbers", {}, 3),
        ("half_frozen", "numbers", {}, 2),
        ("hooked", "numbers", {}, 1),
        ("forward_hooked", "numbers", {}, 3),
        ("numpy_start", "numbers", {}, 3),
        ("Listed", "numbers", {}, 1),
        ("Unused", "numbers", {}, 1),
        ("Buffered", "numbers", {}, 2),
        ("Averaging", "numbers", {}, 3),
        ("RandomFeatures", "numbers", {}, 2),
        ("Centred", "numbers", {}, 1),
        ("Annealed", "numbers", {}, 1),
        ("StochasticDepth", "numbers", {}, 1),
        ("Sampling", "numbers", {}, 2),
        ("Branching", "numbers", {}, 1),
        ("Constrained", "numbers", {}, 1),
        ("ClipsLargeSlopes", "numbers", {}, 1),
        ("RarelySkips", "numbers", {}, 1),
        ("Rounded", "numbers", {}, 1),
        ("ChangesItsInput", "numbers", {}, 3),
        ("convolutional", "images", {}, 2),
        ("Viewing", "images", {}, 3),
        ("temporal", "sequences", {}, 3),
        ("Recurrent", "sequences", {}, 3),
        ("Recurrent", "sequences", {"num_layers": 2, "dropout": 0.2}, 2),
        ("Recurrent", "sequences", {"kind": "GRU", "bidirectional": True, "bias": False}, 3),
        ("Recurrent", "sequences", {"kind": "RNN"}, 3),
        ("Attentive", "sequences", {}, 3),
        ("Attentive", "sequences", {"dropout": 0.2}, 2),
        ("Causal", "ids", {}, 3),
        ("Padded", "ids", {}, 3),
        ("embedded", "ids", {}, 3),
        ("embedded", "ids", {"padding_idx": 8}, 3),
        ("bag", "ids", {}, 3),
    ],
)
def test_modules(name, kind, options, stack_size):
    config = tree(kind, model={"_target_": f"zoo.{name}", **options}, optimizer=ADAMW)
    module = partial(getattr(zoo, name), **options)
    criterion = functional.cross_entropy if kind == "images" else functional.mse_loss
    assert compare(config, module, criterion, partial(optim.AdamW, weight_decay=0.2)) == stack_size


@pytest.mark.parametrize(
    ("target", "kind", "options"),
    [
        ("zoo.focal", "three", {"gamma": 1.5}),
        ("zoo.root_mean_square", "numbers", {}),
        ("zoo.trimmed", "numbers", {}),
        ("zoo.hinge", "two", {}),
        ("zoo.noisy", "numbers", {}),
        ("zoo.WeightedClasses", "three", {}),
        ("torch.nn.SmoothL1Loss", "numbers", {"beta": 2}),
        ("torch.nn.MultiMarginLoss", "three", {}),
        ("torch.nn.BCEWithLogitsLoss", "two", {"pos_weight": 5}),
    ],
)
def test_losses(target, kind, options):
    mlp = {"name": "mlp", "hidden": [4]}
    config = tree(kind, loss={"_target_": target, **options}, model=mlp)
    found = pkgutil.resolve_name(target)
    options = {key: torch.tensor(v) if key == "pos_weight" else v for key, v in options.items()}
    criterion = found(**options).double() if isinstance(found, type) else partial(found, **options)

    def module():
        last = 3 if kind == "three" else 1
        return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.Linear(4, last))

    noisy = target == "zoo.noisy"  # measuring it draws other numbers than training does
    assert compare(config, module, criterion, optim.SGD, ["gradient_norm"] if noisy else None) > 1


@pytest.mark.parametrize(
    "target",
    [
        *(f"zoo.{name}" for name in ("Fading", "IgnoresClosure", "Langevin", "Lion", "Sharpness")),
        *("zoo.two_groups", "zoo.Lookahead"),
        *(f"torch.optim.{name}" for name in ("LBFGS", "Adafactor", "NAdam", "ASGD", "Rprop")),
    ],
)
def test_optimizers(target):
    config = tree(model=SMALL, optimizer={"_target_": target})
    compare(config, zoo.Small, functional.mse_loss, pkgutil.resolve_name(target), ["train_loss"])


@pytest.mark.parametrize(("name", "kind"), [("convolutional", "images"), ("Small", "numbers")])
def test_the_paths_for_large_float32_modules_give_the_same_numbers(monkeypatch, name, kind):
    config = tree(kind, model={"_target_": f"zoo.{name}"}, train={"dtype": "float32"})
    (small,) = train(config)
    for threshold in ("layers.ONEDNN_LAYER", "layers.WIDE"):
        monkeypatch.setattr(f"runner.parts.networks.{threshold}", 0)
    monkeypatch.setattr("runner.parts.networks.layers.USES_ONEDNN", HAS_ONEDNN)
    (alone,), (stacked, _) = train(config), train(config, config)
    assert stacked.stack_size == 2
    assert_equal(alone, small, 1e-4)
    assert_equal(stacked, small, 1e-4)


def test_a_resume_that_would_not_be_exact_is_refused_by_name():
    with pytest.raises(UserError, match=r"zoo\.Unrepeatable keeps state that cannot be stored"):
        train(tree(optimizer={"_target_": "zoo.Unrepeatable"}), stored_at=2)


def test_a_module_that_cannot_be_pickled_still_travels_to_a_worker():
    config = tree(model={"_target_": "zoo.weight_normed"})
    (run,) = train(config)
    sent, recipe = pickle.loads(pickle.dumps(run.setup.problem)), run.setup.recipe(parse(config))
    found = sent.models(recipe, [3], [run.state_dict]).scores(sent.train, ())
    assert found["loss"] == pytest.approx(run.history["train_loss"][-1])


def test_an_id_beyond_the_table_never_finds_another_runs_row():
    with vmapped(2, RULES, Masks()) as stack:
        tables = stack.hide(torch.zeros(2, 9, 4))
        own_ids = stack.hide(torch.tensor([[9], [0]]))
        with stack, pytest.raises(IndexError):
            functional.embedding(own_ids, tables)


def test_a_stack_that_is_slightly_off_is_not_trusted(monkeypatch):
    def one_percent_more(stack, call, *arguments):
        return 1.01 * call(*arguments)

    monkeypatch.setitem(RULES.own, functional.linear, one_percent_more)
    config = parse(tree(model={"_target_": "torch.nn.Linear"}))
    setup = new_setups().get(config)
    assert "other numbers" in setup.stackable(setup.recipe(config))[1]


def test_runs_train_plainly_on_a_torch_without_its_private_names(monkeypatch):
    monkeypatch.delattr(torch._C._functorch, "_add_batch_dim")
    config = tree(model=SMALL)
    assert compare(config, zoo.Small, functional.mse_loss, optim.SGD) == 1


@pytest.mark.parametrize(
    ("name", "words"), [("Learned", "has parameters of its own"), ("Counting", "changes its calls")]
)
def test_losses_that_cannot_be_honoured_are_refused_by_name(name, words):
    with pytest.raises(UserError, match=f"zoo.{name} {words}"):
        train(tree(loss={"_target_": f"zoo.{name}"}))
