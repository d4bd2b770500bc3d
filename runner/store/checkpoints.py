"""checkpoints/: the state and history of each stack that is part of the way through."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from zlib import crc32

import torch

from runner.store import files
from runner.store.history import History
from runner.training.state import State


@dataclass(frozen=True)
class Checkpoint:
    names: list[str]  # of its runs
    state: State
    history: History  # each column is (rows, runs)

    def write(self, folder: Path) -> None:
        path = _path(folder, self.names)
        path.parent.mkdir(exist_ok=True)
        history = {name: torch.from_numpy(values) for name, values in self.history.items()}
        files.write_tensors(
            path, {"names": self.names, "state": vars(self.state), "history": history}
        )

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        content = files.read_tensors(path)
        with files.reading(path):
            history = {name: values.numpy() for name, values in content["history"].items()}
            return cls(content["names"], State(**content["state"]), history)


def find(folder: Path) -> list[Path]:
    return sorted(folder.glob("checkpoints/*.pt"))


def remove(folder: Path, names: list[str]) -> None:
    _path(folder, names).unlink(missing_ok=True)


def clear(folder: Path) -> None:
    """For when every run has ended."""
    shutil.rmtree(folder / "checkpoints", ignore_errors=True)


def _path(folder: Path, names: list[str]) -> Path:
    return folder / "checkpoints" / f"{crc32(repr(names).encode()):08x}.pt"
