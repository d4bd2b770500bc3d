"""Brings what an older format stored up to date, in memory.

Only this module, state_migrations.py and old_guesses.py know older formats.
Each file states its own format, as a resumed folder holds files of several. Each function takes a
file's content in any format, and returns it as the present one would have it.
"""

import inspect
from typing import Any

from runner.config.schema import code_in, patched
from runner.keys import keys_of
from runner.parts.loss import LOSSES
from runner.parts.metrics import METRICS
from runner.parts.models import MODELS
from runner.parts.optimizers import OPTIMIZERS
from runner.parts.schedules import SCHEDULES
from runner.store.files import FORMAT

Content = dict[str, Any]

_FORMAT_1_DIVERGED = 1  # the value of `stop` in a format 1 training state
_TABLE_KEYS_OF_2 = (
    *("positive", "exclude", "numeric", "missing", "missing_values", "max_categories"),
    *("match_case", "date_format", "totals", "test_seed"),
)


def old_defaults(tree: Content, defaults: int) -> dict[str, Any]:
    """The dotted keys that give a config the meaning that it had in the format `defaults`.

    Where a default changes, add the key that brings back the old behaviour. `tree` is a stored
    config, or one from today's YAML that `extend` adds to an old sweep.
    """
    dataset, keys = tree["dataset"], dict[str, Any]()
    users_rows = "_target_" in dataset or dataset.get("name") in ("table", "arrays")
    schedule = tree.get("scheduler", {})
    built_in = None if "_target_" in schedule else SCHEDULES.get(schedule.get("name"))
    if defaults <= 2:
        if built_in and "interval" in keys_of(built_in):
            keys["scheduler.interval"] = "epoch"
        if tree["optimizer"].get("weight_decay") == "auto":
            keys["train.decay_bias"] = True
        if users_rows and dataset.get("name") != "arrays":
            keys["dataset.group"] = keys["dataset.time"] = False
        if dataset.get("name") == "table" and "_target_" not in dataset:
            keys["dataset.label_rows"] = 0
        if "_target_" in tree["model"] or "_target_" in tree["loss"]:
            keys["dataset.as_table"] = True
        if dataset.get("standardize") == "auto":
            keys["dataset.standardize"] = True
    if defaults <= 1:
        keys["dataset.scale_indicators"] = True
        keys["train.score_all_rows"] = True
        if users_rows:
            keys["dataset.basic_reading"] = True
            keys["dataset.missing"] = "drop"
            keys["dataset.test_seed"] = None
    return keys


def format_of(tree: Content) -> int:
    """Of a .hydra/config.yaml, which states it from format 3 on."""
    return int(tree.get("format", 2 if "rules" in tree.get("dataset", {}) else 1))


def config(tree: Content, found: int) -> Content:
    """A config of the older format `found`, in the present one."""
    defaults = _defaults_of(tree)
    tree = _without_ignored_keys(tree) if found == 1 else tree
    dataset = {key: value for key, value in tree["dataset"].items() if key != "rules"}
    if "_target_" in dataset:
        dataset = _with_arguments_apart(dataset, defaults)
    tree = tree | {"dataset": dataset}
    for key, value in old_defaults(tree, defaults).items():
        tree = patched(tree, key, value)
    for key, section in code_in(tree).items():
        if isinstance(section, dict) and "'_target_':" in repr(list(section.values())):
            tree = patched(tree, f"{key}._recursive_", False)  # those reached the code as dicts
    return tree


def plan(content: Content) -> Content:
    if content["format"] == FORMAT:
        return content
    content = plan_as_approved(content)
    runs = [
        run
        | {"tree": config(run["tree"], 2), "defaults": _defaults_of(run["tree"])}
        | {"overrides": _without_rules(run["overrides"])}
        for run in content["runs"]
    ]
    return content | {"runs": runs, "arguments": _without_rules(content["arguments"])}


def plan_as_approved(content: Content) -> Content:
    """An older plan in format 2, from which the digests of the user's trust were made."""
    if content["format"] != 1:
        return content
    runs = content["jobs"] if "jobs" in content else content["runs"]
    return content | {"runs": [run | {"tree": _without_ignored_keys(run["tree"])} for run in runs]}


def result(content: Content) -> Content:
    """Format 1 stored no scales. Those of its metrics are known, but the loss's unit is not."""
    if content["format"] == 2 and "FunctionLoss" in str(content.get("scales", {}).get("loss")):
        scales = content["scales"].items()  # the unit of a user's loss is named otherwise now
        return content | {"scales": {name: scale for name, scale in scales if name != "loss"}}
    if content["format"] != 1:
        return content
    classes = len(content.get("classes") or ())
    scales = {name: metric().scale(classes) for name, metric in METRICS.items()}
    return content | {"scales": {name: vars(scale) for name, scale in scales.items() if scale}}


def verdict(content: Content) -> Content:
    return {"pruned": 0} | content  # format 1 pruned nothing


def _defaults_of(tree: Content) -> int:
    """Format 2 kept format 1's defaults under `dataset.rules=1`, or without that key."""
    return int(tree["dataset"].get("rules", 1))


def _without_rules(overrides: list[str]) -> list[str]:
    return [text for text in overrides if not text.lstrip("+").startswith("dataset.rules=")]


def _with_arguments_apart(dataset: Content, defaults: int) -> Content:
    """A function's arguments still reach it, although runner has since taken their names."""
    taken = {"arguments", "group", "time", "basic_reading"}
    if defaults == 1:  # which passed no null
        taken.update(_TABLE_KEYS_OF_2)
        ours = {"target", "features", "categorical", "test", "folds"}
        dataset = {k: v for k, v in dataset.items() if v is not None or k in ours}
    arguments = {key: value for key, value in dataset.items() if key in taken}
    others = {key: value for key, value in dataset.items() if key not in taken}
    return others | {"arguments": arguments} if arguments else others


def _without_ignored_keys(tree: Content) -> Content:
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
            "as_given": False,
            "frozen_file": None,
        }
    if content["format"] == 2:
        extras = {
            name: value if name in content["state_dict"] else _as_attribute(value)
            for name, value in content["extras"].items()
        }
        return content | {"as_given": False, "frozen_file": None, "extras": extras}
    return content


def _as_attribute(tensor: Any) -> Any:
    """Format 2 stored a module's numeric attributes as tensors."""
    if tensor.dim():
        return tensor
    number = tensor.item()
    return int(number) if isinstance(number, float) and number.is_integer() else number


def holds_state(model_content: Content) -> bool:
    """Whether this model.pt also holds what state.pt does now."""
    return bool(model_content["format"] == 1)


def state(content: Content) -> Content:
    """state.pt, or a model.pt that `holds_state`. state_migrations.py does the rest."""
    if content["format"] == FORMAT:
        return content
    training = content["training"]
    if content["format"] == 1:
        stack = {key: _as_stack(value) for key, value in training.items()}
        training = _training(stack | {"step": training["step"]})
    return content | {"training": _by_run(training)[0]}


def checkpoint(content: Content) -> Content:
    if content["format"] == FORMAT:
        return content
    stack = _training(content["state"]) if content["format"] == 1 else content["state"]
    return content | {"states": _by_run(stack)}


def _by_run(stack: Content) -> list[Content]:
    """Formats 1 and 2 stored a stack's state with the run axis first."""

    def own(value: Any, k: int) -> Any:
        if isinstance(value, dict):
            return {key: own(each, k) for key, each in value.items()}
        return value[k]

    whole = {key: stack[key] for key in ("step", "draws", "memory") if key in stack}
    each = {key: value for key, value in stack.items() if key not in whole}
    return [own(each, k) | whole for k in range(len(stack["theta"]))]


def _as_stack(value: Any) -> Any:
    """Format 1 stored a run's state without the run axis."""
    if isinstance(value, dict):
        return {key: _as_stack(each) for key, each in value.items()}
    if isinstance(value, list):  # a torch optimizer's state
        return value
    return [value] if isinstance(value, int | float) else value[None]


def _training(old: Content) -> Content:
    """Format 1 had three settings for every optimizer, and a torch optimizer among the slots."""
    new = {
        key: value.tolist() if getattr(value, "ndim", None) == 1 else value  # a number for each run
        for key, value in old.items()
    }
    new["settings"] = {key: new.pop(key) for key in ("lr", "momentum", "weight_decay")}
    new["best_cost"] = new.pop("best_loss")
    new["slots"] = dict(old["slots"])
    if "torch" in new["slots"]:
        new["memory"] = {"optimizer": new["slots"].pop("torch")[0]}
    return new
