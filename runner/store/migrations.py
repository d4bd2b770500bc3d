"""Brings what an older format stored up to date, in memory. No other module knows older formats.

Each file states its own format, as a resumed folder holds files of several. Each function takes a
file's content in any format, and returns it as the present one would have it.
"""

import inspect
from typing import Any

from runner.keys import keys_of
from runner.parts.loss import LOSSES
from runner.parts.models import MODELS
from runner.parts.optimizers import OPTIMIZERS
from runner.parts.schedules import SCHEDULES

Content = dict[str, Any]

_FORMAT_1_DIVERGED = 1  # the value of `stop` in a format 1 training state


def plan(content: Content) -> Content:
    if content["format"] != 1:
        return content
    runs = content["jobs"] if "jobs" in content else content["runs"]
    return content | {"runs": [run | {"tree": _config(run["tree"])} for run in runs]}


def _config(tree: Content) -> Content:
    """Format 1 ignored the keys of other options, and null arguments for a user's code."""
    tree = dict(tree)
    for group in (MODELS, LOSSES, OPTIMIZERS, SCHEDULES):
        section = tree.get(group.group, {})
        if "_target_" in section:
            tree[group.group] = {key: value for key, value in section.items() if value is not None}
        elif section.get("name") in group:
            known = {"name", *keys_of(group[section["name"]])}
            tree[group.group] = {key: value for key, value in section.items() if key in known}
    return tree


def model(content: Content) -> Content:
    """model.pt. In format 1 it held its origin, where it now holds a mark, and had no status."""
    if content["format"] == 1:
        diverged = content["training"]["stop"] == _FORMAT_1_DIVERGED
        status = "diverged" if diverged else "finished"
        fields = inspect.signature(MODELS[content["model"]["name"]]).parameters
        return content | {
            "model": {key: value for key, value in content["model"].items() if key in fields},
            "mark": content["origin"],
            "status": status,
            "seed": content["training"]["seed"],
            "extras": {},
            "probe": None,
        }
    return content


def holds_state(model_content: Content) -> bool:
    """Whether this model.pt also holds what state.pt does now."""
    return bool(model_content["format"] == 1)


def state(content: Content) -> Content:
    """state.pt, or a model.pt that `holds_state`."""
    if content["format"] != 1:
        return content
    training = {key: _as_stack(value) for key, value in content["training"].items()}
    return content | {"training": _training(training | {"step": content["training"]["step"]})}


def checkpoint(content: Content) -> Content:
    return content | {"state": _training(content["state"])} if content["format"] == 1 else content


def _as_stack(value: Any) -> Any:
    """Format 1 stored a run's state without the run axis."""
    if isinstance(value, dict):
        return {key: _as_stack(each) for key, each in value.items()}
    if isinstance(value, list):  # a torch optimizer's state
        return value
    return [value] if isinstance(value, int | float) else value[None]


def _training(old: Content) -> Content:
    """Format 1 had three settings for every optimizer, and a torch optimizer among the slots."""
    new = dict(old)
    new["settings"] = {key: new.pop(key) for key in ("lr", "momentum", "weight_decay")}
    new["best_cost"] = new.pop("best_loss")
    new["slots"] = dict(old["slots"])
    if "torch" in new["slots"]:
        new["memory"] = {"optimizer": new["slots"].pop("torch")[0]}
    return new
