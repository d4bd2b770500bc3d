"""Finds the class or function that a `_target_` key names."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from runner.errors import UserError, suggest


def search_in(directory: Path) -> None:
    """Let targets name modules in `directory`."""
    if str(directory) not in sys.path:
        sys.path.insert(0, str(directory))
    importlib.invalidate_caches()  # a notebook may have written the module a moment ago


def locate(group: str, target: str) -> Callable[..., Any]:
    key = f"{group}._target_={target}"
    module_name, _, name = target.rpartition(".")
    if not module_name or module_name.startswith("."):
        raise UserError(f"{key} must name a module and something in it, as in mymodule.Name.")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if f"{module_name}.".startswith(f"{error.name}."):
            fix = f"Put {error.name}.py in the working directory, or install it."
            raise UserError(f"{key}: there is no module named '{error.name}'. {fix}") from error
        cause = f"{module_name} imports '{error.name}', which is not installed"
        raise UserError(f"{key}: {cause}. Install it, or remove the import.") from error
    except (ImportError, SyntaxError) as error:
        raise UserError(f"{key}: {module_name} does not import: {error}") from error
    found = getattr(module, name, None)
    if found is None and module_name == "__main__":
        fix = "Call runner from the script or notebook that defines it, or move it to a module."
        raise UserError(f"{key} is not defined here. {fix}")
    if not callable(found):
        public = (n for n, value in vars(module).items() if callable(value) and n[0] != "_")
        raise UserError(f"{key}: {module_name} has no {name}. {suggest(name, public)}")
    return found


def check_call(
    group: str, function: Callable[..., Any], options: Mapping[str, Any], positional: int = 0
) -> None:
    """Refuse options that `function` would not accept after `positional` arguments."""
    try:
        inspect.signature(function).bind(*[None] * positional, **options)
    except TypeError as error:
        raise UserError(
            f"{group}._target_: {function.__name__}: {error}. "
            f"Its arguments are set with +{group}.NAME=VALUE."
        ) from error
    except ValueError:
        pass  # functions written in C have no signature to check
