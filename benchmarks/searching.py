"""What pruning saves and loses, and a pruned random search against Optuna."""

import json
import statistics
import tempfile
from pathlib import Path

import numpy as np

import runner
from benchmarks import modules
from benchmarks.sample_tables import bundled, generated, with_gaps
from benchmarks.timing import RUNNER, header, process, row, secs, times

SETTINGS = 81
RATES, DECAYS = (1e-5, 0.1), (1e-4, 1.0)
SEARCH = (
    *("task=table", "optimizer=adamw", "train.batch_size=32", "train.patience=null"),
    f"optimizer.lr=tag(log,interval{RATES})",
    f"optimizer.weight_decay=tag(log,interval{DECAYS})",
    *("dataset.test=0", "dataset.val=0.25", f"sweep.samples={SETTINGS}"),
)
OPTUNA_EPOCHS, OPTUNA_SEEDS = 81, 3


def problems():
    for name in ("digits", "breast_cancer", "wine", "diabetes"):
        yield name, bundled(name)
    yield "digits, with gaps", with_gaps(bundled("digits"))
    yield "bent, amounts", generated(1500, 6, bent=1, signal=3)
    yield "bent, two classes", generated(1500, 6, classes=2, bent=1, signal=4)
    yield "wide, two classes", generated(400, 100, classes=2, signal=3)
    yield "imbalanced", generated(2000, 20, classes=2, rare=4)
    yield "five classes, categories", generated(1500, 5, [20, 8], classes=5)


def pruning():
    title = f"Pruning: {SETTINGS} settings of an MLP, 45 epochs"
    header(title, "Table", "Best loss, whole", "Pruned", "Ratio", "Share of steps")
    ratios, shares = [], []
    for name, frame in problems():
        with tempfile.TemporaryDirectory() as scratch:
            whole, pruned = (
                runner.sweep(
                    *(*SEARCH, "model=mlp", "train.epochs=45", f"sweep.prune={prune}"),
                    f"hydra.sweep.dir={scratch}/{prune}",
                    data=frame,
                    target="y",
                )
                for prune in (False, True)
            )
            losses = [sweep.best.score() for sweep in (whole, pruned)]
            steps = [sum(run.epochs for run in sweep.runs) for sweep in (whole, pruned)]
        ratios.append(losses[1] / losses[0])
        shares.append(steps[1] / steps[0])
        row(name, *(f"{loss:.4g}" for loss in losses), times(ratios[-1]), f"{shares[-1]:.0%}")
    row("Mean", "", "", times(statistics.mean(ratios)), f"{statistics.mean(shares):.0%}")


def pruning_time():
    header(f"Pruning's share of the time: {SETTINGS} settings", "Model", "Whole", "Pruned", "Share")
    start_up = process("-c", "import torch, runner.commands.train").seconds
    for name, form, epochs in (
        ("mlp", "rows", 81),
        ("cnn", "images", 27),
        ("Lstm", "sequences", 27),
    ):
        with tempfile.TemporaryDirectory() as scratch:
            x, y = modules.digits(form)
            np.savez(Path(scratch, "digits.npz"), x=x, y=y)
            line = *own_search(name, scratch), f"train.epochs={epochs}"
            whole, pruned = (
                process(*line, f"sweep.prune={prune}", repeats=1).seconds - start_up
                for prune in (False, True)
            )
        row(f"{name}, {epochs} epochs", secs(whole), secs(pruned), f"{pruned / whole:.0%}")


def own_search(module, folder):
    return (
        *(*RUNNER, "-m", *SEARCH, "dataset=arrays", f"dataset.path={folder}/digits.npz"),
        *("model=custom", f"model._target_=benchmarks.modules.{module}", "loss=cross_entropy"),
        "dataset.standardize=false",
    )


def search():
    title = f"Search: digits, {SETTINGS} settings of a user's MLP, {OPTUNA_EPOCHS} epochs"
    header(title, "Seed", "runner", "Its loss", "Optuna", "Its loss", "Ratio")
    x, y = modules.digits("rows")
    for seed in range(OPTUNA_SEEDS):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            np.savez(folder / "digits.npz", x=x, y=y)
            ours = process(
                *(*own_search("mlp", folder), "sweep.prune=true", f"train.epochs={OPTUNA_EPOCHS}"),
                *(f"dataset.seed={seed}", f"hydra.sweep.dir={folder / 'sweep'}"),
                repeats=1,
            )
            best = runner.load(folder / "sweep").best
            train, val = best.splits["train"], best.splits["val"]
            np.savez(folder / "split.npz", x[train], y[train], x[val], y[val])
            job = folder / "job.json"
            arguments = [str(folder / "split.npz"), OPTUNA_EPOCHS, SETTINGS, RATES, DECAYS, seed]
            job.write_text(json.dumps(arguments))
            theirs = process("-m", "benchmarks.optuna_way", job, repeats=1)
            loss = min(json.loads(job.read_text()))
        cells = secs(ours.seconds), f"{best.score():.3g}", secs(theirs.seconds), f"{loss:.3g}"
        row(seed, *cells, times(theirs.seconds / ours.seconds))
