"""plan.json: every run's resolved config, fixed at launch. It is all that resuming needs."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from runner.config import schema
from runner.errors import UserError
from runner.store import files

NAME = "plan.json"
ITSELF = "."  # the name of a single run, whose folder is the plan's


@dataclass(slots=True)
class PlannedRun:
    name: str  # its folder, relative to the plan's
    overrides: list[str]
    values: dict[str, Any]  # swept key to value
    tree: dict[str, Any]
    fingerprint: int | None = None  # of the user's data

    @property
    def config(self) -> schema.Config:
        return schema.parse(self.tree)


@dataclass
class Plan:
    origin: str  # the working directory at launch, where relative paths and modules are found
    sweep: bool
    arguments: list[str]  # the overrides as given
    flags: list[str] = field(default_factory=list)  # such as --config-dir, which commands repeat
    runs: list[PlannedRun] = field(default_factory=list)

    def write(self, folder: Path) -> None:
        head = {"format": files.FORMAT, **vars(self), "jobs": []}
        del head["runs"]
        runs = (
            json.dumps({name: getattr(run, name) for name in PlannedRun.__slots__})
            for run in self.runs
        )
        files.write(folder / NAME, json.dumps(head)[:-2] + "\n" + ",\n".join(runs) + "\n]}\n")

    @classmethod
    def read(cls, folder: Path) -> "Plan":
        content = files.read_json(folder / NAME)
        with files.reading(folder / NAME):
            runs = [PlannedRun(**run) for run in content["jobs"]]
            if not runs or any(
                Path(run.name).is_absolute() or ".." in Path(run.name).parts for run in runs
            ):
                raise ValueError("runs lie inside their sweep")
            return cls(
                content["origin"], content["sweep"], content["arguments"], content["flags"], runs
            )


def locate(folder: Path) -> tuple[Path, Plan, PlannedRun | None]:
    """The folder with the plan that covers `folder`, that plan, and the run if `folder` is one."""
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}. Name a run's or a sweep's, under outputs/.")
    if (folder / NAME).exists():
        plan = Plan.read(folder)
        return folder, plan, None if plan.sweep else plan.runs[0]
    parent = folder.resolve().parent
    if (parent / NAME).exists():
        plan = Plan.read(parent)
        for run in plan.runs:
            if run.name == folder.resolve().name:
                return parent, plan, run
    if (folder / "result.json").exists():
        plan = _plan_of_copied_run(folder)
        return folder, plan, plan.runs[0]
    inside = sorted(folder.glob(f"*/{NAME}")) or sorted(folder.glob(f"*/*/{NAME}"))
    hint = f"Did you mean {inside[-1].parent}?" if inside else "Name one under outputs/."
    raise UserError(f"{folder} holds no run or sweep. {hint}")


def run_name(number: int, total: int, labels: dict[str, str]) -> str:
    """Short, flat and distinct, such as 007_lr-0.01_seed-2."""
    leaves = [key.rpartition(".")[2] for key in labels]
    parts = [f"{number:0{len(str(total - 1))}}"]
    for leaf, (key, label) in zip(leaves, labels.items(), strict=True):
        value = re.sub(r"[^\w.+-]+", "-", label).strip("-" if label[:1] != "-" else "")
        parts.append(f"{leaf if leaves.count(leaf) == 1 else key}-{value[-24:]}".replace("/", "-"))
    return "_".join(parts).replace("@", "-")[:72].rstrip(".")


def _plan_of_copied_run(folder: Path) -> Plan:
    """A run that was taken out of its sweep stands alone."""
    source = files.read_json(folder / "result.json")
    with files.reading(folder / ".hydra"):
        tree, overrides = (
            yaml.safe_load((folder / ".hydra" / name).read_bytes())
            for name in ("config.yaml", "overrides.yaml")
        )
        run = PlannedRun(ITSELF, overrides, {}, tree, source["fingerprint"])
        return Plan(source["origin"], False, overrides, runs=[run])
