"""Judges a sweep: ranks each group of runs whose scores compare."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from runner.analysis import alike, best_rates, noise
from runner.analysis.edges import edge
from runner.analysis.ranking import Entry, Ranking, Setting, Standing
from runner.analysis.trend_wording import why_none
from runner.analysis.values import RATE, grouped, override_of, show, written_like
from runner.errors import UserError


@dataclass(frozen=True)
class Verdict:
    rankings: list[Ranking]  # one for each set of rows and unit
    unfinished: int  # runs that were interrupted or have not started
    planned: int = 0  # runs in all

    @cached_property
    def runs(self) -> list[Entry]:
        return [run for r in self.rankings for setting in r.settings for run in setting.runs]

    @cached_property
    def ranks(self) -> dict[str, int | None]:
        """By run, its setting's place in its own ranking. A setting without a score has none."""
        return {
            run.name: None if setting.standing == Standing.LOST else rank
            for ranking in self.rankings
            for rank, setting in enumerate(ranking.settings, 1)
            for run in setting.runs
        }

    def count(self, status: str) -> int:
        return sum(run.result.status == status for run in self.runs)

    def to_json(self) -> dict[str, Any]:
        """With several rankings there is no one best: each has its own, under `datasets`."""
        each = [ranking.to_json() for ranking in self.rankings]
        at_edge = any(ranking["at_edge"] for ranking in each)
        apart = {"best": None, "at_edge": at_edge, "within_noise": None, "rate_trend": None}
        return {
            **(each[0] if len(each) == 1 else {**apart, "datasets": each}),
            **{status: self.count(status) for status in ("diverged", "failed", "pruned")},
            "unfinished": self.unfinished,
            "runs": self.planned,
            "extended": {run.name: run.extended_to for run in self.runs if run.extended_to},
        }


def judge(entries: Sequence[Entry], planned: int, arguments: Sequence[str] = ()) -> Verdict:
    """`arguments` are the overrides with which the sweep was launched."""
    varied = [key for key in entries[0].setting if not _is_constant(key, entries)]
    rankings = [_rank(group, varied, arguments) for group in alike.comparable(entries)]
    ended = sum(entry.result.status != "interrupted" for entry in entries)
    return Verdict(rankings, planned - ended, planned)


def rate_for(verdict: Verdict, value: Any) -> float:
    trend = verdict.rankings[0].trend
    if len(verdict.rankings) > 1:
        raise UserError(
            "This sweep has several rankings. See each one's rate_trend in its verdict."
        )
    if trend is None:
        raise UserError(
            f"rate_for needs a sweep of three or more values of {RATE}, and of one other number, "
            "such as a width, a batch size or a number of steps."
        )
    if trend.law is None:
        raise UserError(why_none(trend))
    if (size := trend.sizes.size(value)) is None:
        wanted = "a number above 0"
        if trend.sizes.growing:
            wanted += f", or a list in proportion to {show(trend.sizes.largest)}"
        raise UserError(f"{value!r} is no size of {trend.key}. Give {wanted}.")
    return trend.law.rate(size)


def _rank(entries: list[Entry], varied: list[str], arguments: Sequence[str]) -> Ranking:
    metric = alike.common_metric(entries)
    settings = _in_order(entries, metric)
    values = settings[0].values
    drawn = [key for key in values if "interval(" in (override_of(key, arguments) or "")]
    edges = [found for key in values if (found := edge(key, settings, key in drawn))]
    near, far = noise.rivals(settings)
    trained = next((entry for entry in entries if entry.result.status != "failed"), entries[0])
    return Ranking(
        settings=settings,
        metric=f"{trained.result.ranking_split}_{metric}",
        scale=trained.result.scale(metric),
        label={key: values.get(key) for key in varied if _is_constant(key, entries)},
        drawn=drawn,
        within_noise=near,
        unsure=far,
        contenders=_contenders(settings, tuned=[RATE, *drawn]),
        wider=[written_like(arguments, found.wider) for found in edges],
        further=[written_like(arguments, found.further) for found in edges],
        trend=best_rates.trend(settings),
    )


def _in_order(entries: list[Entry], metric: str) -> list[Setting]:
    rows = alike.scored_rows(entries)
    one_loss = len({entry.loss for entry in entries if entry.name in rows}) == 1

    def place(setting: Setting) -> tuple[float, ...]:
        if setting.pruned:
            return setting.standing, -setting.length, setting.cost
        lost_share = setting.lost / len(setting.runs)
        # While a sweep is unfinished, a mean over the easy folds must not beat one over them all.
        folds = len({rows[run.name] for run in setting.finished})
        # Scores that count rows often tie, and then the loss decides.
        loss = fmean(run.result.cost("loss") for run in setting.runs) if one_loss else 0
        return setting.standing, lost_share, -folds, setting.cost, loss

    repeats = grouped(entries, lambda entry: repr(entry.setting))
    return sorted((Setting.of(runs, metric) for runs in repeats), key=place)


def _contenders(settings: list[Setting], tuned: list[str]) -> list[Setting]:
    """The best setting for each choice of the keys that are not `tuned`."""

    def choice(setting: Setting) -> str:
        return repr([item for item in setting.values.items() if item[0] not in tuned])

    return [group[0] for group in grouped(settings, choice) if group[0].scores and len(group) > 1]


def _is_constant(key: str, entries: Sequence[Entry]) -> bool:
    return all(entry.values.get(key) == entries[0].values.get(key) for entry in entries)
