"""Claims output folders, so that no two launches share one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from runner.errors import UserError, command
from runner.store import files, leases

# A folder is refused if runner would write over something in it, or if it holds a sweep's runs.
_SIGNS_OF_USE = (
    *("plan.json", "result.json", "history.csv", "model.pt", "state.pt", ".hydra", "checkpoints"),
    *("summary.csv", "verdict.json", "report.html", "loss.png", "fit.png", "fit.gif", "path.png"),
    *("sweep.png", "lesson.png", "given-data.*", "events.out.tfevents.*.runner", "*/result.json"),
    *("splits-????????.csv.gz", "frozen-????????.pt"),
    *("multirun.yaml", "optimization_results.yaml", "runner.log"),
)


@contextmanager
def claim(wanted: Path, named: bool) -> Iterator[Path]:
    """A locked folder without results. Unless the user named it, a taken name gets a suffix."""
    try:
        folder = wanted if named else _fresh(wanted)
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot create {wanted}: {error.strerror}. "
            "Choose another place with hydra.run.dir=FOLDER, or hydra.sweep.dir for a sweep."
        ) from error
    _refuse_if_used(folder)
    with locked(folder):
        _refuse_if_used(folder)  # another launch may have finished in between
        yield folder


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system lets go of the lock when its process ends, however that happens."""
    path = folder / ".lock"
    if os.path.lexists(path) and (not files.is_plain(path) or path.stat().st_size):
        raise UserError(f"{path} is not runner's lock, which is an empty file. Move it away.")
    if not leases.has_flock(folder):
        with leases.lease(folder):
            yield
        return
    try:
        lock = FileLock(path).acquire(timeout=0)
    except Timeout as error:
        raise UserError(f"{folder} is in use by another process. Wait for that to end.") from error
    with lock:
        yield


def _fresh(wanted: Path) -> Path:
    wanted.parent.mkdir(parents=True, exist_ok=True)
    folder, suffixes = wanted, count(2)
    while True:
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
        folder = wanted.with_name(f"{wanted.name}-{next(suffixes)}")


def _refuse_if_used(folder: Path) -> None:
    if (folder / "plan.json").exists():
        raise UserError(
            f"{folder} already holds results. Name another folder, "
            f"or carry on with: {command('resume', folder)}"
        )
    for pattern in _SIGNS_OF_USE:
        found = next(folder.glob(pattern), None)
        if found:
            raise UserError(
                f"{folder} already holds results, or files under their names, such as {found}. "
                "Name another folder."
            )
