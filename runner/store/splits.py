"""Which rows were in which split: a line for each row of the data, shared by the runs alike."""

import gzip
import zlib
from pathlib import Path

import numpy as np

from runner.data.splits import SPLITS, Rows
from runner.errors import UserError
from runner.store import files

_WORDS = (*SPLITS, "dropped")  # the role -1 picks the last


def write(folder: Path, roles: np.ndarray) -> str:
    """Gives the file's name, which follows from its content. `roles` is `Data.roles`."""
    name = f"splits-{zlib.crc32(roles.data):08x}.csv.gz"
    if not (folder / name).exists():
        lines = ["split", *np.array(_WORDS, object)[roles], ""]
        files.write(folder / name, gzip.compress("\n".join(lines).encode(), 1, mtime=0))
    return name


def read(folder: Path, name: str | None) -> dict[str, Rows]:
    """The positions of each split's rows among the data's, counted from 0."""
    if name is None:
        raise UserError(f"{folder} has no record of that run's splits. Train it again for one.")
    path = folder / Path(name).name
    with files.reading(path):
        words = np.array(gzip.decompress(files.read(path)).split()[1:])
        return {word: np.flatnonzero(words == word.encode()) for word in _WORDS}
