"""Small gradient-descent experiments, from YAML to TensorBoard."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from runner.errors import UserError

if TYPE_CHECKING:
    from runner.api import RunResult, SweepResult, extend, load, resume, run, sweep

__all__ = ["RunResult", "SweepResult", "UserError", "extend", "load", "resume", "run", "sweep"]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    """Imports the interface on first use, which keeps the command line quick to start."""
    if name not in __all__:
        raise AttributeError(f"module 'runner' has no attribute '{name}'")
    return getattr(import_module("runner.api"), name)
