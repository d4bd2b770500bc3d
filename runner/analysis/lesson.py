"""A study's lesson: what its `lesson` section claims, held against its own results."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from runner.analysis.ranking import Setting
from runner.analysis.values import describe, show
from runner.analysis.verdict import Verdict
from runner.analysis.wording import WIDTH
from runner.errors import UserError, listing

PICTURES = ("paths", "fits", "losses", "curves", "trend")
_KINDS = {"key": str, "compare": Mapping, "best_at": Mapping, "pictures": list, "moral": str}
_WAYS = {"falls": -1, "rises": 1}
_CLEARLY = 0.1  # the share by which the expected winner must lead, beyond the luck of a split
_GAP = "gap"


@dataclass(frozen=True)
class Claim:
    key: str  # the swept key that the study is about
    compare: dict[str, Any]  # a name for each value to compare; or `lowest`, `best` or `highest`
    best_at: dict[str, str]  # for each score to quote, the name that should win on it
    pictures: list[str]  # some of PICTURES
    moral: str  # said only if the results bear the claim out
    best_rate: str | None = None  # one of _WAYS, as the key grows

    @classmethod
    def of(cls, section: Mapping[str, Any]) -> "Claim":
        known = [field.name for field in fields(cls)]
        unknown = [key for key in section if key not in known]
        if unknown:
            raise UserError(f"lesson.{unknown[0]} is unknown. A lesson has {', '.join(known)}.")
        wrong = [key for key, kind in _KINDS.items() if not isinstance(section.get(key), kind)]
        if wrong:
            raise UserError(f"lesson.{wrong[0]} is missing or of the wrong kind. See any study.")
        claim = cls(**section)
        if not claim.compare or any(n not in list(claim.compare) for n in claim.best_at.values()):
            raise UserError("lesson.best_at must give names from lesson.compare.")
        if any(picture not in PICTURES for picture in claim.pictures):
            raise UserError(f"lesson.pictures may hold only {', '.join(PICTURES)}.")
        if claim.best_rate not in (None, *_WAYS):
            raise UserError(f"lesson.best_rate must be {' or '.join(_WAYS)}.")
        return claim


@dataclass(frozen=True)
class Lesson:
    evidence: list[str]  # a line for each setting
    conclusion: str
    settings: dict[str, Setting]  # those compared, by name
    pictures: list[str]

    @property
    def lines(self) -> list[str]:
        evidence = [f"  {line}" for line in self.evidence]
        return ["Lesson:", *evidence, *textwrap.wrap(self.conclusion, WIDTH)]


def teach(section: Mapping[str, Any], verdict: Verdict) -> Lesson:
    try:
        claim = Claim.of(section)
        settings = {
            str(name): _pick(claim, value, verdict) for name, value in claim.compare.items()
        }
    except UserError as error:
        return Lesson([], f"None can be drawn. {error}", {}, [])

    winners = {str(score): str(name) for score, name in claim.best_at.items()}
    if _GAP in winners and all(_mean(setting, _GAP) is None for setting in settings.values()):
        winners["train_loss"] = winners.pop(_GAP)  # the optimum is unknown
    upsets = []
    for score, name in winners.items():
        rivals = {other: setting for other, setting in settings.items() if other != name}
        unbeaten = [other for other in rivals if not _beats(settings[name], rivals[other], score)]
        if unbeaten:
            upsets.append(f"a clearly better {score} from {name} than from {listing(unbeaten)}")
    if claim.best_rate and not _has_trend(verdict, claim.key, _WAYS[claim.best_rate]):
        upsets.append(f"a best rate that clearly {claim.best_rate} with {claim.key}")
    conclusion = claim.moral
    if upsets:
        conclusion = f"These runs do not show what the study expects: {'; '.join(upsets)}."
    evidence = [_quote(name, setting, list(winners)) for name, setting in settings.items()]
    return Lesson(evidence, conclusion, settings, claim.pictures)


def _pick(claim: Claim, wanted: Any, verdict: Verdict) -> Setting:
    """The best setting with the wanted value of the claim's key."""
    key = claim.key
    settings = [s for ranking in verdict.rankings for s in ranking.settings if key in s.values]
    numbers = [s.values[key] for s in settings if type(s.values[key]) in (int, float)]
    if numbers and wanted in ("lowest", "best", "highest"):
        wanted = {"lowest": min(numbers), "best": numbers[0], "highest": max(numbers)}[wanted]
    for setting in settings:
        if setting.values[key] == wanted:
            return setting
    if not settings:
        raise UserError(f"It needs a sweep over {key}.")
    raise UserError(f"It needs a run with {key}={show(wanted)}.")


def _has_trend(verdict: Verdict, key: str, sign: int) -> bool:
    trend = verdict.rankings[0].trend
    law = trend.law if trend and trend.key == key else None
    return law is not None and all(sign * exponent > 0 for exponent in law.exponents)


def _mean(setting: Setting, score: str) -> float | None:
    """Over the repeats that finished."""
    return setting.summary[score][0] if score in setting.summary else None


def _quote(name: str, setting: Setting, scores: list[str]) -> str:
    means = {score: _mean(setting, score) for score in scores}
    found = ", ".join(f"{score} {mean:.3g}" for score, mean in means.items() if mean is not None)
    outcome = found or setting.runs[0].result.status
    return f"{name[:1].upper()}{name[1:]} ({describe(setting.values)}): {outcome}"


def _beats(own: Setting, rival: Setting, score: str) -> bool:
    mine, theirs = _mean(own, score), _mean(rival, score)
    if mine is None:
        return False
    if theirs is None:  # a run that failed or was cut short proves nothing
        return all(run.result.status == "diverged" for run in rival.runs)
    if score == _GAP and all(run.result.diagnosis == "converged" for run in rival.runs):
        return False  # what is left of its gap does not matter
    sign = own.runs[0].result.sign(score.partition("_")[2] or score)
    return sign * (theirs - mine) > _CLEARLY * abs(theirs)
