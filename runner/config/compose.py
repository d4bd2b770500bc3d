"""Composes configs with Hydra, once for each choice of groups, and explains its errors."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config import overrides
from runner.config.internals import Session
from runner.config.overrides import Override, SweepAxis
from runner.config.schema import NO_RULES, dotted
from runner.config.template import NAMED_GROUPS, YAML_ROOT, Template, is_setting
from runner.errors import UserError, suggest

# Deletions, packages, nested groups, list items, dicts, interpolations and missing values.
_NOT_A_PLAIN_VALUE = re.compile(r"^~|^[^=]*[@/\[]|^[^=]*\.\d+[.=]|\{|\?\?\?")


class Composer:
    """Hydra, looking in `directories`, then in ./conf, then among the built-in files."""

    def __init__(
        self,
        directories: Sequence[str] = (),
        name: str = "config",
        start: Path = Path(),
        stored: Mapping[str, Any] | None = None,
    ) -> None:
        """Relative paths lead from `start`. A run's `stored` config replaces the file `name`."""
        for directory in directories:
            if not (start / directory).is_dir():
                raise UserError(f"The config folder {directory} does not exist. Check the path.")
        paths = [start / directory for directory in (*directories, "conf")]
        users = [path.resolve() for path in paths if path.is_dir()]
        self.name = name
        self.session = Session([*users, YAML_ROOT / "conf"], YAML_ROOT / "experiments")
        if stored is not None:
            self.name = "stored_run"
            with self.session.active():
                ConfigStore.instance().store(self.name, stored)
        self.templates: dict[tuple[str, ...], Template] = {}
        self._groups = set(self.session.groups())

    def options(self) -> dict[str, list[str]]:
        """Of each group, the user's own included."""
        groups = (*NAMED_GROUPS, *sorted(self._groups - {*NAMED_GROUPS, "hydra"}))
        return {group: self.session.options(group) for group in groups}

    def parse(self, arguments: Iterable[str]) -> list[SweepAxis]:
        return overrides.parse(arguments, self.session)

    def compose(self, chosen: Sequence[Override]) -> DictConfig:
        """Hydra's own composition, `hydra` node included."""
        texts = [override.text for override in chosen]
        with self.explaining(chosen):
            return self.session.loader.load_configuration(self.name, texts, RunMode.RUN)

    def template(self, chosen: Sequence[Override]) -> Template:
        """A composition that is shared by the runs that differ only in plain values."""
        template = self.templates.get(self._shape(chosen))
        if template is None:
            template = Template(self.session, self.compose(chosen), chosen)
            # Groups that `hydra.searchpath` adds show only now.
            self._groups.update(template.config.hydra.runtime.choices)
            self.templates[self._shape(chosen)] = template
        return template

    def is_choice(self, override: Override) -> bool:
        """Whether it picks a group's option. A dict sets values, even under a group's name."""
        return override.key in self._groups and not isinstance(override.value, dict)

    def refuse_without_effect(
        self, runs: Iterable[Sequence[Override]], only: Sequence[Override] | None = None
    ) -> None:
        """A task's value, or a key of the user's own, acts only if one of the runs reads it."""
        unread: dict[str, Template] = {}
        read: set[str] = set()
        for chosen in runs:
            for key in self._keys_set(chosen if only is None else only) - read:
                template = self.template(chosen)
                if template.has_effect(key):
                    read.add(key)
                else:
                    unread[key] = template
        idle = sorted(unread.keys() - read)
        if idle:
            key = idle[0]
            settings = [known for known in _keys_of(unread[key].config) if is_setting(known)]
            hint = suggest(key.rpartition(".")[2], settings)
            raise UserError(f"{key} has no effect: none of the chosen options reads it. {hint}")

    @contextmanager
    def explaining(self, chosen: Sequence[Override]) -> Iterator[None]:
        """Activates our Hydra, and turns its errors about `chosen` into one message."""
        with self.session.active():
            try:
                yield
            except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
                raise UserError(self._explain(error, chosen)) from error

    def _keys_set(self, chosen: Sequence[Override]) -> set[str]:
        values = [override for override in chosen if not self.is_choice(override)]
        return {key for override in values for key in override.keys_set if override.text[0] != "~"}

    def _shape(self, chosen: Sequence[Override]) -> tuple[str, ...]:
        """The overrides, without those values that can be patched in afterwards."""
        values = [override for override in chosen if not self.is_choice(override)]
        return tuple(
            f"{override.left}=?" if self._is_patchable(override, values) else override.text
            for override in chosen
        )

    def _is_patchable(self, override: Override, values: Sequence[Override]) -> bool:
        if self.is_choice(override) or override.is_for_hydra:
            return False
        if _NOT_A_PLAIN_VALUE.search(override.text):
            return False
        key = f"{override.key}."
        others = (f"{other.key}." for other in values if other is not override)
        return not any(key.startswith(other) or other.startswith(key) for other in others)

    def _explain(self, error: Exception, chosen: Sequence[Override]) -> str:
        if isinstance(error, MissingConfigException) and error.options:
            group, _, option = str(error.missing_cfg_file).rpartition("/")
            return f"Unknown {group} '{option}'. {suggest(option, sorted(error.options))}"
        unknown = re.match(r"Could not override '(.*)'\.\s+To append", str(error))
        if not unknown:
            return f"{error} {error.__cause__ or ''}".split("\n\nConfig search path")[0].strip()
        # Of a dict, Hydra names the outer key, and OmegaConf the one at fault.
        key = max(unknown[1], getattr(error.__cause__, "full_key", None) or "", key=len)
        return self._explain_unknown(key, chosen)

    def _explain_unknown(self, key: str, chosen: Sequence[Override]) -> str:
        group, _, name = key.partition(".")
        if key == "dataset.rules":
            return NO_RULES
        if name == "_target_":
            return f"{key} needs {group}=custom. Add that."
        config = self.compose([override for override in chosen if self.is_choice(override)])
        tree: Any = OmegaConf.to_container(config)
        section = tree.get(group)
        if group == "task" or not isinstance(section, dict) or "name" not in section:
            keys = [known for known in _keys_of(config) if not known.startswith("task.")]
            wanted = name if group == "task" else key
            return f"Unknown key {key}. {suggest(wanted, keys + sorted(self._groups))}"
        if "_target_" in section:
            return f"Unknown key {key}. To pass it to your {group}, write +{key}=VALUE."
        hint = suggest(name, dotted(section)).replace("Did you mean ", f"Did you mean {group}.")
        return f"Unknown key {key} for {group}={section['name']}. {hint}"


def _keys_of(config: DictConfig) -> list[str]:
    tree: Any = OmegaConf.to_container(config)
    return [key for key in dotted(tree) if not key.startswith("hydra.")]
