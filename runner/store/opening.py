"""What the user's `--trust` approves, and the checks on stored files that are named directly."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from runner.store import files, migrations, old_guesses, trust
from runner.store.plan import locate, of_copied_run

_STORED_CONFIGS = {"config.yaml", "overrides.yaml", "hydra.yaml"}


def is_lone_model(path: Path) -> bool:
    """Whether `path` is a model's file, or a folder with one but without its run."""
    if path.is_file():
        return path.suffix == ".pt"
    has_run = any((path / name).exists() for name in ("result.json", "plan.json", ".hydra"))
    return (path / "model.pt").exists() and not has_run


def approve(path: Path) -> None:
    """Trust all that a run, a sweep or a lone model names, from now on."""
    from runner.store import model  # imports torch

    if is_lone_model(path):
        model.approve(path, Path.cwd())
        return
    folder, plan, _ = locate(path)
    plan.approve()
    origin = plan.admit(folder)
    for run in plan.runs:
        if (folder / run.name / model.NAME).exists():
            model.approve(folder / run.name, origin)


def admit_configs(directories: Sequence[str], config_name: str, trusted: bool) -> None:
    """Call this before composing: a config under `--config-dir RUN/.hydra` needs trust too."""
    for directory in map(Path, directories):
        if not _is_stored(directory):
            continue
        run = directory.absolute().parent if directory.name == ".hydra" else directory / ".."
        if not trusted:
            _admit_config(directory, run, config_name)
        elif (run / "result.json").exists():
            of_copied_run(run).approve()


def stored_config(
    directories: Sequence[str], config_name: str, start: Path = Path()
) -> dict[str, Any] | None:
    """The config that `--config-dir RUN/.hydra` names, if it must be brought up to date."""
    if not directories or config_name != "config" or not _is_stored(start / directories[0]):
        return None
    path = start / directories[0] / "config.yaml"
    with files.reading(path):
        tree = yaml.safe_load(files.read(path))
        found = migrations.format_of(tree)
        files.of_known_format({"format": found}, path)
        if found == files.FORMAT:
            return None
        return old_guesses.kept_in(migrations.config(tree, found), path.absolute().parents[1])


def _is_stored(directory: Path) -> bool:
    return ".hydra" in (directory.name, directory.resolve().name) and directory.is_dir()


def _admit_config(directory: Path, run: Path, config_name: str) -> None:
    path = directory / "config.yaml"
    with files.reading(path):
        tree = yaml.safe_load(files.read(path))
        # runner stores one resolved config. These would have Hydra load, call or write more.
        unusual = {key: tree[key] for key in ("hydra", "defaults") if key in tree}
        if "${" in str(tree):
            unusual["an interpolation"] = "${...}"
        task = str(tree.get("task", {}).get("name"))  # names the new run's folder
        if task == ".." or Path(task).name != task:
            unusual["the task"] = task
        names = trust.needing_approval(run, tree, checked_data=True)
    others = {entry.name for entry in directory.iterdir()} - _STORED_CONFIGS
    if others or config_name != "config":
        unusual["another config"] = min(others, default=config_name)
    if unusual:
        raise trust.refusal(directory, unusual)
    if names and not ((run / "result.json").exists() and of_copied_run(run).is_approved()):
        raise trust.refusal(directory, names)
