"""The typed config of one run. The YAML files in conf/ explain each key.

Keys marked "unlisted" are in no YAML file. The store's migrations set them for stored runs.
"""

import copy
import math
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from runner import limits
from runner.errors import UserError, suggest
from runner.keys import Count, Fraction, Functions, Name, Names, Positive, Whole, checked, keys_of
from runner.parts.datasets import DATASETS, Dataset
from runner.parts.loss import LOSSES, LossChoice
from runner.parts.metrics import METRICS, metric_name
from runner.parts.models import MODELS, Model
from runner.parts.optimizers import OPTIMIZERS, Optimizer
from runner.parts.schedules import SCHEDULES, Schedule
from runner.tables.options import RowOptions

FUNCTION_KEYS = "metrics", "rank_by", "callbacks"  # a dotted name under these is the user's code
Unit = Literal["epoch", "step"]
NO_RULES = (
    "dataset.rules is no longer a key. Remove it: dataset.missing=drop and dataset.test_seed=null "
    "give the rows of rules=1. To repeat a stored run as it was, use --config-dir RUN/.hydra."
)


@dataclass(frozen=True)
class DatasetConfig:
    name: Name
    seed: Whole = 0
    standardize: bool | Literal["auto"] = False
    whiten: bool = False
    val: Fraction = 0.0
    test: Fraction | None = None
    folds: Count | None = None
    fold: Whole = 0
    outliers: Fraction = 0.0
    scale_indicators: bool = False  # unlisted: standardize the 0/1 inputs of categories too
    as_table: bool = False  # unlisted: prepare arrays as a table, even for the user's own code
    input_scaling: Literal["none", "ids"] | None = None  # unlisted: in place of standardizing
    target_scaling: Literal["none", "size"] | None = None  # unlisted: likewise
    target: str = ""  # here and below: what `_target_` names
    options: dict[str, Any] = field(default_factory=dict)  # for the function that makes the rows

    def __post_init__(self) -> None:
        if self.val + (self.test or 0) >= 1:
            raise UserError("dataset.val and dataset.test leave no training rows. Lower them.")
        if self.folds == 1:
            raise UserError("dataset.folds=1 leaves no training rows. Use 2 or more.")
        if self.fold >= (self.folds or 1):
            raise UserError(f"dataset.fold={self.fold} needs dataset.folds above {self.fold}.")
        if "rules" in self.options:
            raise UserError(NO_RULES)
        if self.name not in DATASETS:
            raise UserError(f"Unknown dataset '{self.name}'. {suggest(self.name, DATASETS)}")
        own_keys = keys_of(self.part.declaration)
        unknown = [f"dataset.{key}" for key in self.options if key not in own_keys]
        if unknown and not self.part.runs_code:
            choices = (f"dataset.{key}" for key in sorted(own_keys | keys_of(DatasetConfig)))
            raise UserError(f"Unknown key {unknown[0]}. {suggest(unknown[0], choices)}")

    @property
    def part(self) -> Dataset:
        return DATASETS[self.name]

    @property
    def declared(self) -> dict[str, Any]:
        """The `options` that its part declares, checked."""
        ours = {k: v for k, v in self.options.items() if k in keys_of(self.part.declaration)}
        return checked(self.part.declaration, ours, "dataset.")

    @property
    def row_options(self) -> RowOptions | None:
        """How to fill and split the user's rows; None if they are generated."""
        return self.part.declaration(**self.declared) if self.part.users_rows else None

    @property
    def source(self) -> str:
        """The function or the file that the rows come from, or else the dataset's name."""
        return self.target or self.options.get("path") or self.name


@dataclass(frozen=True)
class TrainConfig:
    epochs: Whole = 100
    steps: Whole | None = None
    batch_size: Count | None = None
    accumulate: Count = 1
    shuffle: bool = True
    log_every: Count | None = None
    eval_every: Count | None = None
    patience: Count | None = None
    tolerance: Positive | None = None
    dtype: Literal["float32", "float64"] | None = "float32"
    precision: Literal["bf16"] | None = None
    device: Name = "cpu"
    decay_bias: bool = False  # unlisted: `weight_decay=auto` acts on the biases too
    score_all_rows: bool = False  # unlisted: a network's history scores no sample of a large split

    def __post_init__(self) -> None:
        limits.EPOCHS.check(self.epochs, "Lower train.epochs.")
        limits.STEPS.check(self.steps or 0, "Lower train.steps.")
        if self.log_every and self.axis == "step":
            raise UserError("train.log_every counts epochs. Remove it, and set train.eval_every.")
        key = "eval_every" if self.axis == "step" else "log_every"
        limits.HISTORY_ROWS.check(self.budget // self.interval, f"Raise train.{key}.")

    @property
    def unit(self) -> Unit:
        """Of the budget, and so of patience, warm-up and rungs."""
        return "epoch" if self.steps is None else "step"

    @property
    def budget(self) -> int:
        return self.epochs if self.steps is None else self.steps

    @property
    def budget_key(self) -> str:
        return f"train.{self.unit}s"

    @property
    def axis(self) -> Unit:
        """The unit of the history."""
        return "step" if self.eval_every else self.unit

    @property
    def interval(self) -> int:
        """Between history rows, on that axis."""
        if self.axis == "step":
            return self.eval_every or max(1, math.ceil(self.budget / 20))
        return self.log_every or max(1, math.ceil(self.epochs / 2000))

    def row_from(self, time: int | None) -> int:
        """In the budget's unit: the first row from `time` on, or for None the last."""
        if time is None:
            return self.budget
        interval = self.interval if self.axis == self.unit else 1
        return min(self.budget, math.ceil(time / interval) * interval)


@dataclass(frozen=True)
class SweepConfig:
    samples: Count | None = None
    prune: bool = False


@dataclass(frozen=True)
class PlotConfig:
    animate: bool = False


@dataclass(frozen=True)
class ClusterConfig:
    address: Name | None = None


@dataclass(frozen=True)
class Config:
    task: str
    seed: int
    dataset: DatasetConfig
    model: Model
    loss: LossChoice
    optimizer: Optimizer
    scheduler: Schedule
    train: TrainConfig
    sweep: SweepConfig
    plot: PlotConfig
    cluster: ClusterConfig
    rank_by: str = "loss"
    metrics: tuple[str, ...] = ()
    callbacks: tuple[Any, ...] = ()
    lesson: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        known = ["loss", *METRICS, *map(metric_name, self.metrics)]
        if "." not in self.rank_by and self.rank_by not in known and not self.loss.takes_model:
            raise UserError(f"Unknown rank_by '{self.rank_by}'. {suggest(self.rank_by, known)}")
        built_in = [name for name in self.metrics if "." not in name and name not in METRICS]
        if built_in:
            raise UserError(f"metrics holds {built_in[0]}. Name a function, as in mymodule.name.")


@dataclass(frozen=True)
class _TopLevel:
    """The keys that lie in no section."""

    seed: Whole
    rank_by: Name = "loss"
    metrics: Names = ()
    callbacks: Functions = ()


def parse(tree: Mapping[str, Any]) -> Config:
    """Check a resolved config, given as nested dicts, and type it."""
    known = Config.__annotations__.keys()
    unknown = [key for key in tree if key not in known]
    if unknown:
        choices = dotted({name: tree[name] for name in known if name in tree})
        raise UserError(f"Unknown key {unknown[0]}. {suggest(unknown[0], choices)}")
    plain = {key: tree[key] for key in ("seed", *FUNCTION_KEYS) if key in tree}
    return Config(
        task=str(_mapping(tree, "task").get("name", "run")),
        **{key: _typed(key, _mapping(tree, key)) for key in _SECTIONS},
        lesson=None if tree.get("lesson") is None else _mapping(tree, "lesson"),
        **checked(_TopLevel, plain, ""),
    )


def code_in(tree: Mapping[str, Any]) -> dict[str, Any]:
    """The top-level entries of a config that name the user's code. It need not be valid."""
    functions = {key: tree[key] for key in FUNCTION_KEYS if "." in str(tree.get(key))}
    sections = {key: value for key, value in tree.items() if isinstance(value, Mapping)}
    return functions | {key: value for key, value in sections.items() if "_target_" in value}


def dotted(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dicts as one dict with dotted keys. Those in a list go by their place."""
    flat = {}
    for key, value in tree.items():
        if isinstance(value, list) and value and all(isinstance(v, Mapping) for v in value):
            value = {str(place): each for place, each in enumerate(value)}
        if isinstance(value, Mapping):
            flat.update(dotted(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def patched(tree: Any, key: str, value: Any) -> Any:
    """A copy of `tree` with one dotted key set. Untouched branches are shared."""
    head, _, rest = key.partition(".")
    if isinstance(tree, list):
        return list(patched({str(i): each for i, each in enumerate(tree)}, key, value).values())
    return {**tree, head: patched(tree[head], rest, value) if rest else value}


def _mapping(tree: Mapping[str, Any], key: str) -> dict[str, Any]:
    value = tree.get(key, {})
    if not isinstance(value, Mapping):
        raise UserError(f"{key}={value} replaces a whole section. Set one key, as in {key}.KEY=.")
    return dict(value)


def _typed(key: str, values: dict[str, Any]) -> Any:
    if "_target_" in values:  # the user's code may change its arguments, so they are not shared
        return _SECTIONS[key](copy.deepcopy(values))
    return _shared(key, pickle.dumps(values))


@lru_cache(maxsize=64)
def _shared(key: str, pickled: bytes) -> Any:
    """Most of a sweep's runs have the same sections. Unlike a dict, bytes can key a cache."""
    return _SECTIONS[key](pickle.loads(pickled))


def _plain(kind: Callable[..., Any], key: str) -> Callable[[dict[str, Any]], Any]:
    return lambda values: kind(**checked(kind, values, f"{key}."))


def _dataset(values: dict[str, Any]) -> DatasetConfig:
    """Keys that not every dataset has are the options of the one that is chosen."""
    target = ""
    if "_target_" in values:
        values["name"], target = "custom", values.pop("_target_")
        if not isinstance(target, str):
            raise UserError("dataset=custom needs dataset._target_=MODULE.NAME.")
    options = {key: values.pop(key) for key in list(values) if key not in keys_of(DatasetConfig)}
    shared = checked(DatasetConfig, values, "dataset.")
    return DatasetConfig(**shared, target=target, options=options)


_SECTIONS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "dataset": _dataset,
    "model": MODELS.build,
    "loss": LOSSES.build,
    "optimizer": OPTIMIZERS.build,
    "scheduler": lambda values: SCHEDULES.build({"name": "constant"} | values),
    "train": _plain(TrainConfig, "train"),
    "sweep": _plain(SweepConfig, "sweep"),
    "plot": _plain(PlotConfig, "plot"),
    "cluster": _plain(ClusterConfig, "cluster"),
}
