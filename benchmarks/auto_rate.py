"""`optimizer.lr=auto`: its cost, and its final loss against Lightning's `lr_find`."""

import tempfile
import warnings
from pathlib import Path

import torch
from lightning.pytorch.tuner import Tuner

import runner
from benchmarks import lightning_way
from benchmarks.timing import RUNNER, header, process, row, times
from benchmarks.training_alone import planned
from runner.data.load import Loader
from runner.setup.cache import Setups

CASES = [
    "task=linear",
    "task=multivariate",
    "task=multivariate train.epochs=1",
    "task=plane",
    "task=logistic",
    "task=blobs",
]
TIMED_ONLY = [
    "task=multivariate dataset.rows=1000000 train.batch_size=100",
    "task=blobs dataset=moons model=mlp optimizer=adam train.epochs=5000",
]


def lightnings_rate(overrides, scratch):
    """From the same data, start, loss and momentum, with `lr_find`'s defaults."""
    config = planned(overrides)[0].config
    setup = Setups(Loader(Path.cwd())).get(config)
    problem = setup.problem
    ((start, _),) = problem.objective.start([config.seed])
    x, y = problem.train.x[:, :-1], problem.train.y[:, None]

    def criterion(z, target):
        return problem.loss.total(z.T, target[:, 0])[0] / (
            len(z) if problem.loss.reduction == "mean" else 1
        )

    model = lightning_way.Model({"train": (x, y)}, criterion, 0.01, config.optimizer.momentum)
    model.layer.load_state_dict(start.module.state_dict())
    trainer = lightning_way.trainer(1000, logger=False, default_root_dir=scratch)
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        found = Tuner(trainer).lr_find(model, lightning_way.Batches(x, y, config.train.batch_size))
    return found.suggestion()


def auto():
    header(
        "Automatic rate",
        "Work",
        "Time against a fixed rate",
        "Rate",
        "Final loss",
        "`lr_find`'s rate",
        "Its final loss",
    )
    for case in (*CASES, *TIMED_ONLY):
        overrides, cells = case.split(), []
        fixed, searched = (
            process(*RUNNER, *overrides, *lr).seconds for lr in ([], ["optimizer.lr=auto"])
        )
        with tempfile.TemporaryDirectory() as scratch:
            for rate in ("auto", lightnings_rate(overrides, scratch)) if case in CASES else ():
                run = runner.run(
                    *overrides, f"optimizer.lr={rate}", f"hydra.run.dir={scratch}/{rate}"
                )
                cells += [
                    f"{run.lr:.3g}",
                    f"{run.score():.4g}" if run.status == "finished" else run.status,
                ]
        row(f"`{case}`", times(searched / fixed), *(cells or [""] * 4))
