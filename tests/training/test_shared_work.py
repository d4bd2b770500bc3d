"""What the runs of a sweep share is computed once, and their numbers stay a plain loop's."""

from collections import Counter
from functools import partial
from itertools import count

import pytest
import torch
from plain_torch import adamw, assert_same_weights, batches, seeded, supervised, trained
from support import train, train_all
from torch import nn
from torch.nn import functional

ROWS, BATCH, EPOCHS = 24, 8, 12
RATES = 0.01, 0.003, 0.001
COUNTS = Counter()

pytestmark = pytest.mark.usefixtures("blank_pictures")


class Pictures(torch.utils.data.Dataset):
    def __init__(self, augment=False):
        self.x, self.y, self.augment = torch.randn(ROWS, 1, 6, 6), torch.arange(ROWS) % 3, augment

    def __len__(self):
        return ROWS

    def __getitem__(self, i):
        COUNTS["items"] += 1
        return self.x[i] + self.augment * torch.randn(1, 6, 6) / 4, self.y[i]


class Pretrained(nn.Module):
    """A frozen body of several parts, with plain functions before and after its new head."""

    def __init__(self, kind="plain"):
        super().__init__()
        self.kind, self.dropout = kind, nn.Dropout(0.2 if kind == "dropout" else 0)
        self.first, self.second = nn.Conv2d(1, 24, 3, padding=1), nn.Conv2d(24, 24, 3)
        self.norm = nn.BatchNorm2d(24).train(kind == "statistics")
        self.requires_grad_(False)
        self.head = nn.Linear(24, 3)

    def forward(self, x):
        COUNTS["rows"] += len(x)
        given, x = x, x - x.mean(0) if self.kind == "mixes rows" else x
        x = self.second(self.norm(self.first(x)).tanh()).mean((2, 3))
        x = x.view(len(x), -1) if self.kind == "views" else x
        z = self.head(self.dropout(x))
        return (z + given[:, 0, 0, :3] if self.kind == "skips" else z).log_softmax(1)


class Drawing(nn.Module):
    """Draws for attention, for dropout and for itself, and some queries see no key."""

    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(1, 2, 3, padding=1), nn.Tanh(), nn.Dropout(0.2))
        self.layer = nn.TransformerEncoderLayer(6, 2, 8, 0.2, "gelu", batch_first=True)
        self.head = nn.Linear(6, 3)

    def forward(self, x):
        x = self.image(x).view(len(x), 12, 6)
        x = self.layer(x + torch.randn(x.shape, device=x.device) * self.training / 10)[:, None]
        earlier = torch.ones(12, 12, dtype=torch.bool, device=x.device).tril(-1)
        p = 0.2 * self.training
        x = x + functional.scaled_dot_product_attention(x, x, x, earlier, p, scale=0.3)
        x = x + functional.scaled_dot_product_attention(x, x, x, dropout_p=p, is_causal=True)
        heads = torch.cat([x, 2 * x], 1)
        x = functional.scaled_dot_product_attention(heads, x, x, dropout_p=p, enable_gqa=True)
        return self.head(x.mean((1, 2)))


class Recurrent(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.layer = getattr(nn, kind)(6, 4, batch_first=True, **options)
        self.head = nn.Linear(8 if options.get("bidirectional") else 4, 3)

    def forward(self, x):
        outputs, last = self.layer(x[:, 0])
        last = torch.cat(last) if isinstance(last, tuple) else last
        return self.head(outputs[:, 1]) + last.cumsum(0).mean(0)[:, :3]


class Padded(nn.Module):
    """A few rows are padded, and the first batch has none of those."""

    def __init__(self, kind):
        super().__init__()
        layer = nn.TransformerEncoderLayer(6, 2, 2048, 0.0, batch_first=True)
        self.kind, self.encoder = kind, nn.TransformerEncoder(layer, 1)
        if kind != "trains":
            self.encoder.requires_grad_(False).eval()
        self.head = nn.Linear(6, 3)

    def forward(self, x):
        x, rows = x[:, 0].view(len(x), -1, 6), x[:, 0, 0, :1]
        padding = (rows > 2) & (torch.arange(6) > 2)
        if self.kind == "pools":
            return (self.head(self.encoder(x)) * ~padding[..., None]).mean(1)
        return self.head(self.encoder(x, src_key_padding_mask=padding).mean(1))


def with_new_head():
    body = Pretrained().requires_grad_(False).eval()
    body.head = nn.Linear(24, 3)
    return body


def line(model, options, augment=False, epochs=EPOCHS):
    return (
        *("task=custom", "loss=cross_entropy", f"dataset._target_={__name__}.Pictures"),
        *(f"+dataset.augment={augment}", f"model._target_={__name__}.{model.__name__}"),
        *(f"+model.{key}='{v}'" if key == "kind" else f"+model.{key}={v}" for key, v in options),
        *(f"train.epochs={epochs}", f"train.batch_size={BATCH}", "train.dtype=float32"),
    )


def plainly(model, options, lr, augment=False, epochs=EPOCHS, optimizer=adamw, scheduler=None):
    with seeded(0):
        stream = batches(Pictures(augment), BATCH)
    build, loss = partial(model, **dict(options)), supervised(functional.cross_entropy)
    return trained(build, loss, optimizer(lr), stream, epochs * ROWS // BATCH, scheduler=scheduler)


def swept(*overrides):
    COUNTS.clear()
    return train_all(*overrides, f"optimizer.lr={','.join(map(str, RATES))}")


@pytest.mark.parametrize("kind", ["plain", "views", "dropout"])
def test_a_frozen_body_sees_each_row_about_once(kind):
    options = [("kind", kind)]
    swept(*line(Pretrained, options, epochs=2))
    short = COUNTS["rows"]
    runs = swept(*line(Pretrained, options))
    assert COUNTS["rows"] - short < (EPOCHS - 2) * ROWS / 2  # a plain loop: 2 * 3 for each
    for run, lr in zip(runs, RATES, strict=True):
        assert_same_weights(run.module(), plainly(Pretrained, options, lr))


def halving(optimizer):
    return torch.optim.lr_scheduler.StepLR(optimizer, 10, 0.5)


def test_so_it_does_for_runs_that_take_plain_steps():
    scheduler = (
        "scheduler=custom",
        f"scheduler._target_={__name__}.halving",
        "scheduler.interval=step",
    )
    runs = swept(*line(Pretrained, []), *scheduler)
    assert COUNTS["rows"] < EPOCHS * ROWS
    assert_same_weights(runs[0].module(), plainly(Pretrained, [], RATES[0], scheduler=halving))


def thaw(model, writer, step):
    if step == 2:
        model.requires_grad_(True)


def test_a_body_that_is_thawed_later_trains():
    overrides = *line(Pretrained, [], epochs=4), f"callbacks=[{__name__}.thaw]"
    steps = count()

    def thawing(model, batch):
        if next(steps) == 2 * ROWS // BATCH:
            model.requires_grad_(True)
        return functional.cross_entropy(model(batch[0]), batch[1])

    with seeded(0):
        stream = batches(Pictures(), BATCH)
    expected = trained(Pretrained, thawing, adamw(0.01), stream, 4 * ROWS // BATCH)
    for run in (swept(*overrides)[0], train(*overrides, "optimizer.lr=0.01")):
        assert_same_weights(run.module(), expected)


def test_so_does_that_of_a_single_run():
    COUNTS.clear()
    run = train(*line(Pretrained, []), "optimizer.lr=0.01")
    assert COUNTS["rows"] < EPOCHS * ROWS
    assert_same_weights(run.module(), plainly(Pretrained, [], 0.01))


@pytest.mark.parametrize(
    ("kind", "augment"),
    [("plain", True), ("statistics", False), ("mixes rows", False), ("skips", False)],
)
def test_features_that_cannot_be_remembered_are_still_computed_once_for_all(kind, augment):
    runs = swept(*line(Pretrained, [("kind", kind)], augment))
    assert runs[0].alone_because is None
    for run, lr in zip(runs, RATES, strict=True):
        assert_same_weights(run.module(), plainly(Pretrained, [("kind", kind)], lr, augment))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("kind", ["trains", "frozen", "pools"])
def test_padding_that_the_first_batch_lacks_is_treated_as_torch_treats_it(kind):
    with seeded(0):
        data = Pictures()
    first_batch = next(batches(data, BATCH))[0]
    assert first_batch[:, 0, 0, 0].max() < 2 < data.x[:, 0, 0, 0].max()
    run = swept(*line(Padded, [("kind", kind)], epochs=2), "optimizer=sgd")[0]
    expected = plainly(Padded, [("kind", kind)], RATES[0], epochs=2, optimizer=sgd)
    assert_same_weights(run.module(), expected, 1e-6)
    with torch.no_grad():
        loss = functional.cross_entropy(expected(data.x), data.y)
    assert run.history["train_loss"][-1] == pytest.approx(loss.item(), rel=1e-5)


def test_a_frozen_model_in_eval_mode_keeps_its_statistics_under_a_new_head():
    run = train(*line(with_new_head, [], epochs=2), "optimizer.lr=0.01")
    assert run.module().norm.num_batches_tracked == 0
    assert_same_weights(run.module(), plainly(with_new_head, [], 0.01, epochs=2))


def test_frozen_statistics_do_not_multiply_the_work(monkeypatch):
    channels, plain = set(), torch.batch_norm

    def noting(x, *arguments):
        channels.add(x.shape[1])
        return plain(x, *arguments)

    monkeypatch.setattr(torch, "batch_norm", noting)
    swept(*line(Pretrained, [("kind", "statistics")], epochs=1))
    assert channels == {24}


@pytest.mark.parametrize("runs_per_block", [1, 2, 3])
def test_every_block_of_a_stack_draws_what_a_plain_loop_draws(monkeypatch, runs_per_block):
    place = "runner.stacking.vmapped.VmappedProblem.runs_per_block"
    monkeypatch.setattr(place, lambda *_: runs_per_block)
    runs = swept(*line(Drawing, [], epochs=2), "optimizer=sgd")
    for run, lr in zip(runs, RATES, strict=True):
        assert run.alone_because is None
        assert_same_weights(run.module(), plainly(Drawing, [], lr, False, 2, sgd), 1e-6)


def sgd(lr):
    return lambda model: torch.optim.SGD(model.parameters(), lr)


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "LSTM"},
        {"kind": "LSTM", "num_layers": 2, "bidirectional": True},
        {"kind": "LSTM", "bias": False},
        {"kind": "LSTM", "num_layers": 2, "dropout": 0.2},
        {"kind": "GRU", "bidirectional": True, "bias": False},
        {"kind": "RNN"},
    ],
)
def test_many_small_recurrent_layers_step_as_one(monkeypatch, options):
    monkeypatch.setattr("runner.stacking.rules._RUNS_PER_POSITION", 0)
    runs = swept(*line(Recurrent, options.items(), epochs=2))
    assert runs[0].alone_because is None
    assert_same_weights(runs[1].module(), plainly(Recurrent, options.items(), RATES[1], epochs=2))


def test_runs_that_cannot_stack_read_each_batch_once():
    overrides = "optimizer=custom", "optimizer._target_=torch.optim.Adagrad"
    COUNTS.clear()
    train(*line(Recurrent, [("kind", "RNN")], True), *overrides)
    alone = COUNTS["items"]
    swept(*line(Recurrent, [("kind", "RNN")], True), *overrides)
    assert COUNTS["items"] == alone
