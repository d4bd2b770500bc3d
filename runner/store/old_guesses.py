"""Formats 1 and 2 guessed how to scale for the user's code, and what its loss takes.

No config of theirs says what they guessed, but a run's model.pt and result.json show it.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.analysis.values import grouped
from runner.config.schema import patched
from runner.store import files, migrations, run_files
from runner.store.plan import PlannedRun

_GUESSED_FROM = "dataset", "model", "loss"


def keep(folder: Path, runs: Sequence[PlannedRun]) -> None:
    """Write the guesses into the runs' configs. A run without a model gets a sibling's."""
    old = (run for run in runs if run.defaults < files.FORMAT)
    for siblings in grouped(old, lambda run: repr([run.tree[key] for key in _GUESSED_FROM])):
        found = (_guesses(folder / run.name, run.tree) for run in siblings)
        guesses = next(filter(None, found), {})
        for run in siblings:
            run.tree = _with(guesses, run.tree)


def kept_in(tree: dict[str, Any], run_folder: Path) -> dict[str, Any]:
    """The config of one run, with its guesses."""
    return _with(_guesses(run_folder, tree), tree)


def _with(guesses: dict[str, Any], tree: dict[str, Any]) -> dict[str, Any]:
    for key, value in guesses.items():
        tree = patched(tree, key, value)
    return tree


def _guesses(run_folder: Path, tree: dict[str, Any]) -> dict[str, Any]:
    """By dotted key. A run that has trained on since has them in its config, and gives none."""
    own_model, own_loss = ("_target_" in tree[key] for key in ("model", "loss"))
    paths = run_folder / "model.pt", run_folder / run_files.RESULT
    if not ((own_model or own_loss) and all(path.exists() for path in paths)):
        return {}
    model, result = files.read_tensors(paths[0]), files.read_json(paths[1])
    if files.FORMAT in (model["format"], result["format"]):
        return {}
    with files.reading(paths[0]):
        model = migrations.model(model)
        of_model = _of_model(model["scaling"]) if own_model else {}
        return of_model | (_of_loss(model["schema"], result) if own_loss else {})


def _of_model(scaling: dict[str, Any]) -> dict[str, Any]:
    keys = {}
    if scaling.get("keeps_type"):
        keys["dataset.input_scaling"] = "ids"
    elif not any(scaling["shift"]) and set(scaling["scale"]) == {1}:
        keys["dataset.input_scaling"] = "none"
    if not scaling["y_shift"]:
        keys["dataset.target_scaling"] = "none" if scaling["y_scale"] == 1 else "size"
    return keys


def _of_loss(schema: dict[str, Any], result: dict[str, Any]) -> dict[str, Any]:
    unit = result.get("scales", {}).get("loss", {}).get("unit", "")
    takes = "probabilities" if "takes_probabilities=True" in unit else "logits"
    return {
        "loss.outputs": takes if schema["classes"] else "amounts",
        "loss.per_class": schema["outputs"] > 1,
    }
