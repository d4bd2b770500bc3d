"""Which code a run's own parts came from: the `code` of result.json."""

import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from runner.config.schema import FUNCTION_KEYS, code_in

_GIT_SECONDS = 5


def of_code(trees: Iterable[Mapping[str, Any]], origin: Path) -> dict[str, Any] | None:
    """None if the configs name no code. Call this once that code has been imported."""
    names = {target.partition(".")[0] for tree in trees for target in targets_in(tree)}
    if not names:
        return None
    own = modules_under(origin)
    names |= {name for module in own for name in _imported_by(module)}
    names -= {"runner", *sys.stdlib_module_names, *(module.__name__ for module in own)}
    versions = {name: version for name in sorted(names) if (version := _version(name))}
    return _state_of_git(origin, own) | {"packages": versions}


def targets_in(tree: Mapping[str, Any]) -> set[str]:
    """Every dotted name of code in a config, however deeply it is nested."""
    code = code_in(tree)
    found = _nested_targets(code)
    for key in code.keys() & FUNCTION_KEYS:
        names = code[key] if isinstance(code[key], list) else [code[key]]
        found |= {name for name in names if isinstance(name, str) and "." in name}
    return found


def modules_under(origin: Path) -> list[ModuleType]:
    """The imported modules that are found from the working directory, and so are the user's."""
    found = []
    for name, module in list(sys.modules.items()):
        top = name.partition(".")[0]
        file = getattr(module, "__dict__", {}).get("__file__")
        if top != "runner" and str(file).startswith(str(origin / top)):
            found.append(module)
    return found


def _nested_targets(value: Any) -> set[str]:
    if isinstance(value, Mapping):
        own = {str(value["_target_"])} if "_target_" in value else set()
        return own | _nested_targets(list(value.values()))
    if isinstance(value, list):
        return {target for item in value for target in _nested_targets(item)}
    return set()


def _imported_by(module: ModuleType) -> set[str]:
    """The packages of the modules, classes and functions among its global names."""
    names = set()
    for value in list(vars(module).values()):
        if isinstance(value, ModuleType):
            names.add(value.__name__)
        elif callable(value):
            names.add(str(getattr(value, "__module__", "")))
    return {name.partition(".")[0] for name in names}


def _version(package: str) -> str | None:
    if package not in sys.modules:
        return None
    if version := getattr(sys.modules[package], "__version__", None):
        return str(version)
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


def _state_of_git(origin: Path, own: list[ModuleType]) -> dict[str, Any]:
    """Untracked files, such as outputs, count only if they are the user's imported modules."""

    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(origin), *words]
        done = subprocess.run(command, capture_output=True, check=True, timeout=_GIT_SECONDS)
        return done.stdout.decode(errors="replace").strip()

    sources = [str(module.__file__) for module in own]
    try:
        commit = git("rev-parse", "HEAD")
        changed = git("status", "--porcelain", "--untracked-files=no")
        untracked = sources and git("ls-files", "--others", "--exclude-standard", "--", *sources)
    except (OSError, subprocess.SubprocessError):  # no git, no repository or no commit
        return {"commit": None, "dirty": None}
    return {"commit": commit, "dirty": bool(changed or untracked)}
