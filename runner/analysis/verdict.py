"""Ranks a sweep's runs and settings, and says what the ranking shows."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from runner.analysis.result import Result
from runner.config.schema import Config
from runner.errors import counted, listing

RATE = "optimizer.lr"
REPEAT_KEYS = ("seed", "dataset.seed", "dataset.fold")
_FRACTIONS = ("optimizer.momentum", "optimizer.beta2", "scheduler.gamma")
_SAME_ROWS = ("features", "categorical")  # options that change the inputs but not the target

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class Entry:
    """One run of a sweep, reduced to what ranks it."""

    name: str
    values: dict[str, Any]  # swept key to value
    result: Result
    dataset: str  # equal for runs whose scores can be compared
    loss: str  # equal for runs whose losses can be compared

    @classmethod
    def of(cls, name: str, values: dict[str, Any], result: Result, config: Config) -> "Entry":
        data = config.dataset
        options = {key: value for key, value in data.options.items() if key not in _SAME_ROWS}
        dataset = (data.name, data.target, options, data.val, data.test, data.folds, data.outliers)
        loss = (result.loss, result.classes is None, {**vars(config.loss), "name": None})
        return cls(name, values, result, repr(dataset), repr(loss))

    @property
    def setting(self) -> dict[str, Any]:
        return {key: value for key, value in self.values.items() if key not in REPEAT_KEYS}


@dataclass(frozen=True)
class Setting:
    """The repeats of one choice of values, best first."""

    runs: list[Entry]
    metric: str

    @property
    def values(self) -> dict[str, Any]:
        return self.runs[0].setting

    @cached_property
    def scores(self) -> list[float]:
        """Of the runs that finished."""
        return [s for run in self.runs if (s := run.result.score(self.metric)) < math.inf]

    @property
    def lost(self) -> int:
        return len(self.runs) - len(self.scores)

    @property
    def mean(self) -> float:
        return math.fsum(self.scores) / len(self.scores) if self.scores else math.inf

    @property
    def spread(self) -> float | None:
        return float(np.std(self.scores, ddof=1)) if len(self.scores) > 1 else None

    def to_json(self) -> dict[str, Any]:
        counts = {"runs": len(self.runs), "lost": self.lost}
        return {"setting": self.values, "mean": self.mean, "spread": self.spread, **counts}


@dataclass(frozen=True)
class Ranking:
    """The settings that share a dataset, best first."""

    settings: list[Setting]
    metric: str  # a name in the results, such as val_loss
    within_noise: list[Setting] | None
    contenders: list[Setting]  # each choice of the other keys, at its own best rate
    wider: list[str] = field(default_factory=list)  # overrides, if the best lies at an edge

    @property
    def best(self) -> Setting | None:
        return self.settings[0] if self.settings[0].scores else None

    def to_json(self) -> dict[str, Any]:
        best, rivals = self.best, self.within_noise
        return {
            "best": best and best.values,
            "best_run": best and best.runs[0].name,
            "metric": self.metric,
            "mean": best and best.mean,
            "spread": best and best.spread,
            "at_edge": bool(self.wider),
            "wider": self.wider,
            "within_noise": None if rivals is None else [rival.values for rival in rivals],
            "at_best_rate": [contender.to_json() for contender in self.contenders],
        }


@dataclass(frozen=True)
class Verdict:
    rankings: list[Ranking]  # one for each dataset
    unfinished: int  # runs that were interrupted or have not started

    @cached_property
    def runs(self) -> list[Entry]:
        return [run for r in self.rankings for setting in r.settings for run in setting.runs]

    def count(self, status: str) -> int:
        return sum(run.result.status == status for run in self.runs)

    def to_json(self) -> dict[str, Any]:
        """With several datasets there is no one best: each has its own, under `datasets`."""
        each = [ranking.to_json() for ranking in self.rankings]
        apart = {"best": None, "at_edge": any(r["at_edge"] for r in each), "within_noise": None}
        counts = {status: self.count(status) for status in ("diverged", "failed")}
        counts["unfinished"] = self.unfinished
        return {**(each[0] if len(each) == 1 else {**apart, "datasets": each}), **counts}


def judge(entries: Sequence[Entry], planned: int) -> Verdict:
    rankings: list[Ranking] = []
    for alike in grouped(entries, lambda entry: entry.dataset):
        # Other features may have other gaps, and scores on different rows do not compare.
        failed = [entry for entry in alike if entry.result.status == "failed"]
        trained = (entry for entry in alike if entry.result.status != "failed")
        first, *rest = grouped(trained, lambda entry: entry.result.incomplete) or [[]]
        rankings += map(_rank, [first + failed, *rest])
    ended = sum(entry.result.status != "interrupted" for entry in entries)
    return Verdict(rankings, planned - ended)


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def apart_from(key: str, values: dict[str, Any]) -> dict[str, Any]:
    return {other: value for other, value in values.items() if other != key}


def describe(values: dict[str, Any]) -> str:
    return " ".join(f"{key}={show(value)}" for key, value in values.items())


def show(value: Any) -> str:
    """A config value as people write it."""
    if isinstance(value, list):
        return f"[{','.join(map(show, value))}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def explain(ranking: Ranking) -> list[str]:
    best, metric = ranking.best, ranking.metric
    if best is None:
        return ["No run finished."]
    score = f"{metric} {best.mean:.6g}"
    if best.spread is not None:
        score += f" ± {best.spread:.2g} over {len(best.scores)} repeats"
    lines = [f"Best: {describe(best.values)}, with {score}." if best.values else f"Mean {score}."]
    if split_scores := _other_scores(best, metric):
        lines.append(f"Its other scores: {split_scores}.")
    if best.lost:
        lines.append(f"Even there, {counted(best.lost, 'repeat')} diverged or failed.")
    if len(ranking.contenders) > 1:
        lines.append("Each at its own best rate:")
        lines += [f"  {describe(c.values)}: {c.mean:.6g}" for c in ranking.contenders[:8]]
    if ranking.within_noise:
        rivals = listing((describe(rival.values) for rival in ranking.within_noise), most=4)
        lines.append(f"Within the noise of repeats: {rivals}.")
    elif ranking.within_noise is not None and len(ranking.settings) > 1:
        lines.append("No other setting is within the noise of repeats.")
    if metric not in ("train_loss", "val_loss"):
        lines.append(f"The runs' losses differ in kind, so {metric} ranks them.")
    if metric.startswith("train"):
        lines.append("There are no validation rows, so this judges the training fit only.")
    if ranking.wider:
        lines.append("The best lies at the edge of the range, so a better one may lie beyond.")
    return lines


def _other_scores(best: Setting, metric: str) -> str:
    """Means over the repeats, on the validation rows, which say more than a loss does."""
    results = [run.result for run in best.runs[: len(best.scores)]]
    names = ("val_accuracy", "val_auc") if results[0].classes else ("val_r2", "val_rmse")
    found = {name: [result.metrics.get(name) for result in results] for name in names}
    return ", ".join(
        f"{name} {np.mean(np.array(values)):.4g}"
        for name, values in found.items()
        if None not in values and name != metric
    )


def _rank(entries: list[Entry]) -> Ranking:
    known = [entry for entry in entries if entry.result.status != "failed"] or entries
    metric = "loss"
    if len({entry.loss for entry in known}) > 1:
        metric = "log_loss" if all(entry.result.classes for entry in known) else "rmse"
    settings = [
        Setting(sorted(repeats, key=lambda run: run.result.score(metric)), metric)
        for repeats in grouped(entries, lambda entry: repr(entry.setting))
    ]
    settings.sort(key=lambda setting: (setting.lost / len(setting.runs), setting.mean))
    by_rest = grouped(settings, lambda setting: repr(apart_from(RATE, setting.values)))
    contenders = [group[0] for group in by_rest if group[0].scores and len(group) > 1]
    wider = [text for key in settings[0].values if (text := _wider(key, settings))]
    name = f"{known[0].result.ranking_split}_{metric}"
    return Ranking(settings, name, _within_noise(settings), contenders, wider)


def _wider(key: str, settings: list[Setting]) -> str | None:
    """An override that goes on past the best value, if that is the lowest or highest tried."""
    top = settings[0]
    values: list[Any] = [setting.values.get(key) for setting in settings]
    best, tried = values[0], sorted({value for value in values if type(value) in (int, float)})
    if len(tried) < 2 or key.startswith("model.init"):
        return None
    if not top.scores:
        result = top.runs[0].result
        high = min(tried[0], result.max_stable_lr or math.inf)
        low = high / (1e4 if result.max_stable_lr else 1e8)
        diverged = key == RATE and result.status == "diverged"
        return f"{key}=logspace({low:.3g},{high:.3g},17)" if diverged else None
    tied = any(
        v != best and math.isclose(s.mean, top.mean, rel_tol=1e-6)
        for v, s in zip(values, settings, strict=True)
    )
    if (
        best not in (tried[0], tried[-1])
        or best <= 0
        or (tied and top.runs[0].result.diagnosis == "converged")
    ):
        return None
    up = best == tried[-1]
    if key in _FRACTIONS:
        further = [1 - (1 - best) / n if up else best * (4 - n) / 3 for n in (1, 2, 3, 4)]
    elif key != RATE and all(type(value) is int for value in tried):
        further = sorted({best * n if up else math.ceil(best / n) for n in (1, 2, 4, 8)})
    else:
        low, high = (best / 10, best * 100) if up else (best / 100, best * 10)
        return f"{key}=logspace({low:.4g},{high:.4g},13)"
    return f"{key}={','.join(map(show, further))}" if len(further) > 1 else None


def _within_noise(settings: list[Setting]) -> list[Setting] | None:
    """Rivals that a paired t-test, two-sided at 5%, cannot tell from the best."""

    def by_repeat(setting: Setting) -> dict[str, float]:
        return {
            repr([run.values.get(key) for key in REPEAT_KEYS]): score
            for run, score in zip(setting.runs, setting.scores, strict=False)
        }

    best = by_repeat(settings[0])
    if len(best) < 2:
        return None
    rivals = []
    for setting in settings[1:]:
        differences = [
            score - best[key] for key, score in by_repeat(setting).items() if key in best
        ]
        if len(differences) > 1 and setting.lost <= settings[0].lost:
            error = np.std(differences, ddof=1) / math.sqrt(len(differences))
            if abs(np.mean(differences)) <= _t_quantile(len(differences) - 1) * error:
                rivals.append(setting)
    return rivals


def _t_quantile(freedom: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))
