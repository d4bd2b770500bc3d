"""Kills copies of a sweep at random moments, and checks that each resumes to the same files."""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import RUNNER, header, row

KILLS = 12
SWEEP = (
    *("-m", "task=multivariate", "optimizer=momentum", "optimizer.lr=logspace(1e-5,1,40)"),
    *("seed=1,2", "train.batch_size=1,10,100", "train.epochs=250"),
)


def launch(folder):
    """Returns once the sweep exists, which is when it has a plan."""
    command = [sys.executable, *RUNNER, *SWEEP, f"hydra.sweep.dir={folder}"]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while not (folder / "plan.json").exists():
        time.sleep(0.001)
    return child


def numbers(folder):
    paths = [folder / "summary.csv", folder / "verdict.json", *sorted(folder.glob("*/history.csv"))]
    return [path.read_bytes() for path in paths]


def kills():
    header(
        "SIGKILL", "Kills", "With a checkpoint", "With a file or run half written", "Resumed alike"
    )
    rng, checkpointed, torn, alike = random.Random(0), 0, 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        whole, folder = Path(scratch, "whole"), Path(scratch, "killed")
        child, began = launch(whole), time.perf_counter()
        child.wait()
        seconds = time.perf_counter() - began
        for kill in range(KILLS):
            child = launch(folder)
            if kill % 2:
                time.sleep(rng.uniform(0, 0.95 * seconds))
            else:  # aim at the writing of some run
                number = rng.randrange(240)
                while not any(folder.glob(f"{number:03}_*/history.csv")):
                    time.sleep(0.001)
            child.kill()
            child.wait()
            checkpointed += any(folder.glob("checkpoints/*.pt"))
            halves = len(list(folder.glob("*/history.csv"))) - len(
                list(folder.glob("*/result.json"))
            )
            torn += halves > 0 or any(folder.rglob("*.partial"))
            resume = [sys.executable, *RUNNER, "resume", folder]
            subprocess.run(resume, check=True, stdout=subprocess.DEVNULL)
            alike += numbers(folder) == numbers(whole)
            shutil.rmtree(folder)
    row(KILLS, checkpointed, torn, alike)
