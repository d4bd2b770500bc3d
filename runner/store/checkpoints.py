"""checkpoints/: the states and history of each stack that is part of the way through."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import torch

from runner.store import files, migrations
from runner.store.history import History

_FOLDER = "checkpoints"
_PATTERN = "[0-9a-f]" * 8 + ".pt"  # any other file there is the user's


@dataclass(frozen=True)
class Checkpoint:
    """Where a stack starts. Without states, that is the beginning."""

    names: list[str]  # of its runs
    states: list[dict[str, Any]] = field(default_factory=list)  # as stored
    history: History = field(default_factory=dict)  # each column is (rows, runs)

    @property
    def can_go_on(self) -> bool:
        return any(state["step"] and not state["stop"] for state in self.states)

    def one_by_one(self) -> list["Checkpoint"]:
        def of_run(k: int) -> Checkpoint:
            history = {name: values[:, k : k + 1] for name, values in self.history.items()}
            return Checkpoint([self.names[k]], self.states[k : k + 1], history)

        return list(map(of_run, range(len(self.names))))

    @classmethod
    def joined(cls, parts: Sequence["Checkpoint"]) -> "Checkpoint":
        """Of runs at the same step. A column that one lacks, such as the gap, is NaN for it."""
        rows = min(len(part.history["train_loss"]) for part in parts)
        unknown = np.full((rows, 1), np.nan)
        history = {
            name: np.hstack([part.history.get(name, unknown)[:rows] for part in parts])
            for name in dict.fromkeys(name for part in parts for name in part.history)
        }
        return cls([part.names[0] for part in parts], [part.states[0] for part in parts], history)

    def write(self, folder: Path) -> None:
        path = _path(folder, self.names)
        files.subfolder(folder, _FOLDER)
        history = {name: torch.from_numpy(values) for name, values in self.history.items()}
        files.write_tensors(path, {"names": self.names, "states": self.states, "history": history})

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        content = files.read_tensors(path)
        with files.reading(path):
            content = migrations.checkpoint(content)
            history = {name: values.numpy() for name, values in content["history"].items()}
            return cls(content["names"], content["states"], history)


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
