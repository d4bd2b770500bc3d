"""The config that a stored run would have had, had it been launched with other values."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from runner.config.compose import Composer
from runner.config.overrides import Override
from runner.config.schema import dotted, patched
from runner.config.template import Job, is_setting, may_read
from runner.errors import UserError
from runner.store import migrations, opening, trust
from runner.store.plan import Plan, PlannedRun

_ABSENT = object()


class Variants:
    """Starts from the stored config, since the YAML and the environment may have changed.

    A plain value is patched in. For a group's option, or a key that an interpolation reads,
    today's YAML says what else changes with it.
    """

    def __init__(self, folder: Path, plan: Plan, origin: Path) -> None:
        self.folder, self.plan, self.origin = folder, plan, origin

    def tree(self, run: PlannedRun, changes: Sequence[Override], job: Job) -> dict[str, Any]:
        keys = dotted(run.tree)
        if all(change.key in keys and self._stands_alone(change) for change in changes):
            tree = run.tree
            for change in changes:
                tree = patched(tree, change.key, change.value)
            return tree
        return self._composed(run, changes, job)

    def _stands_alone(self, change: Override) -> bool:
        if self.plan.words_read is None or "{" in change.text or "???" in change.text:
            return False
        return not may_read(self.plan.words_read, change.key)

    @cached_property
    def _composer(self) -> Composer:
        flags = dict(zip(self.plan.flags[::2], self.plan.flags[1::2], strict=True))
        directories = [flags[flag] for flag in ("--config-dir", "--config-path") if flag in flags]
        name = flags.get("--config-name", "config")
        stored = opening.stored_config(directories, name, self.origin)
        return Composer(directories, name, self.origin, stored)

    def _composed(self, run: PlannedRun, changes: Sequence[Override], job: Job) -> dict[str, Any]:
        searched = [text for text in self.plan.arguments if text.startswith("hydra.searchpath=")]
        words = [*self.plan.flags, *searched, *run.overrides]
        if not self.plan.can_repeat(words):
            raise trust.refusal(self.folder, {"arguments": " ".join(words)})
        composer = self._composer
        old = [axis.choices[0] for axis in composer.parse([*searched, *run.overrides])]
        new = with_changes(old, changes)
        old_job = Job(self.folder, self.plan.runs.index(run), run.name)
        before = _with_defaults_of(run, composer.template(old).tree(old, old_job), old)
        template = composer.template(new)
        after = _with_defaults_of(run, template.tree(new, job), new)
        if self.plan.words_read is not None:
            self.plan.words_read = sorted({*self.plan.words_read, *template.words_read()})
        return _rebased(run.tree, before, after, "")

    def refuse_without_effect(self, key: str) -> None:
        """After the variants for `key` were made."""
        if is_setting(key) or self._composer.is_choice(Override("", key, None)):
            return
        if not any(template.has_effect(key) for template in self._composer.templates.values()):
            raise UserError(f"{key} has no effect: none of the chosen options reads it.")


def with_changes(old: Sequence[Override], changes: Sequence[Override]) -> list[Override]:
    """Each change takes the place of the last override of its key, or else comes at the end."""
    new = list(old)
    for change in changes:
        places = [place for place, each in enumerate(new) if each.key == change.key]
        if places and isinstance(new[places[-1]].value, dict) == isinstance(change.value, dict):
            new[places[-1]] = change
        else:
            new.append(change)
    return new


def _with_defaults_of(
    run: PlannedRun, tree: dict[str, Any], chosen: Sequence[Override]
) -> dict[str, Any]:
    """A config from today's YAML, with the meaning that it had when `run` was launched."""
    given = {key for override in chosen for key in override.keys_set}
    for key, value in migrations.old_defaults(tree, run.defaults).items():
        if key not in given:
            tree = patched(tree, key, value)
    return tree


def _rebased(stored: Any, before: Any, after: Any, key: str) -> Any:
    """`stored`, changed in the way that `before` changes into `after`."""
    if before == after or stored == after:
        return stored
    if not all(isinstance(each, dict) for each in (stored, before, after)):
        if stored is not _ABSENT and stored != before:
            raise _changed_since(key, stored)
        return after
    if before.get("name") != after.get("name"):  # another option, of which only today's YAML tells
        for name in stored.keys() & before.keys() & after.keys():
            if stored[name] != before[name] == after[name]:
                raise _changed_since(f"{key}.{name}", stored[name])
        return after
    merged = {}
    for name in {**stored, **after}:
        was, old, new = (each.get(name, _ABSENT) for each in (stored, before, after))
        value = _rebased(was, old, new, f"{key}.{name}")
        if value is not _ABSENT:
            merged[name] = value
    return merged


def _changed_since(key: str, stored: Any) -> UserError:
    return UserError(
        f"{key.lstrip('.')} was {stored} at launch, but the config files now give another value, "
        "and the new runs depend on it. Restore the files, or start a new sweep."
    )
