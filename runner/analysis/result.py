"""What a run came to: the content of result.json."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from runner.parts.metrics import Scale

Status = Literal["finished", "diverged", "failed", "interrupted", "pruned"]
Weight = float | list[float]  # one value for each class under a softmax

SPLIT_PREFIXES = ("train_", "val_", "test_")
METRIC_PREFIXES = (*SPLIT_PREFIXES, "gap")


@dataclass(frozen=True)
class Result:
    status: Status
    epochs: int = 0  # whole ones
    steps: int | None = None
    unit: str = "epoch"  # of its budget: epoch or step
    axis: str = "epoch"  # the unit of its history
    lr: float | None = None
    momentum: float | None = None
    weight_decay: float | None = None
    model: str | None = None  # the model and loss, with `auto` decided
    loss: str | None = None
    metrics: dict[str, float | None] = field(default_factory=dict)  # null where not finite
    baseline: dict[str, float | None] = field(default_factory=dict)  # of a constant guess
    best_epoch: int | None = None
    best_step: int | None = None
    stopped_by: str | None = None
    weights: dict[str, Weight] | None = None
    bias: Weight | None = None
    truth: dict[str, Any] | None = None
    classes: list[Any] | None = None
    confusion: list[list[int]] | None = None  # actual by predicted, on the last of the splits
    rows: dict[str, int] = field(default_factory=dict)
    batch_size: int | None = None  # of a loader, which has its own
    as_given: bool = False  # whether the model got the data untouched
    incomplete: int = 0  # the dropped rows that had a missing value
    splits_file: str | None = None  # beside plan.json: the split of each row
    rows_checksum: int | None = None  # of the targets on which it is ranked
    rank_by: str = "loss"
    scales: dict[str, Scale] = field(default_factory=dict)  # of each metric, the loss included
    optimum: dict[str, Any] | None = None
    max_stable_lr: float | None = None
    diagnosis: str | None = None
    beats_constant: bool | None = None  # if not, the explanation opens with that
    explanation: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    alone_because: str | None = None  # why it could not share a stack
    code: dict[str, Any] | None = None  # where the user's code runs: commit, dirty and packages
    error: str | None = None

    @property
    def length(self) -> int:
        """How far it came, in the unit of its budget."""
        return (self.steps or 0) if self.unit == "step" else self.epochs

    @property
    def time(self) -> int:
        """The same on its history's axis."""
        return (self.steps or 0) if self.axis == "step" else self.epochs

    @property
    def best_time(self) -> int | None:
        """Of the weights that early stopping kept."""
        return self.best_step if self.axis == "step" else self.best_epoch

    @property
    def saved_time(self) -> int:
        return self.time if self.best_time is None else self.best_time

    @property
    def ranking_split(self) -> str:
        return "val" if self.rows.get("val") else "train"

    @property
    def last_split(self) -> str:
        """The rows furthest from training."""
        return "test" if self.rows.get("test") else self.ranking_split

    @property
    def metric_names(self) -> list[str]:
        """Each metric that it has on any split, such as `loss` and `auc`."""
        scored = (name for name in self.metrics if name.startswith(SPLIT_PREFIXES))
        return list(dict.fromkeys(name.partition("_")[2] for name in scored))

    def scale(self, metric: str | None = None) -> Scale:
        """How to show and compare a metric, by default the one that ranks the run."""
        metric = metric or self.rank_by
        return self.scales.get(metric) or Scale(metric, higher_is_better=False, unit=str(self.loss))

    def sign(self, metric: str | None = None) -> int:
        """What turns a score into a cost, and back."""
        return -1 if self.scale(metric).higher_is_better else 1

    def last_score(self, metric: str | None = None) -> float | None:
        """A metric on the rows that rank runs, however the run ended."""
        return self.metrics.get(f"{self.ranking_split}_{metric or self.rank_by}")

    def score(self, metric: str | None = None) -> float:
        """A metric on the rows that rank runs. The worst infinity unless the run finished."""
        return self.sign(metric) * self.cost(metric)

    def cost(self, metric: str | None = None) -> float:
        """The score, signed so that lower is better. Infinite unless the run finished."""
        value = self.last_score(metric)
        if self.status != "finished" or value is None or not math.isfinite(value):
            return math.inf
        return self.sign(metric) * value

    def to_json(self) -> dict[str, Any]:
        """With the metrics at the top level."""
        content: dict[str, Any] = {}
        for name in (f.name for f in fields(Result)):
            content |= self.metrics if name == "metrics" else {name: getattr(self, name)}
        return content | {"scales": {name: vars(scale) for name, scale in self.scales.items()}}

    @classmethod
    def from_json(cls, content: dict[str, Any], **more: Any) -> Self:
        known = {f.name: content[f.name] for f in fields(Result) if f.name in content}
        metrics = {key: value for key, value in content.items() if key.startswith(METRIC_PREFIXES)}
        known["scales"] = {name: Scale(**each) for name, each in known.get("scales", {}).items()}
        return cls(**known, metrics=metrics, **more)
