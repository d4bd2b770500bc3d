"""`task=custom` gives a plain loop's weights, whatever the data, the loss and the optimizer."""

from functools import partial
from itertools import chain, islice, repeat
from types import SimpleNamespace

import library_style as own
import pytest
import torch
from plain_torch import adamw, assert_same_weights, batches, seeded, supervised, trained
from support import train, train_all
from torch import nn, optim
from torch.nn import functional
from torch.optim import lr_scheduler

MSE = supervised(functional.mse_loss)
STEPS = 7


def line(data="vectors", model="small", loss="mse"):
    """`loss` is built in, or else an objective or `custom:` and a function of library_style."""
    kind, _, name = loss.rpartition(":")
    losses = [f"loss={name}"]
    if hasattr(own, name):
        losses = [f"loss={kind or 'objective'}", f"loss._target_=library_style.{name}"]
    targets = f"dataset._target_=library_style.{data}", f"model._target_=library_style.{model}"
    return "task=custom", *targets, *losses, f"train.steps={STEPS}", "train.batch_size=8"


def made(data):
    with seeded(0):
        return getattr(own, data)()


def check(expected, *overrides, tolerance=1e-4):
    """Alone and in a sweep. Gives the run in the sweep."""
    swept = train_all(*overrides, "optimizer.lr=0.01,0.001")[0]
    assert swept.status == "finished", swept.error
    for run in (train(*overrides, "optimizer.lr=0.01"), swept):
        assert_same_weights(run.module(), expected, tolerance)
    return swept


def on_vectors(optimizer, **options):
    return trained(own.small, MSE, optimizer, batches(made("vectors"), 8), STEPS, **options)


def of_each_token(logits, ids):
    return functional.cross_entropy(logits.flatten(0, 1), ids.flatten())


@pytest.mark.parametrize(
    ("data", "model", "loss", "criterion", "stacks"),
    [
        ("images", "ConvNeXt", "cross_entropy", functional.cross_entropy, True),
        ("images", "SqueezeExcite", "cross_entropy", functional.cross_entropy, True),
        ("images", "VisionTransformer", "cross_entropy", functional.cross_entropy, True),
        ("masks", "UNet", "custom:Dice", own.Dice(), True),
        ("tokens", "TiedLanguageModel", "cross_entropy", of_each_token, True),
        ("vectors", "pruned", "mse", functional.mse_loss, False),
        ("vectors", "scripted", "mse", functional.mse_loss, False),
        ("vectors", "spectral", "mse", functional.mse_loss, False),
        ("vectors", "WarmingUp", "mse", functional.mse_loss, False),
        ("vectors", "orthogonal", "l1", functional.l1_loss, False),
        ("vectors", "Checkpointed", "huber", functional.huber_loss, False),
        ("vectors", "Experts", "mse", functional.mse_loss, False),
        ("vectors", "Quantizer", "mse", functional.mse_loss, False),
        ("vectors", "TwoHeads", "custom:log_likelihood", own.log_likelihood, False),
        ("tags", "small", "bce", functional.binary_cross_entropy_with_logits, True),
        ("tags", "small", "custom:asymmetric", own.asymmetric, True),
    ],
)
def test_modules_and_losses(data, model, loss, criterion, stacks):
    stream = batches(made(data), 8)
    expected = trained(getattr(own, model), supervised(criterion), adamw(0.01), stream, STEPS)
    run = check(expected, *line(data, model, loss))
    assert run.alone_because is None or not stacks


@pytest.mark.parametrize(
    ("data", "model", "objective"),
    [
        ("Records", "small", "weighted"),
        ("images", "ConvNeXt", "mixup"),
        ("vectors", "small", "contrastive"),
        ("vectors", "small", "physics"),
    ],
)
def test_objectives(data, model, objective):
    build, function = getattr(own, model), getattr(own, objective)
    expected = trained(build, function, adamw(0.01), batches(made(data), 8), STEPS)
    check(expected, *line(data, model, objective))


def test_a_loader_keeps_its_collation_and_its_scores_can_rank():
    stream = chain.from_iterable(repeat(made("sentences")))
    expected = trained(own.SequenceClassifier, own.own_loss, adamw(0.01), stream, STEPS)
    run = check(expected, *line("sentences", "SequenceClassifier", "own_loss"), "rank_by=right")
    right = [own.own_loss(expected, batch)["right"] for batch in made("sentences")]
    assert run.score() == pytest.approx(sum(right) / 3) and run.cost() == -run.score()


def test_a_stream_without_end_trains_by_steps():
    stream = torch.utils.data.DataLoader(own.Stream(), 8)
    check(trained(own.small, MSE, adamw(0.01), stream, STEPS), *line("Stream"))


def test_accuracy_counts_the_pixels_that_torch_does():
    loss = "loss=custom", "loss._target_=torch.nn.CrossEntropyLoss", "+loss.ignore_index=255"
    run = train(*line("masks", "UNet", "auto"), *loss)
    x, y = made("masks")
    logits = run.module()(x).detach()
    assert run.metrics["train_accuracy"] == pytest.approx(
        (logits.argmax(1) == y)[y < 255].double().mean()
    )
    assert run.metrics["train_loss"] == pytest.approx(
        nn.CrossEntropyLoss(ignore_index=255)(logits, y)
    )


def test_several_outputs_are_predicted():
    run, (x, _) = train(*line()), made("vectors")
    assert run.predict(x).prediction == pytest.approx(run.module()(x).detach().numpy())
    assert run.predict(x).to_csv().startswith("prediction_0,prediction_1,prediction_2")


def test_accumulated_batches_make_one_large_step():
    def joined(stream):
        while True:
            for count in (3, 2):  # an epoch's last step takes the batches that are left
                yield [torch.cat(parts) for parts in zip(*islice(stream, count), strict=True)]

    expected = trained(own.small, MSE, adamw(0.01), joined(batches(made("vectors"), 5)), STEPS)
    check(expected, *line(), "train.batch_size=5", "train.accumulate=3")


def test_bf16_is_autocast():
    objective = torch.autocast("cpu", torch.bfloat16)(MSE)
    expected = trained(own.small, objective, adamw(0.01), batches(made("vectors"), 8), STEPS)
    check(expected, *line(), "train.precision=bf16")


def test_groups_keep_their_own_rates_under_a_schedule_and_stack():
    def grouped(model):
        head = {"params": model.head.parameters(), "lr": 0.05}
        bias = {"params": [model.body.bias], "weight_decay": 0}
        return optim.AdamW([head, bias, {"params": [model.body.weight]}], 0.01, weight_decay=1)

    expected = on_vectors(grouped, scheduler=partial(lr_scheduler.CosineAnnealingLR, T_max=STEPS))
    groups = "optimizer.groups=[{match:'head.*',lr_scale:5},{match:'*.bias',weight_decay:0}]"
    overrides = *line(), groups, "optimizer.weight_decay=1", "scheduler=cosine"
    check(expected, *overrides)
    check(expected, *overrides, "optimizer=custom", "optimizer._target_=torch.optim.AdamW")
    runs = train_all(*overrides, "optimizer.lr=0.01", "optimizer.groups.0.lr_scale=5,1")
    assert_same_weights(runs[0].module(), expected)
    assert runs[0].alone_because is None and runs[0].score() != runs[1].score()


@pytest.mark.parametrize("name", ["orthogonalised_beside_adamw", "layer_decay"])
def test_an_optimizer_function_gets_the_model(name):
    def as_one(model):
        built = getattr(own, name)(model, 0.01)
        each = built if isinstance(built, list) else [built]
        return SimpleNamespace(zero_grad=model.zero_grad, step=lambda: [o.step() for o in each])

    check(
        on_vectors(as_one), *line(), "optimizer=custom", f"optimizer._target_=library_style.{name}"
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("StepLR", {"step_size": 2}),
        ("OneCycleLR", {"max_lr": 0.05, "total_steps": STEPS + 1}),
        ("CosineAnnealingWarmRestarts", {"T_0": 3}),
    ],
)
def test_torchs_schedulers(name, options):
    expected = on_vectors(adamw(0.01), scheduler=partial(getattr(lr_scheduler, name), **options))
    scheduler = "scheduler=custom", f"scheduler._target_=torch.optim.lr_scheduler.{name}"
    check(expected, *line(), *scheduler, *(f"+scheduler.{k}={v}" for k, v in options.items()))


def test_a_plateau_scheduler_sees_the_ranking_score():
    target = "scheduler._target_=torch.optim.lr_scheduler.ReduceLROnPlateau"
    run = train(*line(), "scheduler=custom", target, "+scheduler.patience=0", "optimizer.lr=1")
    optimizer = optim.SGD([torch.zeros(1)], 1)
    scheduler, rates = lr_scheduler.ReduceLROnPlateau(optimizer, patience=0), [1]
    for loss in run.history["train_loss"][1:]:
        scheduler.step(loss)
        rates.append(optimizer.param_groups[0]["lr"])
    assert run.history["lr"] == pytest.approx(rates) and rates[-1] < 1


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (line(loss="each_row"), "library_style.each_row returned shape (8,)"),
        (line("tokens", "square_outputs", "cross_entropy"), "second axis or the last"),
        (line(loss="bce"), "takes targets from 0 to 1"),
        (line("five_classes", loss="cross_entropy"), "an output for each class"),
        (line("ragged"), "library_style.ragged do not collate"),
        (line("Records"), "Use loss=objective"),
        (line(model="TwoHeads"), "TwoHeads returned a Gaussian"),
        ((*line(), "optimizer.groups=[{match:'haed.*',lr_scale:2}]"), "haed.*"),
        ((*line("Stream"), "dataset.val=0.1"), "cannot be divided"),
        ((*line(), "callbacks=[library_style.small]"), "must take (model, writer, step)"),
    ],
)
def test_mistakes_are_named(refused, overrides, words):
    assert words in refused(*overrides)


@pytest.mark.parametrize(
    ("overrides", "kind"),
    [
        ("optimizer=adamw", optim.AdamW),
        ("optimizer=adam optimizer.weight_decay=0.1", partial(optim.Adam, weight_decay=0.1)),
        ("optimizer=rmsprop optimizer.momentum=0.5", partial(optim.RMSprop, momentum=0.5)),
        ("optimizer=sgd optimizer.momentum=0.5", partial(optim.SGD, momentum=0.5)),
    ],
)
def test_a_single_run_has_torchs_very_digits(overrides, kind):
    run = train(*line(), *overrides.split(), "optimizer.lr=0.01")
    assert_same_weights(run.module(), on_vectors(lambda model: kind(model.parameters(), 0.01)), 0)


def test_a_sweep_over_a_loaders_batch_size_is_refused(refused):
    overrides = line("sentences", "SequenceClassifier", "own_loss")[:-1]
    assert "keeps its own batch size, 8" in refused("-m", *overrides, "train.batch_size=8,16")


def test_a_sweep_reads_its_rows_and_runs_its_frozen_part_as_often_as_two_runs_do():
    def work(rates):
        own.Counted.reads = own.Counted.calls = 0
        train_all(*line("Counted", "on_frozen"), f"optimizer.lr=logspace(1e-3,0.1,{rates})")
        return own.Counted.reads, own.Counted.calls

    assert work(6) == work(2)


def test_a_callback_is_spared_the_weights_of_a_diverged_run():
    overrides = "optimizer=sgd", "optimizer.lr=1e30", "callbacks=[library_style.histogram]"
    assert train(*line(), *overrides).status == "diverged"


@pytest.mark.parametrize("name", ["unsqueezing", "squeezing", "flat"])
def test_a_column_of_outputs_reaches_a_function_in_the_shape_that_it_expects(name):
    x, y = made("flags")
    expected = trained(
        own.column, supervised(own.squeezing), adamw(0.01), batches((x, y), 8), STEPS
    )
    check(expected, *line("flags", "column", f"custom:{name}"))
    loss = "loss=custom", "loss._target_=torch.nn.BCELoss"
    run = train(*line("flags", "column"), *loss, f"rank_by=library_style.{name}")
    assert run.cost() == pytest.approx(own.squeezing(run.module()(x), y).item())
    assert run.baseline[f"train_{name}"] == pytest.approx(y.var(correction=0).item())


def test_bce_takes_soft_labels():
    objective = supervised(functional.binary_cross_entropy_with_logits)
    expected = trained(own.small, objective, adamw(0.01), batches(made("soft")["train"], 8), STEPS)
    check(expected, *line("soft", loss="bce"))


def test_several_labels_are_predicted_as_their_logits():
    run, (x, _) = train(*line("tags", loss="bce")), made("tags")
    assert run.predict(x).prediction == pytest.approx(run.module()(x).detach().numpy())


def test_a_schedule_with_an_end_of_its_own_is_logged_to_it_and_not_outlived():
    target = "scheduler._target_=torch.optim.lr_scheduler.CosineAnnealingLR"
    run = train(*line(), "scheduler=custom", target, f"+scheduler.T_max={STEPS}")
    assert run.history["lr"][-1] == 0 and not any("train.steps" in each for each in run.advice)


def test_a_column_of_targets_stays_one():
    metrics = "metrics=[library_style.of_first_columns]"
    run = train(*line("amounts", "column", "quantile"), metrics)
    assert run.metrics["train_of_first_columns"] == pytest.approx(run.metrics["train_mae"])


def test_the_update_of_a_large_module_is_torchs_to_rounding(monkeypatch):
    monkeypatch.setattr("runner.parts.optimizers.FUSED_PARAMETERS", 0)
    run = train(*line(), "optimizer.lr=0.01")
    assert_same_weights(run.module(), on_vectors(adamw(0.01)), 1e-6)
