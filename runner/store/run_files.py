"""A run's config, result and traceback files."""

import os
import pickle
from functools import cache, lru_cache
from importlib import metadata
from itertools import islice
from pathlib import Path
from platform import python_version
from typing import Any

import yaml

from runner.analysis.result import Result
from runner.store import files, migrations
from runner.store.plan import PlannedRun

RESULT = "result.json"
VERDICT = "verdict.json"  # a sweep's result

_ERROR = "error.txt"
_SPARE_ERROR = "error.runner.txt"  # where the user has an error.txt of their own
_ERROR_ENDING = "\nrunner wrote this file, and removes it when the run succeeds.\n"


def write_config(folder: Path, run: PlannedRun) -> None:
    folder.mkdir(exist_ok=True)
    hydra = files.subfolder(folder, ".hydra")
    sections = (_section_as_yaml(pickle.dumps({key: value})) for key, value in run.tree.items())
    files.write(hydra / "config.yaml", f"format: {files.FORMAT}\n" + "".join(sections))
    files.write(hydra / "overrides.yaml", _yaml(run.overrides))


def write_result(folder: Path, result: Result, run: PlannedRun, origin: str) -> None:
    """Written last: a run with a result has all its other files."""
    source = {"origin": origin, "fingerprint": run.fingerprint, "versions": _versions()}
    files.write_json(folder / RESULT, result.to_json() | source)


def read_result(folder: Path) -> Result | None:
    if not (folder / RESULT).exists():
        return None
    content = files.read_json(folder / RESULT)
    with files.reading(folder / RESULT):
        return Result.from_json(migrations.result(content))


def is_pending(folder: Path, run: PlannedRun) -> bool:
    """Whether a run of the plan in `folder` still has training to do."""
    result = read_result(folder / run.name)
    if result is None or result.status in ("failed", "interrupted"):
        return True
    train = run.config.train
    return not result.stopped_by and result.length < train.budget


def error_path(folder: Path) -> Path:
    """Of a failed run's traceback."""
    return folder / (_SPARE_ERROR if (folder / _SPARE_ERROR).exists() else _ERROR)


def write_error(folder: Path, trace: str) -> Path:
    """Call `remove_error` first: what is then left under the name is the user's."""
    path = folder / (_SPARE_ERROR if os.path.lexists(folder / _ERROR) else _ERROR)
    files.write(path, trace + _ERROR_ENDING)
    return path


def remove_error(folder: Path, earlier: Result | None) -> None:
    """Remove a traceback that runner wrote, which says so or ends in the `earlier` error."""
    path = error_path(folder)
    if not files.is_plain(path):
        return
    text = files.read(path).decode(errors="replace")
    failure = earlier.error if earlier else None
    if text.endswith(_ERROR_ENDING) or (failure and text.endswith(f"{failure}\n")):
        path.unlink()


@lru_cache(maxsize=64)
def _section_as_yaml(pickled: bytes) -> str:
    """YAML is slow to write, and the runs of a sweep share most of their sections."""
    return _yaml(pickle.loads(pickled))


def _yaml(content: Any) -> str:
    return yaml.dump(content, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)


@cache
def _versions() -> dict[str, str]:
    names = {"sgd-runner", "torch", "numpy", "hydra-core"}
    imported = {name: islice(metadata.distributions(name=name), 1) for name in sorted(names)}
    found = {name: each.version for name, first in imported.items() for each in first}
    return {"python": python_version(), **found}
