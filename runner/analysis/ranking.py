"""A sweep's runs, the settings that they repeat, and the order of those settings."""

import math
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from statistics import fmean
from typing import Any

from runner.analysis.result import Result
from runner.analysis.trend import Trend
from runner.analysis.values import REPEAT_KEYS
from runner.parts.metrics import Scale

_ROUNDING = 1e-6  # relative differences below this are float32's, not the runs'

# Keys of a dataset that choose a repeat, or change how its rows are given to the model.
# Where one of them also changes which rows are usable, the results show that.
_SAME_DATA = (
    *("seed", "fold", "standardize", "whiten", "features", "exclude", "categorical"),
    *("numeric", "missing", "missing_values", "max_categories", "match_case", "date_format"),
    *("basic_reading", "scale_indicators", "as_table", "input_scaling", "target_scaling"),
)


@dataclass(frozen=True, slots=True)
class Entry:
    """One run of a sweep, reduced to what ranks it."""

    name: str
    values: dict[str, Any]  # swept key to value
    result: Result
    tree: dict[str, Any] = field(default_factory=dict)  # its config
    extended_to: int | None = None  # if it trained on alone; `result` is then from before that
    stored: Result | None = None  # as in its file, with the weights, unless they are many

    @property
    def setting(self) -> dict[str, Any]:
        return {key: value for key, value in self.values.items() if key not in REPEAT_KEYS}

    @property
    def repeat(self) -> str:
        """Equal for the runs of different settings that share their seeds and fold."""
        return repr([self.values.get(key) for key in REPEAT_KEYS])

    @property
    def dataset(self) -> str:
        """Equal for runs that take their rows from the same data."""
        return _section(self.tree, "dataset", without=_SAME_DATA)

    @property
    def loss(self) -> str:
        """Equal for runs that were configured with the same loss."""
        options = _section(self.tree, "loss", without=("name",))
        return repr((self.result.loss, self.result.classes is None, options))

    @property
    def untrained(self) -> bool:
        return self.result.diagnosis == "untrained"


class Standing(IntEnum):
    """How far a setting came. This ranks it before its score does."""

    TRAINED = 0
    UNTRAINED = 1  # it finished, but with the weights that it started from
    PRUNED = 2
    LOST = 3


@dataclass(frozen=True)
class Setting:
    """The repeats of one choice of values, best first."""

    runs: list[Entry]
    metric: str

    @classmethod
    def of(cls, repeats: list[Entry], metric: str) -> "Setting":
        def place(run: Entry) -> tuple[bool, bool, float, float]:
            cost = run.result.cost(metric)
            return cost == math.inf, run.untrained, cost, run.result.cost("loss")

        return cls(sorted(repeats, key=place), metric)

    @property
    def values(self) -> dict[str, Any]:
        return self.runs[0].setting

    @cached_property
    def pruned(self) -> bool:
        return any(run.result.status == "pruned" for run in self.runs)

    @cached_property
    def finished(self) -> list[Entry]:
        """The repeats that have a final score. A setting that was pruned has none."""
        if self.pruned:
            return []
        return [run for run in self.runs if run.result.cost(self.metric) < math.inf]

    @cached_property
    def scores(self) -> list[float]:
        return [run.result.score(self.metric) for run in self.finished]

    @property
    def lost(self) -> int:
        """How many repeats came to no score, other than by pruning."""
        unscored = (run for run in self.runs if run.result.cost(self.metric) == math.inf)
        return sum(run.result.status != "pruned" for run in unscored)

    @property
    def standing(self) -> Standing:
        if self.finished:
            return Standing.UNTRAINED if self.finished[0].untrained else Standing.TRAINED
        return Standing.PRUNED if self.pruned else Standing.LOST

    @property
    def mean(self) -> float:
        return fmean(self.scores) if self.scores else math.inf

    @property
    def spread(self) -> float | None:
        return _spread(self.scores)

    @property
    def last_score(self) -> float | None:
        """The mean score, or for a pruned setting the mean where it was cut."""
        if not self.pruned:
            return self.mean if self.scores else None
        alive = (run.result for run in self.runs if run.result.status in ("pruned", "finished"))
        scores = [each.last_score(self.metric) for each in alive if each.length <= self.length]
        known = [score for score in scores if score is not None]
        return fmean(known) if known else None

    @property
    def cost(self) -> float:
        """`last_score`, signed so that lower is better."""
        score = self.last_score
        if score is None:
            return math.inf
        trained = next(run for run in self.runs if run.result.metrics)
        return trained.result.sign(self.metric) * score

    @property
    def length(self) -> int:
        """How far it came. Older repeats of a pruned setting may have gone past its cut."""
        cuts = [run.result.length for run in self.runs if run.result.status == "pruned"]
        return min(cuts) if cuts else max(run.result.length for run in self.runs)

    @cached_property
    def summary(self) -> dict[str, tuple[float, float | None]]:
        """The mean and spread of each score that all the finished repeats have."""
        summary = {}
        for name in self.finished[0].result.metrics if self.finished else ():
            scores = [run.result.metrics.get(name) for run in self.finished]
            known = [score for score in scores if score is not None]
            if len(known) == len(scores):
                summary[name] = fmean(known), _spread(known)
        return summary

    @property
    def identical(self) -> bool:
        """Whether it has several repeats, and they all came to the same end."""
        losses = [run.result.score("loss") for run in self.finished]
        return len(losses) > 1 and all(same(min(v), max(v)) for v in (losses, self.scores))

    def to_json(self) -> dict[str, Any]:
        counts = {"runs": len(self.runs), "lost": self.lost}
        return {"setting": self.values, "mean": self.mean, "spread": self.spread, **counts}


@dataclass(frozen=True)
class Ranking:
    """Settings whose scores compare, best first."""

    settings: list[Setting]
    metric: str  # a name in the results, such as val_loss
    scale: Scale
    label: dict[str, Any]  # the swept values that set it apart from a sweep's other rankings
    drawn: list[str]  # the keys that a random search drew from an interval
    within_noise: list[Setting] | None  # near the best, and not told from it by the repeats
    unsure: list[Setting]  # well behind the best, but on too few repeats to be sure
    contenders: list[Setting]  # each choice of the other keys, at its own best rate
    wider: list[str]  # if the best lies at an edge: overrides for a new sweep around it
    further: list[str]  # and the values that would take this sweep past that edge
    trend: Trend | None  # of the best rate, if one other number was swept

    @property
    def best(self) -> Setting | None:
        return self.settings[0] if self.settings[0].scores else None

    def to_json(self) -> dict[str, Any]:
        best, rivals = self.best, self.within_noise
        summary = best.summary if best else {}
        return {
            "best": best and best.values,
            "best_run": best and best.runs[0].name,
            "metric": self.metric,
            "higher_is_better": self.scale.higher_is_better,
            "mean": best and best.mean,
            "spread": best and best.spread,
            "scores": {
                name: {"mean": mean, "spread": spread} for name, (mean, spread) in summary.items()
            },
            "at_edge": bool(self.wider),
            "wider": self.wider,
            "within_noise": None if rivals is None else [rival.values for rival in rivals],
            "unsure": [rival.values for rival in self.unsure],
            "at_best_rate": [contender.to_json() for contender in self.contenders],
            "rate_trend": self.trend and self.trend.to_json(),
        }


def same(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=_ROUNDING)


def _spread(scores: list[float]) -> float | None:
    """The standard deviation of a sample."""
    if len(scores) < 2:
        return None
    mean = fmean(scores) if min(scores) < max(scores) else scores[0]  # which rounding would miss
    return math.hypot(*(score - mean for score in scores)) / math.sqrt(len(scores) - 1)


def _section(tree: dict[str, Any], name: str, without: tuple[str, ...]) -> str:
    return repr(sorted(item for item in tree.get(name, {}).items() if item[0] not in without))
