"""Plans the runs that new values add to a stored sweep. Each is a variant of one that it has."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from runner.analysis.values import RATE, budget_in, grouped, key_of
from runner.config import overrides, schema
from runner.config.compose import Composer
from runner.config.overrides import Override, SweepAxis
from runner.config.template import Job
from runner.errors import UserError, suggest
from runner.store import old_guesses
from runner.store.plan import Plan, PlannedRun
from runner.sweeps import request
from runner.sweeps.request import SAMPLES
from runner.sweeps.variants import Variants, with_changes


class Growth:
    def __init__(self, folder: Path, stored: Plan, origin: Path) -> None:
        self.folder, self.stored = folder, stored
        runs = [replace(run, values=dict(run.values)) for run in stored.runs]
        old_guesses.keep(folder, runs)
        self.plan = replace(stored, runs=runs)
        self.parse = Composer(start=origin).parse
        self.variants = Variants(folder, self.plan, origin)
        self._parsed: dict[str, Override] = {}

    def by(self, arguments: Sequence[str]) -> Plan:
        """The plan with the new runs, in the order in which one launch would have listed them."""
        for axis in self.parse(arguments):
            if axis.key == SAMPLES:
                self._draw_more(axis)
            else:
                self._add_values(axis)
        return self.plan

    def by_only(self, arguments: Sequence[str]) -> Plan:
        """As `by`, without the settings in which a new value would meet the old ones."""
        plan, axes = self.plan, [self._spelled_as_stored(axis) for axis in self.parse(arguments)]
        for axis in axes:
            _check(axis)
            if any(axis.key not in run.values for run in plan.runs):
                raise UserError(f"{axis.key} was not swept. Add its values without --only.")
        keys, have = {axis.key for axis in axes}, {_identity(run.values) for run in plan.runs}
        families = grouped(plan.runs, lambda run: _identity(run.values | dict.fromkeys(keys)))
        count = len(families) * math.prod(len(axis.choices) for axis in axes)
        overrides.check_run_count(len(plan.runs) + count)
        for family, chosen in product(families, product(*(axis.choices for axis in axes))):
            if (values := _identity(family[0].values | request.swept_values(chosen))) not in have:
                self._add_run(_least_trained(family), chosen)
                have.add(values)
        return plan

    def _add_values(self, axis: SweepAxis) -> None:
        _check(axis)
        plan, key = self.plan, axis.key
        axis = self._spelled_as_stored(axis)
        old_values = [self._value_of(run, key) for run in plan.runs]
        families: dict[str, dict[str, PlannedRun]] = {}  # runs that differ only in `key`
        for run, value in zip(plan.runs, old_values, strict=True):
            others = {name: other for name, other in run.values.items() if name != key}
            families.setdefault(_identity(others), {}).setdefault(_identity(value), run)
        choices = {_identity(choice.value): choice for choice in axis.choices}
        lacking = [
            (family, choice)
            for family in families.values()
            for identity, choice in choices.items()
            if identity not in family
        ]
        if not lacking:
            return
        overrides.check_run_count(len(plan.runs) + len(lacking))
        for run, value in zip(plan.runs, old_values, strict=True):
            run.values[key] = value
        for family, choice in lacking:
            self._add_run(_least_trained(family.values()), [choice])
        self.variants.refuse_without_effect(key)
        self._restate(axis)
        if not self._is_search():
            _sort_as_a_grid(plan.runs)

    def _draw_more(self, axis: SweepAxis) -> None:
        """A longer stretch of the sequence begins with the settings that the sweep has."""
        plan, count = self.plan, axis.choices[0].value
        drawn = request.samples_of(plan.runs[0])
        if not drawn:
            raise UserError(f"This sweep was not drawn with {SAMPLES}. Name the values to add.")
        if axis.swept or type(count) is not int or count < drawn:
            raise UserError(f"{axis.text} is not valid. Give the new total, above {drawn}.")
        swept = [each for each in self.parse(plan.arguments) if each.swept]
        have = {_identity(run.values) for run in plan.runs}
        model = _least_trained(plan.runs)
        for chosen in request.combine(swept, count):
            if _identity(model.values | request.swept_values(chosen)) not in have:
                self._add_run(model, chosen)
        for run in plan.runs:
            run.tree = schema.patched(run.tree, SAMPLES, count)
        plan.arguments = _replacing(plan.arguments, SAMPLES, axis.text)

    def _add_run(self, sibling: PlannedRun, changes: Sequence[Override]) -> None:
        values = sibling.values | request.swept_values(changes)
        number = len(self.plan.runs)
        name = request.usual_name(number, len(self.stored.runs), values)
        tree = self.variants.tree(sibling, changes, Job(self.folder, number, name))
        chosen = with_changes([self._override(text) for text in sibling.overrides], changes)
        for undone in self._as_launched(sibling, {change.key for change in changes}):
            tree = schema.patched(tree, undone.key, undone.value)
            chosen = with_changes(chosen, [undone])
        schema.parse(tree)
        texts = [each.text for each in chosen]
        self.plan.runs.append(PlannedRun(name, texts, values, tree, defaults=sibling.defaults))

    def _as_launched(self, sibling: PlannedRun, changed: set[str]) -> list[Override]:
        """`resume` pins the rate that `auto` chose, and may have given this run more epochs."""
        undone = []
        if RATE not in changed and RATE in map(key_of, sibling.overrides):
            given = [text for text in self.plan.arguments if key_of(text) == RATE]
            rate = sibling.values.get(RATE)
            if rate is None:
                rate = given[-1].partition("=")[2] if given else "auto"
            if rate == "auto":
                undone.append(Override(f"{RATE}=auto", RATE, "auto"))
        budget, _ = budget_in(sibling.tree)
        for text in self.plan.arguments:
            if text.startswith(f"{budget}=") and budget not in {*changed, *sibling.values}:
                undone.append(self._override(text))
        return [override for override in undone if "{" not in override.text]

    def _value_of(self, run: PlannedRun, key: str) -> Any:
        if key in run.values:
            return run.values[key]
        given = [self._override(text) for text in run.overrides if key_of(text) == key]
        if given and "{" not in given[-1].text:
            return given[-1].value
        keys = schema.dotted(run.tree)
        if key not in keys and f"{key}.name" not in keys:
            hint = suggest(key, (known.removesuffix(".name") for known in keys))
            raise UserError(f"{run.name} has no {key}, so no values can be added to it. {hint}")
        return request.value_in(run.tree, key)

    def _spelled_as_stored(self, axis: SweepAxis) -> SweepAxis:
        """A key that the launch added with `+` may be named with or without it."""
        stored = [text for text in self.plan.runs[0].overrides if key_of(text) == axis.key]
        left = stored[-1].partition("=")[0] if stored else axis.key
        choices = [
            replace(choice, text=left + choice.text.removeprefix(choice.left))
            for choice in axis.choices
        ]
        return replace(axis, choices=choices)

    def _restate(self, axis: SweepAxis) -> None:
        """Make the plan's arguments those of a launch with all the values."""
        given = [text for text in self.plan.arguments if key_of(text) == axis.key]
        if given and "interval(" in given[-1]:
            return
        texts = {
            _identity(value): overrides.written(value)
            for value in (run.values[axis.key] for run in self.plan.runs)
        }
        argument = f"{axis.left}={','.join(texts.values())}"
        self.plan.arguments = _replacing(self.plan.arguments, axis.key, argument)

    def _is_search(self) -> bool:
        return any("interval(" in text for text in self.plan.arguments)

    def _override(self, text: str) -> Override:
        if text not in self._parsed:
            self._parsed[text] = self.parse([text])[0].choices[0]
        return self._parsed[text]


def _check(axis: SweepAxis) -> None:
    if axis.interval:
        raise UserError(f"{axis.text} lists no values. Use logspace, or add {SAMPLES}=N alone.")
    if axis.text.startswith("~") or "@" in axis.left or request.is_for_the_launch(axis):
        raise UserError(f"{axis.text} cannot be added to a sweep. Start a new one.")


def _identity(value: Any) -> str:
    """Equal for equal values, such as 1 and 1.0."""
    return repr(json.loads(json.dumps(value, sort_keys=True), parse_int=_as_float_if_exact))


def _as_float_if_exact(digits: str) -> float:
    return float(digits) if float(digits) == int(digits) else int(digits)


def _least_trained(runs: Iterable[PlannedRun]) -> PlannedRun:
    """One that `resume` has not taken further than the others."""
    return min(runs, key=lambda run: budget_in(run.tree)[1])


def _replacing(arguments: list[str], key: str, argument: str) -> list[str]:
    places = [place for place, text in enumerate(arguments) if key_of(text) == key]
    if not places:
        return [*arguments, argument]
    return [*arguments[: places[-1]], argument, *arguments[places[-1] + 1 :]]


def _sort_as_a_grid(runs: list[PlannedRun]) -> None:
    ranks: dict[str, dict[str, int]] = {}  # of each key's values, in the order first seen
    places = {}
    for run in runs:
        place = []
        for key, value in run.values.items():
            seen = ranks.setdefault(key, {})
            place.append(seen.setdefault(_identity(value), len(seen)))
        places[run.name] = place
    runs.sort(key=lambda run: places[run.name])
