"""Sweeps of users' own modules against plain torch loops."""

import json
import statistics
import tempfile
from pathlib import Path

import joblib
import numpy as np

import runner
from benchmarks import modules
from benchmarks.timing import RUNNER, header, listed, process, row, secs, times

RATES = np.geomspace(1e-4, 1e-2, 9).round(6).tolist()
DECAYS = np.geomspace(1e-4, 1, 9).round(6).tolist()
SETTINGS = len(RATES) * len(DECAYS)
PEER_SETTINGS = 8  # at least, and a whole number for each core
LIKE_LOSS = 1.25  # the two shuffle differently, which moves a typical loss by less than this

# Title, module, form of the digits, epochs, and the speed-up to reach.
WORK = [
    ("MLP with batch norm and dropout", "mlp", "rows", 100, 5),
    ("Small CNN", "cnn", "images", 40, 2),
    ("LSTM", "Lstm", "sequences", 20, 2),
    ("Attention", "Attention", "sequences", 10, 2),
    ("Embeddings", "embeddings", "ids", 40, 1),
    ("A million parameters", "million", "rows", 4, 1),
]


def networks():
    title = f"Users' modules: digits, {SETTINGS} settings, batches of 32, AdamW"
    header(title, "Module", "Epochs", "runner", "Plain loops", "Speed-up", "Target", "Their loss")
    ratios = []
    for work in WORK:
        with tempfile.TemporaryDirectory() as scratch:
            ratios.append(side_by_side(Path(scratch), *work))
    print(
        f"\nThe plain loops run {peer_settings()} of the settings on {joblib.cpu_count()} cores. "
        f"Their training time, but not their start-up, is scaled up to {SETTINGS}. Their loss is "
        "the best validation loss over runner's, as the median over those settings."
    )
    assert all(1 / LIKE_LOSS < ratio < LIKE_LOSS for ratio in ratios), "the losses are not alike"


def peer_settings():
    cores = joblib.cpu_count()
    return min(SETTINGS, -(-PEER_SETTINGS // cores) * cores)


def command(name, rows, epochs):
    return (
        *(*RUNNER, "task=table", "dataset=arrays", f"dataset.path={rows}", "dataset.test=0"),
        *("model=custom", f"model._target_=benchmarks.modules.{name}", "loss=cross_entropy"),
        *("optimizer=adamw", "train.batch_size=32", "train.patience=null"),
        f"train.epochs={epochs}",
    )


def side_by_side(folder, title, name, form, epochs, target):
    """Prints a row, and gives the peer's loss over runner's."""
    x, y = modules.digits(form)
    np.savez(folder / "digits.npz", x=x, y=y)
    ours = process(
        *command(name, folder / "digits.npz", epochs),
        *(f"optimizer.lr={listed(RATES)}", f"optimizer.weight_decay={listed(DECAYS)}"),
        *("dataset.standardize=false", f"hydra.sweep.dir={folder / 'sweep'}", "-m"),
        repeats=1,
    )
    runs = sorted(runner.load(folder / "sweep").runs, key=lambda run: (run.lr, run.weight_decay))
    assert [run.status for run in runs] == ["finished"] * SETTINGS
    shared = [runs[i] for i in np.linspace(0, SETTINGS - 1, peer_settings()).astype(int)]

    train, val = runs[0].splits["train"], runs[0].splits["val"]
    np.savez(folder / "split.npz", x[train], y[train], x[val], y[val])
    job, settings = folder / "job.json", [(run.lr, run.weight_decay) for run in shared]
    job.write_text(json.dumps([name, str(folder / "split.npz"), epochs, settings]))
    peer = process("-m", "benchmarks.plain_loops", job, repeats=1)
    losses, seconds = zip(*json.loads(job.read_text()), strict=True)
    cores = min(joblib.cpu_count(), SETTINGS)
    scaled = peer.seconds + statistics.mean(seconds) * (SETTINGS - len(shared)) / cores

    pairs = zip(losses, shared, strict=True)
    ratio = statistics.median(min(own) / run.history["val_loss"].min() for own, run in pairs)
    cells = secs(ours.seconds), f"{secs(scaled)} (scaled)", times(scaled / ours.seconds)
    row(title, epochs, *cells, f"{target}x", times(ratio))
    return ratio
