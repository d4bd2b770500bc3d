"""One composed config, which stands for all the runs that differ from it only in plain values.

Composing takes Hydra about 50 ms. Here a run costs microseconds: its values are patched into the
template's, and only sections that read one of them are resolved again.
"""

import copy
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config import internals, names
from runner.config.overrides import Override, read_value
from runner.config.schema import Config, patched
from runner.errors import UserError

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the YAML inside the package; a checkout holds it beside the package.
YAML_ROOT = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent
NAMED_GROUPS = ("task", "dataset", "model", "loss", "optimizer", "scheduler")

_PROBE = "no_such_key_probe"
# Reads of Hydra's job, and resolvers of the user's, can give each run another value.
_VARIES = re.compile(r"\$\{\s*(?!oc\.|now:)[\w.]+\s*:|\bhydra\.")

KeyPath = tuple[Any, ...]


@dataclass(frozen=True)
class Job:
    """What Hydra's launcher tells a run about itself."""

    folder: Path  # of the launch
    number: int | None = None  # a lone run has none
    name: str | None = None  # of its folder in a sweep, once that is known

    @property
    def output_dir(self) -> Path:
        return self.folder / (self.name or "")

    def describe_in(self, settings: DictConfig, overrides: Sequence[str]) -> None:
        """Write that into a config's `hydra` node."""
        internals.record_overrides(settings, overrides)
        settings.runtime.output_dir = _literal(self.output_dir)
        if self.number is None:
            settings.mode, settings.run.dir = RunMode.RUN, _literal(self.folder)
            return
        settings.mode, settings.sweep.dir = RunMode.MULTIRUN, _literal(self.folder)
        settings.job.num, settings.job.id = self.number, str(self.number)
        if self.name is not None:
            settings.sweep.subdir = _literal(self.name)


class Template:
    def __init__(
        self, session: internals.Session, config: DictConfig, overrides: Sequence[Override]
    ) -> None:
        self.session, self.config, self.overrides = session, config, overrides
        self.interpolations = dict(_interpolations(OmegaConf.to_container(config)))
        self._tree: dict[str, Any] = {}
        self._readers: dict[str, list[KeyPath]] = {}
        self._applied = overrides  # to `_scratch`

    def tree(self, overrides: Sequence[Override], job: Job) -> dict[str, Any]:
        """The resolved config of one run, as nested dicts."""
        if not self._tree:
            self._tree = self._resolve(self._sections, self.overrides, job)
        tree, stale = self._tree, set(self._varying_sections)
        for change in _changes(overrides, self.overrides):
            if is_setting(change.key):
                tree = patched(tree, change.key, change.value)
            stale.update(path[0] for path in self.readers(change.key))
        stale.intersection_update(tree)
        return tree | self._resolve(stale, overrides, job) if stale else tree

    def subdir(self, overrides: Sequence[Override], job: Job) -> str:
        """What `hydra.sweep.subdir` is for one run."""
        config = self._config_of(overrides, job)
        config.hydra.sweep.subdir = internals.unresolved(self.config.hydra.sweep, "subdir")
        with resolving(self.session, config):
            return str(config.hydra.sweep.subdir)

    @property
    def depends_on_job(self) -> bool:
        return bool(self._varying_sections)

    def words_read(self) -> set[str]:
        """Each word in the interpolations, among which are all the keys that they read."""
        texts = [text for path, text in self.interpolations.items() if path[0] != "hydra"]
        return set(re.findall(r"[\w.]+:?", " ".join(texts)))

    def has_effect(self, key: str) -> bool:
        """Whether a key is part of a run's config, or is read into it or into Hydra's."""
        return is_setting(key) or any(is_setting(_dotted(path)) for path in self.readers(key))

    def readers(self, key: str) -> list[KeyPath]:
        """The values whose interpolations read `key`: those that fail when it cannot be read."""
        if key not in self._readers:
            config = copy.deepcopy(self.config)
            others = [path for path in self.interpolations if not _is_within(_dotted(path), key)]
            with resolving(self.session, config):
                OmegaConf.update(config, key, f"${{{_PROBE}}}", merge=False, force_add=True)
                self._readers[key] = [path for path in others if _meets_probe(config, path)]
        return self._readers[key]

    @cached_property
    def _sections(self) -> list[str]:
        """The top-level keys, less those of the user's that are there only to be read."""
        keys = [str(key) for key in self.config if key not in ("hydra", "format")]  # as stored
        return [key for key in keys if key in Config.__annotations__ or not self.readers(key)]

    @cached_property
    def _varying_sections(self) -> set[str]:
        sections: set[str] = set()
        for path, text in self.interpolations.items():
            if path[0] != "hydra" and _VARIES.search(text):
                sections.update(reader[0] for reader in [path, *self.readers(_dotted(path))])
        return sections

    @cached_property
    def _scratch(self) -> DictConfig:
        return copy.deepcopy(self.config)

    def _config_of(self, overrides: Sequence[Override], job: Job | None) -> DictConfig:
        if job is None and overrides is self.overrides:  # spares a copy, which takes 10 ms
            return self.config
        for change in _changes(overrides, self._applied):
            OmegaConf.update(self._scratch, change.key, change.value, merge=False)
        self._applied = overrides
        if job:
            texts = [override.text for override in overrides if not override.is_for_hydra]
            job.describe_in(self._scratch.hydra, texts)
        return self._scratch

    def _resolve(
        self, sections: Iterable[str], overrides: Sequence[Override], job: Job
    ) -> dict[str, Any]:
        config = self._config_of(overrides, job if self.depends_on_job else None)
        with resolving(self.session, config):
            tree = {key: self._section(config, key) for key in sections}
            for path in self.interpolations:
                _convert_text(tree, path)
        if isinstance(tree.get("dataset"), dict):
            names.refuse_altered(tree["dataset"])
        return tree

    def _section(self, config: DictConfig, key: str) -> Any:
        if key == "task" and OmegaConf.is_dict(config.task):
            # The options have read the rest.
            section = {"name": config.task.name} if "name" in config.task else {}
        else:
            section = plain(config[key])
        if key in NAMED_GROUPS and isinstance(section, dict):
            section.setdefault("name", config.hydra.runtime.choices.get(key))
        return section


@contextmanager
def resolving(session: internals.Session, config: DictConfig) -> Iterator[None]:
    """Let `${hydra:...}` read `config`, and word interpolation errors."""
    with session.active():
        holder = HydraConfig.instance()
        previous = holder.cfg
        holder.cfg = config  # type: ignore[assignment]
        try:
            yield
        except OmegaConfBaseException as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"{error.full_key}: {cause}. Give that key a value.") from error
        finally:
            holder.cfg = previous


def may_read(words_read: Iterable[str], key: str) -> bool:
    """Whether interpolations made of these words might change along with `key`."""
    for word in words_read:
        is_relative = word.startswith(".")
        if is_relative or _VARIES.search(f"${{{word}") or _is_within(key, word.rstrip(".")):
            return True
    return False


def _changes(new: Sequence[Override], old: Sequence[Override]) -> list[Override]:
    return [mine for mine, theirs in zip(new, old, strict=True) if mine.text != theirs.text]


def is_setting(key: str) -> bool:
    """Whether a key counts for itself. The rest count only where an interpolation reads them."""
    section = key.partition(".")[0]
    if section == "task":
        return key in ("task", "task.name")
    return section == "hydra" or section in Config.__annotations__


def _is_within(key: str, outer: str) -> bool:
    return f"{key}.".startswith(f"{outer}.")


def _dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def _literal(text: object) -> str:
    return str(text).replace("${", r"\${")


def plain(value: Any) -> Any:
    if OmegaConf.is_config(value):
        return OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
    return value


def _interpolations(node: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(node, dict):
        for key, value in node.items():
            yield from _interpolations(value, (*path, key))
    elif "${" in str(node):
        yield path, str(node)


def _meets_probe(node: Any, path: KeyPath) -> bool:
    try:
        for key in path:
            node = node[key]
        plain(node)
    except OmegaConfBaseException as error:
        return _PROBE in str(error)
    return False


def _convert_text(tree: dict[str, Any], path: KeyPath) -> None:
    """`${oc.env:LR}` gives text. Where our key takes a number, convert it, as a typed config does.

    An argument of the user's own code has no type that we know, and so stays text.
    """
    if path[0] not in tree or _dotted(path) in names.TEXT_KEYS + names.LIST_KEYS:
        return
    parent = tree
    for key in path[:-1]:
        parent = parent.get(key, {})
    text = parent.get(path[-1])
    if not isinstance(text, str) or path[0] == "task":
        return
    if len(path) > 1 and "_target_" in tree[path[0]] and path[1] not in _own_keys(path[0]):
        return
    value = read_value(text)
    if not isinstance(value, str):
        parent[path[-1]] = value


@cache
def _own_keys(group: str) -> set[str]:
    """The keys that runner itself gives a group's `custom` option."""
    conf = YAML_ROOT / "conf"
    keys = set(yaml.safe_load((conf / "config.yaml").read_bytes()).get(group, ()))
    for path in conf.glob(f"{group}/custom.yaml"):
        keys.update(yaml.safe_load(path.read_bytes()))
    return keys
