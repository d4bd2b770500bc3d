"""The typed config of one run. The YAML files in conf/ explain each key."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from runner import limits
from runner.errors import UserError, suggest
from runner.keys import (
    Count,
    Counts,
    Fraction,
    Matrix,
    Name,
    Number,
    Numbers,
    Positive,
    Size,
    Whole,
    checked,
    keys_of,
)
from runner.parts import datasets
from runner.tables.options import FIRST_RULES, LATEST_RULES

Section = TypeVar("Section")


@dataclass(frozen=True)
class DatasetConfig:
    name: Name
    seed: Whole = 0
    standardize: bool = False
    whiten: bool = False
    val: Fraction = 0.0
    test: Fraction | None = None
    folds: Count | None = None
    fold: Whole = 0
    outliers: Fraction = 0.0
    rules: Count = FIRST_RULES  # a config that lacks the key was written under the first
    target: str = ""  # here and below: what `_target_` names
    options: dict[str, Any] = field(default_factory=dict)  # for the function that makes the rows

    def __post_init__(self) -> None:
        if self.val + (self.test or 0) >= 1:
            raise UserError("dataset.val and dataset.test leave no training rows. Lower them.")
        if self.folds == 1:
            raise UserError("dataset.folds=1 leaves no training rows. Use 2 or more.")
        if self.fold >= (self.folds or 1):
            raise UserError(f"dataset.fold={self.fold} needs dataset.folds above {self.fold}.")
        if self.rules > LATEST_RULES:
            raise UserError(f"dataset.rules={self.rules} is unknown. Use {LATEST_RULES}.")
        own_keys = self.part.keys(self)
        unknown = [f"dataset.{key}" for key in self.options if key not in own_keys]
        if unknown:
            choices = (f"dataset.{key}" for key in sorted(own_keys | keys_of(DatasetConfig)))
            raise UserError(f"Unknown key {unknown[0]}. {suggest(unknown[0], choices)}")

    @property
    def part(self) -> datasets.Dataset:
        return datasets.named(self.name)

    @property
    def source(self) -> str:
        """The function or the file that the rows come from, or else the dataset's name."""
        return self.target or self.options.get("path") or self.name


@dataclass(frozen=True)
class InitConfig:
    weight: Number | Numbers | Matrix | None = None
    bias: Number | Numbers | None = None
    distribution: Literal["torch", "normal", "uniform", "zeros"] = "torch"
    scale: Size = 1.0


@dataclass(frozen=True)
class ModelConfig:
    name: Literal["linear", "logistic", "auto", "mlp", "custom"]
    hidden: Counts = (32,)
    activation: Literal["relu", "tanh", "sigmoid", "gelu", "silu"] = "relu"
    init: InitConfig = InitConfig()
    target: str = ""
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def is_linear(self) -> bool:
        return self.name in ("linear", "logistic", "auto")


@dataclass(frozen=True)
class LossConfig:
    name: Name
    reduction: Literal["mean", "sum"] = "mean"
    delta: Positive = 1.0
    classify: bool | None = None
    target: str = ""
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class OptimizerConfig:
    name: Name
    lr: Size | Literal["auto"] = 0.01
    momentum: Fraction | Literal["auto"] = 0.0
    nesterov: bool = False
    weight_decay: Size = 0.0
    beta2: Fraction = 0.999
    eps: Positive = 1e-8
    target: str = ""
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def rule(self) -> str:
        """The update rule. Plain descent is momentum 0, so the two share one."""
        return "sgd" if self.name == "momentum" else self.name

    @property
    def penalty(self) -> float:
        """The weight decay; NaN where a torch class decays in a way of its own, as AdamW does."""
        own = self.options.get("weight_decay", self.target.endswith(("AdamW", "Muon")))
        return math.nan if own else self.weight_decay


@dataclass(frozen=True)
class SchedulerConfig:
    name: Literal["constant", "step", "cosine"] = "constant"
    step_size: Count = 50
    gamma: Fraction = 0.5


@dataclass(frozen=True)
class TrainConfig:
    epochs: Whole = 100
    batch_size: Count | None = None
    shuffle: bool = True
    log_every: Count | None = None
    patience: Count | None = None
    tolerance: Positive | None = None
    dtype: Literal["float32", "float64"] = "float32"
    device: Name = "cpu"

    def __post_init__(self) -> None:
        limits.EPOCHS.check(self.epochs, "Lower train.epochs.")
        limits.HISTORY_ROWS.check(self.epochs // self.interval, "Raise train.log_every.")

    @property
    def interval(self) -> int:
        """Epochs between history rows."""
        return self.log_every or max(1, math.ceil(self.epochs / 2000))


@dataclass(frozen=True)
class SweepConfig:
    samples: Count | None = None


@dataclass(frozen=True)
class PlotConfig:
    animate: bool = False


@dataclass(frozen=True)
class ClusterConfig:
    address: Name | None = None


@dataclass(frozen=True)
class Config:
    task: str
    seed: Whole
    dataset: DatasetConfig
    model: ModelConfig
    loss: LossConfig
    optimizer: OptimizerConfig
    scheduler: SchedulerConfig
    train: TrainConfig
    sweep: SweepConfig
    plot: PlotConfig
    cluster: ClusterConfig


def parse(tree: Mapping[str, Any]) -> Config:
    """Check a resolved config, given as nested dicts, and type it."""
    known = Config.__annotations__.keys()
    for key in tree.keys() - known:
        choices = dotted({name: tree[name] for name in known if name in tree})
        raise UserError(f"Unknown key {key}. {suggest(key, choices)}")
    model = _mapping(tree, "model")
    init = _section(InitConfig, "model.init", _mapping(model, "init"))
    model.pop("init", None)
    return Config(
        task=str(_mapping(tree, "task").get("name", "run")),
        **checked(Config, {"seed": tree.get("seed")}, ""),
        dataset=_section(DatasetConfig, "dataset", _mapping(tree, "dataset"), None),
        model=_section(ModelConfig, "model", model, {"name"}, init=init),
        loss=_section(
            LossConfig, "loss", _mapping(tree, "loss"), {"name", "reduction", "classify"}
        ),
        optimizer=_section(
            OptimizerConfig, "optimizer", _mapping(tree, "optimizer"), {"name", "lr"}
        ),
        scheduler=_section(SchedulerConfig, "scheduler", _mapping(tree, "scheduler")),
        train=_section(TrainConfig, "train", _mapping(tree, "train")),
        sweep=_section(SweepConfig, "sweep", _mapping(tree, "sweep")),
        plot=_section(PlotConfig, "plot", _mapping(tree, "plot")),
        cluster=_section(ClusterConfig, "cluster", _mapping(tree, "cluster")),
    )


def dotted(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dicts as one dict with dotted keys."""
    flat = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat.update(dotted(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def patched(tree: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    """A copy of `tree` with one dotted key set. Untouched branches are shared."""
    head, _, rest = key.partition(".")
    return {**tree, head: patched(tree[head], rest, value) if rest else value}


def _mapping(tree: Mapping[str, Any], key: str) -> dict[str, Any]:
    value = tree.get(key, {})
    if not isinstance(value, Mapping):
        raise UserError(f"{key}={value} replaces a whole section. Set one key, as in {key}.KEY=.")
    return dict(value)


def _section(
    kind: Callable[..., Section],
    group: str,
    values: dict[str, Any],
    ours: set[str] | None = None,
    **fields: Any,
) -> Section:
    """One section. Keys other than `ours` become the options of a `_target_` or a dataset."""
    custom = "_target_" in values
    if custom:
        target = values.pop("_target_")
        if not isinstance(target, str):
            raise UserError(f"{group}=custom needs {group}._target_=MODULE.NAME.")
        values["name"], fields["target"] = "custom", target
    if custom or group == "dataset":
        theirs = [key for key in values if key not in (ours or keys_of(kind))]
        options = {key: values.pop(key) for key in theirs}
        fields["options"] = {key: value for key, value in options.items() if value is not None}
        if group == "dataset":
            fields["options"] = options
    return kind(**checked(kind, values, f"{group}."), **fields)
