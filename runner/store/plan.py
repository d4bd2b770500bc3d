"""plan.json: every run's resolved config, fixed at launch. It is all that resuming needs."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from runner.config import schema
from runner.errors import UserError
from runner.store import files, migrations, trust

NAME = "plan.json"
ITSELF = "."  # the name of a single run, whose folder is the plan's

# Stored beside the runs.
_FIELDS = ("origin", "sweep", "arguments", "flags", "job_settings", "words_read")
_PAIRS = "_pairs_"

# Both keep a run's path under the 260 characters that Windows allows.
_LONGEST_NAME = 72
_LONGEST_VALUE = 24


@dataclass(slots=True)
class PlannedRun:
    name: str  # its folder, relative to the plan's
    overrides: list[str]
    values: dict[str, Any]  # swept key to value
    tree: dict[str, Any]
    fingerprint: int | None = None  # of the user's data
    penalty: dict[str, Any] | None = None  # what `weight_decay=auto` chose, and why
    signature: dict[str, list[float]] | None = None  # numbers that the user's code gave at launch
    defaults: int = files.FORMAT  # the format whose defaults it was launched with
    sketch: list[float] | None = None  # of a dataset function's rows, to allow for rounding

    @property
    def config(self) -> schema.Config:
        return schema.parse(self.tree)

    def to_json(self) -> dict[str, Any]:
        code = {key: _with_pairs(value) for key, value in schema.code_in(self.tree).items()}
        return {name: getattr(self, name) for name in self.__slots__} | {"tree": self.tree | code}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "PlannedRun":
        tree = content["tree"]
        code = {key: _without_pairs(value) for key, value in schema.code_in(tree).items()}
        return cls(**content | {"tree": tree | code})


@dataclass
class Plan:
    origin: str  # the working directory at launch, where relative paths and modules are found
    sweep: bool
    arguments: list[str]  # the overrides as given
    flags: list[str] = field(default_factory=list)  # such as --config-dir, which commands repeat
    runs: list[PlannedRun] = field(default_factory=list)
    job_settings: dict[str, Any] | None = None  # Hydra's, by dotted key, if users' code runs
    words_read: list[str] | None = None  # by the configs' interpolations; None if unknown
    trusted: bool = True  # whether this user made or approved it
    code: dict[str, Any] | None = None  # for the results that this command writes; not stored

    def write(self, folder: Path) -> None:
        _refuse_taken_names(folder, self.runs)
        if self.trusted:
            self.approve()
        head = {name: getattr(self, name) for name in _FIELDS}
        runs = [run.to_json() for run in self.runs]
        files.write(folder / NAME, json.dumps({"format": files.FORMAT, **head, "runs": runs}))

    @classmethod
    def read(cls, folder: Path) -> "Plan":
        content = files.read_json(folder / NAME)
        with files.reading(folder / NAME):
            plan = cls._of(content)
            for run in plan.runs:
                if run.name != ITSELF and not _is_folder_name(run.name):
                    raise ValueError("runs lie directly inside their sweep")
                files.inside(folder, run.name)
            return plan

    @classmethod
    def _of(cls, content: dict[str, Any]) -> "Plan":
        plan = cls._from_json(migrations.plan(content))
        if content["format"] != files.FORMAT:
            plan._inherit_trust(cls._from_json(migrations.plan_as_approved(content)))
        claims = [plan._claim(), *plan._claims_of_runs()]
        plan.trusted = all(trust.recall(claim) is not None for claim in claims)
        return plan

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> "Plan":
        runs = [PlannedRun.from_json(run) for run in content["runs"]]
        if not runs:
            raise ValueError("a plan has runs")
        return cls(**{name: content[name] for name in _FIELDS if name in content}, runs=runs)

    def _inherit_trust(self, stored: "Plan") -> None:
        """Migrating changes the claims, but not what the user approved."""
        claims = {(stored._claim(), self._claim())}
        for old, new in zip(stored.runs, self.runs, strict=True):
            claims.add((stored._claim_of(old), self._claim_of(new)))
        for old_claim, new_claim in claims:
            if trust.recall(old_claim) is not None:
                trust.remember(new_claim)

    def approve(self) -> None:
        """Remember the plan, and each run by itself, as a run may be copied out of its sweep."""
        trust.remember(self._claim())
        for claim in self._claims_of_runs():
            trust.remember(claim)
        self.trusted = True

    def admit(self, folder: Path, own_cluster: bool = False) -> Path:
        """Where the runs' modules and relative paths may be looked for.

        Refuses runs that name code, a cluster or a file that the user has not approved.
        `own_cluster` says that the user has named a cluster in place of the stored one.
        """
        if self.is_approved():
            origin = Path(self.origin)
            return origin.absolute() if origin.is_dir() else Path.cwd()
        for run in self.runs:
            names = trust.needing_approval(
                folder, run.tree, checked_data=run.fingerprint is not None
            )
            if own_cluster:
                names.pop(trust.CLUSTER, None)
            if names:
                raise trust.refusal(folder, names)
            trust.refuse_absent_data(folder, run.tree, self.origin)
        return Path.cwd()

    def is_approved(self) -> bool:
        """Whether the user has approved all that the runs name, along with the origin."""
        claims = self._claims_of_runs()
        if not claims:
            return self.trusted
        return all(trust.recall(claim) is not None for claim in claims)

    def code_of(self, run: PlannedRun) -> dict[str, Any] | None:
        return self.code if schema.code_in(run.tree) else None

    def can_repeat(self, words: Iterable[str]) -> bool:
        """Whether stored flags and overrides may go into a command, to be printed or composed."""
        return self.trusted or all(map(trust.is_harmless, words))

    def _claim(self) -> str:
        overrides = [run.overrides for run in self.runs]
        return trust.claim(self.origin, self.arguments, self.flags, overrides, self.job_settings)

    def _claims_of_runs(self) -> set[str]:
        return {self._claim_of(run) for run in self.runs if trust.named_by(run.tree)}

    def _claim_of(self, run: PlannedRun) -> str:
        return trust.claim(self.origin, trust.named_by(run.tree), run.fingerprint)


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
        plan = of_copied_run(folder)
        return folder, plan, plan.runs[0]
    inside = sorted(folder.glob(f"*/{NAME}")) or sorted(folder.glob(f"*/*/{NAME}"))
    hint = f"Did you mean {inside[-1].parent}?" if inside else "Name one under outputs/."
    raise UserError(f"{folder} holds no run or sweep. {hint}")


def run_name(number: int, total: int, labels: dict[str, str]) -> str:
    """Short, flat and distinct, such as 007_lr-0.01_seed-2."""
    leaves = [key.rpartition(".")[2] for key in labels]
    parts = [str(number).zfill(len(str(total - 1)))]
    for leaf, (key, label) in zip(leaves, labels.items(), strict=True):
        value = re.sub(r"[^\w.+-]+", "-", label)
        if not label.startswith("-"):
            value = value.strip("-")
        name = leaf if leaves.count(leaf) == 1 else key
        parts.append(f"{name}-{value[-_LONGEST_VALUE:]}")
    return re.sub("[/@]", "-", "_".join(parts))[:_LONGEST_NAME].rstrip(".")


def of_copied_run(folder: Path) -> Plan:
    """A run that was taken out of its sweep stands alone."""
    result = files.read_json(folder / "result.json")
    hydra = files.inside(folder, ".hydra")
    with files.reading(hydra):
        overrides = yaml.safe_load(files.read(hydra / "overrides.yaml"))
        tree = yaml.safe_load(files.read(hydra / "config.yaml"))
        found = migrations.format_of(tree)
        tree.pop("format", None)
        run = {"name": ITSELF, "overrides": overrides, "values": {}, "tree": tree}
        runs = [run | {"fingerprint": result["fingerprint"]}]
        head = {"origin": result["origin"], "sweep": False, "arguments": overrides}
        return Plan._of({"format": found, **head, "runs": runs})


def _with_pairs(value: Any) -> Any:
    """JSON's keys are text, but the user's code may take a dict such as {0: 1.0, 1: 5.0}."""
    if isinstance(value, list):
        return [_with_pairs(item) for item in value]
    if not isinstance(value, dict):
        return value
    items = {key: _with_pairs(item) for key, item in value.items()}
    return items if all(isinstance(key, str) for key in items) else {_PAIRS: list(items.items())}


def _without_pairs(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_pairs(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: _without_pairs(item) for key, item in value.get(_PAIRS, value.items())}


def _is_folder_name(name: str) -> bool:
    return name not in ("", "..") and Path(name).name == name


def _refuse_taken_names(folder: Path, runs: list[PlannedRun]) -> None:
    """What lies under the name of a run that is new to the plan is the user's."""
    taken = {run.name for run in runs} & set(os.listdir(folder))
    if taken and (folder / NAME).exists():
        stored = migrations.plan(files.read_json(folder / NAME))
        taken -= {run["name"] for run in stored["runs"]}
    if taken:
        raise UserError(
            f"{folder / min(taken)} is in the way of a run with that name. "
            "Move it, or name another folder."
        )
