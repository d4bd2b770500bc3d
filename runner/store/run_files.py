"""A run's config and result files."""

from functools import cache
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import Any

import yaml

from runner.analysis.result import Result
from runner.config.schema import dotted
from runner.store import files, migrations
from runner.store.plan import PlannedRun

RESULT = "result.json"


def write_config(folder: Path, run: PlannedRun) -> None:
    folder.mkdir(exist_ok=True)
    hydra = files.subfolder(folder, ".hydra")
    for name, content in (("config.yaml", run.tree), ("overrides.yaml", run.overrides)):
        text = yaml.dump(content, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)
        files.write(hydra / name, text)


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


def hparams(run: PlannedRun, lr: float, momentum: float) -> dict[str, Any]:
    """The run's settings for TensorBoard, where a column holds one type: `auto` is its number."""
    values = {key.removesuffix(".name"): value for key, value in dotted(run.tree).items()}
    for key, chosen in (("optimizer.lr", lr), ("optimizer.momentum", momentum)):
        if values.get(key) == "auto":
            values[key] = chosen
    values |= {
        key: str(v) for key, v in values.items() if key.startswith("model.init.") and v is not None
    }
    return {key: value for key, value in values.items() if value is not None}


@cache
def _versions() -> dict[str, str]:
    names = {"sgd-runner", "torch", "numpy", "hydra-core"}
    found = {name: d.version for name in sorted(names) for d in metadata.distributions(name=name)}
    return {"python": python_version(), **found}
