"""Whole processes on Datasets and real networks: sweeps, and single runs, against plain loops."""

import json
import statistics
import tempfile
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import joblib
import numpy as np

import runner
from benchmarks.timing import RUNNER, header, listed, row, secs, times, with_all_memory

LIKE_LOSS = 1.25  # the two shuffle differently, which moves a typical loss by less than this
PEERS = {"plain": "plain loops", "in_lightning": "Lightning", "with_cached_features": "by hand"}


@dataclass(frozen=True)
class Work:
    title: str
    model: str
    steps: int
    eval_every: int
    dataset: str = "clothes"
    options: dict = field(default_factory=dict)
    batch_size: int = 64


FEW = {"rows": 5000, "held_out": 500}
CNN = Work("Small CNN, crops and flips", "cnn", 1000, 500)
RESNET = Work("Frozen ResNet-18, crops and flips", "FrozenResNet", 160, 80, options=FEW)
FIXED = Work("The same without", "FrozenResNet", 800, 80, options=FEW | {"augment": False})
TRANSFORMER = Work("Character transformer", "Transformer", 200, 200, "source_code", batch_size=16)
LARGE = Work("MLP of 10 million parameters", "ten_million", 200, 200)


def real_sweeps():
    columns = "Work", "Rates", "Steps", "runner", "Memory", "Disk", "Peer", "Its time", "Speed-up"
    header("Sweeps of real networks", *columns, "Their loss")
    side_by_side(CNN, 16, ["plain", "in_lightning"])
    side_by_side(RESNET, 16, ["plain"], timed=joblib.cpu_count())
    side_by_side(FIXED, 16, ["with_cached_features"])
    side_by_side(TRANSFORMER, 8, ["plain"])


def side_by_side(work, count, peers, timed=None):
    """A peer that would take over ten minutes runs `timed` of the rates, and is scaled up."""
    rates = np.geomspace(1e-4, 1e-2, count).round(6).tolist()
    cost, losses, disk = ours(work, rates)
    for peer in peers:
        theirs, their_losses = of_peer(peer, work, rates[:timed])
        seconds = theirs.seconds
        if timed:  # start-up counts once
            start_up = of_peer(peer, replace(work, steps=0), rates[:timed])[0].seconds
            seconds = start_up + (seconds - start_up) * count / timed
        ratio = statistics.median(a / b for a, b in zip(their_losses, losses, strict=False))
        cells = secs(cost.seconds), f"{cost.megabytes:,.0f} MB", f"{disk:,.0f} MB", PEERS[peer]
        time = secs(seconds) + (" (scaled)" if timed else "")
        speed_up = times(seconds / cost.seconds)
        row(work.title, count, f"{work.steps:,}", *cells, time, speed_up, times(ratio))
        assert 1 / LIKE_LOSS < ratio < LIKE_LOSS, "the losses are not alike"


def real_runs():
    columns = "Work", "Steps", "runner", "Plain loop", "Speed-up", "Memory", "Its memory", "Ratio"
    header("One run of a real network", *columns)
    for work in (replace(CNN, steps=2000), replace(RESNET, steps=80), TRANSFORMER, LARGE):
        mine, theirs = ours(work, [1e-3])[0], of_peer("plain", work, [1e-3])[0]
        seconds = secs(mine.seconds), secs(theirs.seconds), times(theirs.seconds / mine.seconds)
        memory = (f"{cost.megabytes:,.0f} MB" for cost in (mine, theirs))
        ratio = times(mine.megabytes / theirs.megabytes)
        row(work.title, f"{work.steps:,}", *seconds, *memory, ratio)


def ours(work, rates):
    """The cost, each rate's last validation loss, and the folder's megabytes."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "runs")
        where = ["-m", f"hydra.sweep.dir={folder}"] if rates[1:] else [f"hydra.run.dir={folder}"]
        cost = with_all_memory(
            *(*RUNNER, "task=custom", "loss=cross_entropy", f"optimizer.lr={listed(rates)}"),
            f"dataset._target_=benchmarks.real.{work.dataset}",
            *(f"+dataset.{key}={value}" for key, value in work.options.items()),
            *(f"model._target_=benchmarks.real.{work.model}", f"train.steps={work.steps}"),
            *(f"train.eval_every={work.eval_every}", f"train.batch_size={work.batch_size}", *where),
        )
        stored = runner.load(folder)
        runs = sorted(stored.runs, key=lambda run: run.lr) if rates[1:] else [stored]
        size = sum(path.stat().st_size for path in folder.rglob("*")) / 2**20
        return cost, [run.history["val_loss"][-1] for run in runs], size


def of_peer(peer, work, rates):
    with tempfile.TemporaryDirectory() as scratch:
        job = Path(scratch, "job.json")
        job.write_text(json.dumps(asdict(work) | {"peer": peer, "rates": rates}))
        return with_all_memory("-m", "benchmarks.real_peers", job), json.loads(job.read_text())
