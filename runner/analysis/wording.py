"""Says what a ranking shows."""

import textwrap
from statistics import fmean

from runner.analysis import trend_wording
from runner.analysis.noise import NEAR
from runner.analysis.ranking import Ranking, Setting, Standing
from runner.analysis.values import REPEAT_KEYS, describe, grouped
from runner.analysis.verdict import Verdict
from runner.errors import counted, listing

WIDTH = 100  # of a terminal, in characters
WRAPPED = "    "  # begins a line that goes on from the one before
_MOST_CONTENDERS = 8
_MOST_RIVALS = 4


def explain(ranking: Ranking) -> list[str]:
    best = ranking.best
    if best is None:
        return ["No run finished."]
    lines = [*_against_a_guess(best, ranking), _headline(best, ranking.metric)]
    lines += _other_scores(best, ranking.metric)
    if best.lost:
        lines.append(f"Even there, {counted(best.lost, 'repeat')} did not finish with a score.")
    if len(ranking.contenders) > 1:
        lines.append(f"Each at its own best {'draw' if ranking.drawn else 'rate'}:")
        for contender in ranking.contenders[:_MOST_CONTENDERS]:
            lines.append(_contender(contender, ranking))
        if (more := len(ranking.contenders) - _MOST_CONTENDERS) > 0:
            lines.append(f"  and {more:,} more")
    lines += _noise(best, ranking)
    lines += _choice_of_metric(best, ranking)
    if ranking.wider:
        lines.append("The best lies at the edge of the range, so a better one may lie beyond.")
    for sentence in trend_wording.sentences(ranking.trend) if ranking.trend else ():
        lines += textwrap.wrap(sentence, WIDTH, subsequent_indent=WRAPPED, break_on_hyphens=False)
    return lines


def why_apart(verdict: Verdict) -> list[str]:
    """Why a sweep has several rankings, if it has."""
    if len(verdict.rankings) == 1:
        return []
    firsts = [ranking.settings[0].runs[0] for ranking in verdict.rankings]
    if len({run.dataset for run in firsts}) > 1:
        reason = "The datasets differ"
    elif len({run.result.classes is None for run in firsts}) > 1:
        reason = "Some runs predict classes and others numbers"
    else:
        reason = "The runs were scored on different rows"
    return [f"{reason}, so each group has its own best."]


def why_alone(verdict: Verdict) -> list[str]:
    """One line for each reason that kept runs out of a stack."""
    alone = (run.result for run in verdict.runs if run.result.alone_because)
    return [
        f"{counted(len(results), 'run')} trained one by one, because {results[0].alone_because}."
        for results in grouped(alone, lambda result: result.alone_because)
    ]


def _against_a_guess(best: Setting, ranking: Ranking) -> list[str]:
    results = [run.result for run in best.finished]
    guesses = [result.baseline.get(ranking.metric) for result in results]
    known = [guess for guess in guesses if guess is not None]
    if results[0].ranking_split != "val" or len(known) < len(guesses):
        return []
    if best.cost < results[0].sign(best.metric) * fmean(known):
        return []
    score = f"{ranking.metric} {fmean(known):.6g}"
    return [f"Even the best is no better than a constant guess, which has {score}."]


def _headline(best: Setting, metric: str) -> str:
    score = f"{metric} {best.mean:.6g}"
    if best.spread is not None and not best.identical:
        score += f" ± {best.spread:.2g} over {len(best.scores)} repeats"
    return f"Best: {describe(best.values)}, with {score}." if best.values else f"Mean {score}."


def _contender(setting: Setting, ranking: Ranking) -> str:
    line, trend = f"  {describe(setting.values)}: {setting.mean:.6g}", ranking.trend
    for point in trend.points if trend else ():
        if trend and point.valley and point.value == setting.values.get(trend.key):
            return f"{line} ({trend_wording.about(point.valley)})"
    return line


def _other_scores(best: Setting, metric: str) -> list[str]:
    """On the rows that rank it, and on the test rows."""
    ranked, tested = [], []
    for name, (mean, spread) in best.summary.items():
        score = f"{name} {mean:.4g}"
        if spread is not None and not best.identical:
            score += f" ± {spread:.2g}"
        if name.startswith("test_"):
            tested.append(score)
        elif name.startswith(f"{best.runs[0].result.ranking_split}_") and name != metric:
            ranked.append(score)
    return [*_listed("Its other scores:", ranked), *_listed("On the test rows:", tested)]


def _noise(best: Setting, ranking: Ranking) -> list[str]:
    lines, repeats = [], len(best.scores)
    if best.identical:
        swept = [key for key in REPEAT_KEYS if key in best.runs[0].values]
        hint = "" if "dataset.seed" in swept else " For other rows, sweep dataset.seed."
        lines.append(f"Its {repeats} repeats are identical, so they say nothing of noise.{hint}")
    if ranking.within_noise:
        opening = f"Too close to call, with under {NEAR:.0%} more error:"
        lines += _listed(opening, _with_scores(ranking.within_noise))
    if ranking.unsure:
        opening = f"Worse on average, though {repeats} repeats are too few to be sure:"
        lines += _listed(opening, _with_scores(ranking.unsure))
    lucky = [s for s in ranking.settings if s.standing == Standing.TRAINED and s.cost < best.cost]
    lines += _listed("Scored better, but not all their repeats have a score:", _with_scores(lucky))
    told_apart = ranking.within_noise == [] and not ranking.unsure and not lucky
    if told_apart and any(setting.scores for setting in ranking.settings[1:]):
        lines.append("It leads the other settings by more than the noise of repeats.")
    return lines


def _choice_of_metric(best: Setting, ranking: Ranking) -> list[str]:
    lines = []
    results = [run.result for setting in ranking.settings for run in setting.finished]
    wanted = list(dict.fromkeys(result.rank_by for result in results))
    if wanted == ["loss"] and best.metric != "loss":
        lines.append(f"The runs' losses differ in kind, so {ranking.metric} ranks them.")
    elif wanted != [best.metric]:
        lines.append(f"rank_by={listing(wanted)} cannot compare them, so {ranking.metric} does.")
    if results[0].ranking_split == "train":
        lines.append("There are no validation rows, so this judges the training fit only.")
    return lines


def _with_scores(settings: list[Setting]) -> list[str]:
    shown = [f"{describe(s.values)} ({s.mean:.4g})" for s in settings[:_MOST_RIVALS]]
    if len(settings) > _MOST_RIVALS:
        shown.append(f"and {len(settings) - _MOST_RIVALS:,} more")
    return shown


def _listed(opening: str, items: list[str]) -> list[str]:
    """A sentence that lists `items`, broken between them to fit a terminal."""
    if not items:
        return []
    lines = [opening]
    for item in items:
        if len(f"{lines[-1]} {item},") > WIDTH:
            lines.append(f"{WRAPPED}{item},")
        else:
            lines[-1] += f" {item},"
    lines[-1] = lines[-1].removesuffix(",") + "."
    return lines
