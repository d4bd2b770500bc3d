"""Users' own modules, losses and datasets."""

import io
import sys
from pathlib import Path

import in_memory
import numpy as np
import pytest
import torch
import zoo
from in_memory import new_setups, tree
from support import curve, data_of, read_csv, state_dict, train, train_all, weights, write_table

import runner
from runner import steppers, usercode
from runner.config.schema import parse

SOURCE = """
import torch
from torch import nn

class Column(nn.Linear):
    def __init__(self, in_features, out_features):
        super().__init__(in_features, out_features)

class Flat(Column):
    def forward(self, x):
        return super().forward(x).squeeze()

def normed():
    return nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))

def dropping(p=0.5):
    return nn.Sequential(nn.Linear(2, 8), nn.Dropout(p), nn.LazyLinear(1))

class Squashed(Column):
    def forward(self, x):
        return super().forward(x).sigmoid().squeeze()

def ending(last):
    return nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1), getattr(nn, last)())

class Items(nn.Embedding):
    def __init__(self):
        super().__init__(5, 1)

    def forward(self, x):
        return super().forward(x[:, 0].long())

class Capped(Column):
    @classmethod
    def of(cls, cap=1.0):
        made = cls(2, 1)
        made.cap = cap
        return made

    def forward(self, x):
        return super().forward(x).clamp(-100, self.cap)

class Watched(nn.Module):
    seen = []

    def __init__(self, in_features, width=1):
        super().__init__()
        self.first, self.last = nn.Linear(in_features, width), nn.Linear(width, 1)

    def forward(self, x):
        self.seen.append((x.shape, x.dtype, self.training))
        return self.last(self.first(x.flatten(1).float()).relu())

def closeness(output, target):
    return -(output - target).abs().mean()

def worst(output, target):
    return (output - target).abs().max()

def noise():
    return torch.randn(20, 1), torch.randn(20)

def two_outputs():
    return nn.Linear(2, 2)

def pinball(output, target, quantile):
    return torch.maximum(quantile * (target - output), (quantile - 1) * (target - output))

def outer(output, target):
    return output[:, None] - target

def line(rows, seed):
    x = torch.rand(rows, 1, generator=torch.Generator().manual_seed(seed))
    return x, 3 * x + 1
"""
BASE = "task=multivariate", "dataset.rows=41", "train.epochs=5", "model=custom"
QUICK = "optimizer=adam", "optimizer.lr=0.1", "train.epochs=60"


@pytest.fixture(autouse=True)
def module(empty_directory):
    Path("mine.py").write_text(SOURCE)
    usercode.search_in(Path.cwd())


def test_output_shapes_and_stacking_do_not_change_the_answer():
    start = "model.init.distribution=torch", "model.init.scale=1", "model.init.bias=null"
    expected = train_all(*BASE[:-1], *start, "seed=1,2")
    for run, builtin in zip(
        train_all(*BASE, "model._target_=mine.Flat", "seed=1,2"), expected, strict=True
    ):
        np.testing.assert_allclose(run.history["train_loss"], builtin.history["train_loss"], 1e-5)


def test_dropout_acts_in_training_only_and_spares_the_callers_generator():
    before = torch.get_rng_state()
    off, on = train_all(*BASE, "model._target_=mine.dropping", "+model.p=0,0.5")
    assert off.history["train_loss"][0] == on.history["train_loss"][0]
    assert off.history["train_loss"][1] != on.history["train_loss"][1]
    assert torch.equal(before, torch.get_rng_state())


def test_a_loss_function_or_class_plugs_in():
    overrides = *BASE[:-1], "optimizer.lr=0.01,0.02"
    custom = train_all(
        *overrides, "loss=custom", "loss._target_=torch.nn.MSELoss", "dataset.standardize=true"
    )
    for run, builtin in zip(
        custom, train_all(*overrides, "loss=mse", "dataset.standardize=true"), strict=True
    ):
        np.testing.assert_allclose(run.history["train_loss"], builtin.history["train_loss"], 1e-4)
    high = train(
        "task=multivariate",
        "dataset.noise=1",
        "loss=custom",
        "loss._target_=mine.pinball",
        "+loss.quantile=0.9",
    )
    assert high.bias == pytest.approx(4.2 + 1.28, abs=0.15)


def test_a_dataset_function_plugs_in():
    run = train("task=table", "dataset=custom", "dataset._target_=mine.line", "+dataset.rows=30")
    assert weights(run) == pytest.approx([3, 1], abs=1e-5)
    unseeded = "dataset=custom", "dataset._target_=mine.noise"
    assert data_of(*unseeded).fingerprint == data_of(*unseeded).fingerprint


def own(name, *arguments):
    return "model=custom", f"model._target_=mine.{name}", *(f"+model.{a}" for a in arguments)


def on_arrays(x, y):
    np.savez("rows.npz", x=x, y=y)
    return "task=table", "dataset=arrays", "dataset.path=rows.npz", *QUICK


def test_a_users_metric_ranks_and_shows_everywhere(cli):
    status, out, _ = cli(
        *("-m", "task=multivariate", "dataset.rows=41", "train.epochs=2", "model=mlp"),
        *("rank_by=mine.worst", "optimizer.lr=0.001,0.03", "hydra.sweep.dir=out"),
    )
    best = runner.load("out").best
    data = data_of("task=multivariate", "dataset.rows=41")
    worst = abs(best.predict(data.x["train"].T).prediction - data.y["train"]).max()
    assert best.metrics["train_worst"] == pytest.approx(worst, rel=1e-5) and best.lr == 0.03
    assert status == 0 and f"train_worst {best.metrics['train_worst']:.6g}" in out
    assert float(read_csv("out/summary.csv")[0]["train_worst"]) == pytest.approx(worst, rel=1e-5)
    assert "train_worst" in Path("out/report.html").read_text("utf-8")
    assert curve(best.folder, "worst/train")[1] == pytest.approx(best.history["train_worst"])
    assert curve(best.folder, "gradient_norm")[1] == pytest.approx(best.history["gradient_norm"])


def test_a_users_metric_shows_by_itself_which_way_is_better():
    problem = (
        new_setups().get(parse(tree(metrics=["mine.worst"], rank_by="mine.closeness"))).problem
    )
    assert problem.judged == ("val_closeness", -1)
    assert not problem.metrics[-2].higher_is_better


def test_a_sweep_that_trains_one_by_one_says_why():
    runs = train_all(*BASE, "model._target_=zoo.hooked", "dataset.weights=[1,2,3]", "seed=1,2")
    said = str(runner.load(runs[0].folder.parent))
    assert "2 runs trained one by one, because zoo.hooked has a hook on 0.weight." in said


def test_a_module_whose_outputs_are_positive_fits_a_positive_target():
    x = np.linspace(0, 1, 40)
    run = train(*write_table("t.csv", x=x, y=20 * x + 1), *QUICK, *own("ending", "last=Softplus"))
    assert run.metrics["train_r2"] > 0.9


@pytest.mark.parametrize("loss", ["BCELoss", "MSELoss loss.outputs=probabilities"])
def test_a_loss_of_probabilities_gives_the_right_classes(loss):
    x = np.linspace(-1, 1, 40)
    run = train(
        *write_table("t.csv", x=x, y=np.where(x > 0, "yes", "no")),
        *(*QUICK, *own("ending", "last=Sigmoid"), "loss=custom"),
        *f"loss._target_=torch.nn.{loss}".split(),
    )
    predicted = run.predict({"x": [-0.8, 0.8]})
    assert predicted.prediction.tolist() == ["no", "yes"]
    chances = run.module()(torch.tensor([[-0.8], [0.8]])).sigmoid().detach().flatten()
    assert chances.tolist() == pytest.approx(predicted.probabilities["yes"], abs=1e-6)


def test_a_last_row_that_batch_norm_cannot_take_joins_the_batch_before(refused):
    assert train(*BASE, "model._target_=mine.normed").epochs == 5  # 41 rows in batches of 10
    assert "Raise train.batch_size" in refused(*BASE, *own("normed"), "train.batch_size=1")


def test_a_column_that_a_module_reads_as_ids_needs_its_own_units(refused):
    ids = np.random.default_rng(0).integers(5, size=60)
    line = *write_table("t.csv", item=ids, y=(ids - 2) ** 2 + 0.5), *QUICK, *own("Items")
    assert "set dataset.standardize=false" in refused(*line)
    run = train(*line, "dataset.standardize=false")
    assert run.predict({"item": [0, 2]}).prediction == pytest.approx([4.5, 0.5], abs=0.3)


def test_a_null_argument_reaches_a_classmethod():
    free, capped = train_all(*BASE, "model._target_=mine.Capped.of", "+model.cap=null,1.0")
    assert free.predict([[9, 0]]).prediction > 3 and capped.predict([[9, 0]]).prediction == 1


@pytest.mark.parametrize(
    ("name", "kind"),
    [("tied", ""), ("Buffered", ""), ("RandomFeatures", ""), ("Annealed", ""), ("Causal", "ids")],
)
def test_a_stored_module_predicts_what_was_scored(name, kind):
    run = train(
        *("task=table", "dataset=custom", "dataset._target_=in_memory.rows", *QUICK, "seed=4"),
        *(f"+dataset.kind={kind or 'numbers'}", "model=custom", f"model._target_=zoo.{name}"),
        *("train.epochs=3", "train.patience=null"),
    )
    x, y = (values[run.splits["train"]] for values in in_memory.rows(kind or "numbers"))
    for z in (run.predict(x).prediction, run.module()(torch.tensor(x)).detach().numpy()[:, 0]):
        assert np.mean((z - y) ** 2) == pytest.approx(run.metrics["train_loss"], rel=1e-5)
    getattr(zoo, name)().load_state_dict(state_dict(run), strict=True)


def test_a_module_that_was_changed_is_refused_by_name():
    run = train(*on_arrays(np.arange(20.0), np.arange(20.0)), *own("ending", "last=Identity"))
    Path("mine.py").write_text(SOURCE.replace("nn.Tanh()", "nn.ReLU( )"))
    del sys.modules["mine"]
    for use in (run.module, lambda: run.predict([[1.0]])):
        with pytest.raises(runner.UserError, match=r"mine\.ending no longer gives the outputs"):
            use()


@pytest.mark.parametrize(
    ("kind", "choices"),
    [
        ("counts", "loss=poisson"),
        ("numbers", "model=mlp model.dropout=0.2"),
        ("images", "model=custom model._target_=zoo.convolutional"),
    ],
)
def test_an_exported_module_takes_the_datas_units_and_needs_no_runner(kind, choices):
    x, y = in_memory.rows(kind)
    run = train(*on_arrays(x, y), *choices.split(), "train.epochs=3")
    torch.save(run.module(), file := io.BytesIO())
    assert b"runner" not in file.getvalue()
    z = torch.load(io.BytesIO(file.getvalue()), weights_only=False)(torch.tensor(x)).detach()
    predicted = run.predict(x)
    if run.classes:
        z, expected = z.softmax(1), np.stack(list(predicted.probabilities.values()), 1)
    else:
        expected = predicted.prediction[:, None]
    np.testing.assert_allclose(z, expected, rtol=1e-4)


@pytest.mark.parametrize(("dtype", "arrives_as"), [("uint8", torch.uint8), ("f8", torch.float32)])
def test_arrays_keep_their_shape_and_are_scaled_as_one_if_asked(dtype, arrives_as):
    x = np.random.default_rng(0).integers(200, size=(30, 2, 3, 4)).astype(dtype)
    x[:, 0, 0, 0] = 7
    asked = ["dataset.standardize=true"] if dtype == "f8" else []
    run = train(*on_arrays(x, np.arange(30.0)), *own("Watched"), "train.epochs=1", *asked)
    assert {(s[1:], d) for s, d, _ in sys.modules["mine"].Watched.seen} == {((2, 3, 4), arrives_as)}
    if dtype == "f8":
        exported, rows = run.module(), x[run.splits["train"]]
        assert exported.shift.unique().tolist() == pytest.approx([rows.mean()])
        assert exported.scale.unique().tolist() == pytest.approx([rows.std()])


def test_a_large_split_is_measured_in_pieces_and_its_history_on_a_sample():
    x = np.random.default_rng(0).normal(size=(9000, 2))
    y = x[:, 0] * x[:, 1]
    run = train(
        *(*on_arrays(x, y), *own("Watched", "width=1500"), "optimizer.lr=0.001"),
        *("train.epochs=1", "train.batch_size=1000", "dataset.val=0.01", "dataset.test=0"),
    )
    assert max(shape[0] for shape, *_ in sys.modules["mine"].Watched.seen) < 1500
    rows = run.splits["train"]
    loss = np.mean((run.predict(x[rows]).prediction - y[rows]) ** 2)
    assert run.metrics["train_loss"] == pytest.approx(loss, rel=1e-5)
    assert 1e-4 < abs(run.history["train_loss"][-1] / loss - 1) < 0.2
    assert run.history["val_loss"][-1] == pytest.approx(run.metrics["val_loss"])


def test_only_modules_that_gain_from_it_stack():
    def stack_size(width):
        config = parse(
            tree(model={"_target_": "mine.Watched", "width": width}, train={"dtype": "float32"})
        )
        setup = new_setups().get(config)
        problem, reason = setup.stackable(recipe := setup.recipe(config))
        return 1 if reason else steppers.most_runs(problem, recipe)

    assert stack_size(10) > 80 > stack_size(3000) > stack_size(60_000) == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (
            "model._target_=mine.two_outputs",
            "shape (10, 2) for 10 rows, but the target needs (10,) or (10, 1)",
        ),
        ("model._target_=mine.Squashed dataset=moons loss=bce", "returns logits"),
        ("model._target_=broken.Net", "imports 'nosuch'"),
        ("model._target_=absent.Net", "no module named 'absent'"),
        ("model._target_=mine.Flatt", "Did you mean Flat?"),
        ("model._target_=mine.Flat +model.depth=2", "depth"),
        ("model._target_=mine.Flat model.depth=2", "+model.depth"),
        ("model._target_=torch.nn.ReLU", "no parameters"),
        ("model=linear loss=custom loss._target_=mine.outer", "outer returned shape (10, 10)"),
        (
            "model=linear optimizer=custom optimizer._target_=torch.optim.Adam "
            "optimizer.momentum=0.5",
            "momentum",
        ),
    ],
)
def test_mistakes_are_named(refused, arguments, words):
    Path("broken.py").write_text("import nosuch")
    assert words in refused(*BASE, *arguments.split())
