"""checkpoints/: the state and history of each stack that is part of the way through."""

from dataclasses import dataclass
from pathlib import Path
from zlib import crc32

import torch

from runner.store import files, migrations
from runner.store.history import History
from runner.training.state import State

_FOLDER = "checkpoints"
_PATTERN = "[0-9a-f]" * 8 + ".pt"  # any other file there is the user's


@dataclass(frozen=True)
class Checkpoint:
    names: list[str]  # of its runs
    state: State
    history: History  # each column is (rows, runs)

    def write(self, folder: Path) -> None:
        path = _path(folder, self.names)
        files.subfolder(folder, _FOLDER)
        history = {name: torch.from_numpy(values) for name, values in self.history.items()}
        files.write_tensors(
            path, {"names": self.names, "state": self.state.to_plain(), "history": history}
        )

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        content = files.read_tensors(path)
        with files.reading(path):
            content = migrations.checkpoint(content)
            history = {name: values.numpy() for name, values in content["history"].items()}
            return cls(content["names"], State.from_plain(content["state"]), history)


def find(folder: Path) -> list[Path]:
    return sorted(files.inside(folder, _FOLDER).glob(_PATTERN))


def of(folder: Path, names: list[str]) -> Checkpoint | None:
    path = _path(folder, names)
    return Checkpoint.read(path) if path.exists() else None


def remove(folder: Path, names: list[str]) -> None:
    _path(folder, names).unlink(missing_ok=True)


def clear(folder: Path) -> None:
    """For when every run has ended."""
    for path in find(folder):
        path.unlink()
    files.remove_if_empty(folder / _FOLDER)


def _path(folder: Path, names: list[str]) -> Path:
    return files.inside(folder, _FOLDER) / f"{crc32(repr(names).encode()):08x}.pt"
