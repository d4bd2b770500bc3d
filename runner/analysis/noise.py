"""Whether the repeats show that a setting is worse than the best."""

import math

import numpy as np

from runner.analysis.ranking import Setting, Standing

NEAR = 0.1  # a tenth more error than the best has is about what people still call a tie
_CONFIDENCE = 0.975  # for the usual two-sided test at 5%


def rivals(settings: list[Setting]) -> tuple[list[Setting] | None, list[Setting]]:
    """The settings that a paired t-test cannot tell from the best: those near it, and the rest.

    Few noisy repeats cannot tell even a far worse setting from the best, so the test alone does
    not make one as good. The first list is None where the repeats say nothing of noise.
    """
    best = settings[0]
    repeated = [setting for setting in settings if len(setting.scores) > 1]
    if len(_by_repeat(best)) < 2 or all(setting.identical for setting in repeated):
        return None, []
    near: list[Setting] = []
    far: list[Setting] = []
    for setting in settings[1:]:
        in_the_running = setting.standing == Standing.TRAINED and setting.lost <= best.lost
        if in_the_running and _could_be_chance(setting, best):
            (near if setting.cost - best.cost <= NEAR * _error(best) else far).append(setting)
    return near, far


def _error(setting: Setting) -> float:
    """How far its score is from perfect: from 1 for a share such as accuracy, or else from 0."""
    rises = setting.runs[0].result.scale(setting.metric).higher_is_better
    return 1 - setting.mean if rises and 0 <= setting.mean <= 1 else abs(setting.mean)


def _could_be_chance(setting: Setting, best: Setting) -> bool:
    from scipy.special import stdtrit  # slow to import, and most sweeps have no repeats

    ours, theirs = _by_repeat(setting), _by_repeat(best)
    differences = [score - theirs[repeat] for repeat, score in ours.items() if repeat in theirs]
    if len(differences) < 2:
        return False
    standard_error = np.std(differences, ddof=1) / math.sqrt(len(differences))
    margin = stdtrit(len(differences) - 1, _CONFIDENCE) * standard_error
    return bool(abs(np.mean(differences)) <= margin)


def _by_repeat(setting: Setting) -> dict[str, float]:
    return {run.repeat: run.result.score(setting.metric) for run in setting.finished}
