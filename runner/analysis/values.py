"""Swept keys and their values: how they are grouped and written."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

RATE = "optimizer.lr"
EPOCHS, STEPS = "train.epochs", "train.steps"
REPEAT_KEYS = ("seed", "dataset.seed", "dataset.fold")

Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def describe(values: dict[str, Any]) -> str:
    return " ".join(f"{key}={show(value)}" for key, value in values.items())


def show(value: Any) -> str:
    """A config value as people write it."""
    if isinstance(value, list):
        return f"[{','.join(map(show, value))}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def override_of(key: str, overrides: Iterable[str]) -> str | None:
    """The override that has the last word on a key."""
    return {key_of(text): text for text in overrides}.get(key)


def written_like(overrides: Iterable[str], change: str) -> str:
    """`change` with the `+` that its key has among `overrides`, without which Hydra refuses it."""
    earlier = override_of(key_of(change), overrides) or ""
    if change.startswith(("+", "~")):
        return change
    return earlier.removesuffix(earlier.lstrip("+")) + change


def budget_in(tree: Mapping[str, Any]) -> tuple[str, int]:
    """The key that says how long a config trains, and its value."""
    train = tree["train"]
    return (EPOCHS, train["epochs"]) if train.get("steps") is None else (STEPS, train["steps"])
