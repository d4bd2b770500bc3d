"""Composes configs with Hydra: once for each choice of groups, then by patching values."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.object_type import ObjectType
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config.overrides import Override
from runner.config.schema import Config, dotted, patched
from runner.errors import UserError, suggest

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the YAML inside the package; a checkout holds it beside the package.
_YAML_ROOT = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent
_NAMED_GROUPS = ("task", "dataset", "model", "loss", "optimizer", "scheduler")


@dataclass
class _Base:
    """A config that Hydra composed, from which others differ only in plain values."""

    config: DictConfig
    overrides: Sequence[Override]
    tree: dict[str, Any]
    interpolations: str

    def depends_on(self, key: str) -> bool:
        """Whether an interpolation may read `key`. Errs towards yes."""
        head, *rest = map(re.escape, key.split("."))
        by_path = rf"(?<![\w.]){head}\b" + (rf"(?!\.(?!{rest[0]}\b)\w)" if rest else "")
        relative_or_resolver = r"[{:,]\s*\.|\$\{\s*(?!oc\.select:|oc\.env:)[\w.]+\s*:"
        return bool(re.search(f"{by_path}|{relative_or_resolver}", self.interpolations))


class Composer:
    """Hydra, looking in `directories`, then in ./conf, then among the built-in files."""

    def __init__(self, directories: Sequence[str] = (), name: str = "config") -> None:
        _set_up_hydra()
        search_path = create_config_search_path(f"file://{_YAML_ROOT / 'conf'}")
        for directory in directories:
            if not Path(directory).is_dir():
                raise UserError(f"The config folder {directory} does not exist. Check the path.")
        for found in reversed([d for d in map(Path, (*directories, "conf")) if d.is_dir()]):
            search_path.prepend("user", f"file://{found.resolve()}", anchor=None)
        self.name = name
        self.loader = ConfigLoaderImpl(search_path)
        self.hydra = Hydra("runner", self.loader)
        self._groups = set(self.loader.repository.get_group_options("", ObjectType.GROUP))
        self._bases: dict[tuple[str, ...], _Base] = {}

    def options(self) -> dict[str, list[str]]:
        """Of each group, the user's own included."""
        groups = (*_NAMED_GROUPS, *sorted(self._groups - {*_NAMED_GROUPS, "hydra"}))
        return {group: self.loader.repository.get_group_options(group) for group in groups}

    def compose(self, overrides: Sequence[Override]) -> DictConfig:
        """Hydra's own composition, `hydra` node included."""
        with self.explaining(overrides):
            return self.loader.load_configuration(
                self.name, [o.text for o in overrides], RunMode.RUN
            )

    @contextmanager
    def explaining(self, overrides: Sequence[Override]) -> Iterator[None]:
        """Turns Hydra's errors about `overrides` into one message."""
        try:
            yield
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            raise UserError(self._explain(error, overrides)) from error

    def master(self, overrides: Sequence[Override]) -> DictConfig:
        """Like `compose`, but shared with the runs that differ from it only in plain values."""
        return self._base(overrides).config

    def tree(self, overrides: Sequence[Override]) -> dict[str, Any]:
        """The resolved config of one run, as nested dicts."""
        base = self._base(overrides)
        changes = [new for new, old in zip(overrides, base.overrides, strict=True) if new != old]
        if any(base.depends_on(change.key) for change in changes):
            for change in changes:
                OmegaConf.update(base.config, change.key, change.value, merge=False)
            base.overrides, base.tree = overrides, resolve(base.config)
            return base.tree
        tree = base.tree
        for change in changes:
            tree = patched(tree, change.key, change.value)
        return tree

    def _base(self, overrides: Sequence[Override]) -> _Base:
        shape = tuple(o.key if self._patchable(o, overrides) else o.text for o in overrides)
        if shape not in self._bases:
            config = self.compose(overrides)
            self._bases[shape] = _Base(config, overrides, resolve(config), _interpolations(config))
        return self._bases[shape]

    def _patchable(self, override: Override, others: Sequence[Override]) -> bool:
        key = override.key
        if key in self._groups or key.startswith(("hydra", "task.")):
            return False
        if re.search(r"^~|^[^=]*[@/\[]|\.\d+[.=]|\{|\?\?\?", override.text):
            return False  # deletions, packages, list items, dicts, interpolations, missing values
        return not any(
            other is not override and f"{key}.".startswith(f"{other.key}.")
            for other in others
            if other.key not in self._groups
        )

    def _explain(self, error: Exception, overrides: Sequence[Override]) -> str:
        if isinstance(error, MissingConfigException) and error.options:
            group, _, option = str(error.missing_cfg_file).rpartition("/")
            return f"Unknown {group} '{option}'. {suggest(option, sorted(error.options))}"
        match = re.match(r"Could not override '(.*)'\.\s+To append", str(error))
        if not match:
            return f"{error} {error.__cause__ or ''}".split("\n\nConfig search path")[0].strip()
        key = match[1]
        group, _, name = key.partition(".")
        tree = _task_part(self.compose([o for o in overrides if o.key in self._groups]))
        keys = [k for k in dotted(tree) if not k.startswith("task.")] + sorted(self._groups)
        if name == "_target_":
            return f"{key} needs {group}=custom. Add that."
        if isinstance(section := tree.get(group), dict) and "name" in section:
            if "_target_" in section:
                return f"Unknown key {key}. To pass it to your {group}, write +{key}=VALUE."
            keys = [k for k in keys if k.startswith(f"{group}.")]
            names = suggest(name, (k.partition(".")[2] for k in keys))
            hint = names.replace("Did you mean ", f"Did you mean {group}.")
            return f"Unknown key {key} for {group}={section['name']}. {hint}"
        return f"Unknown key {key}. {suggest(key, keys)}"


def resolve(config: DictConfig) -> dict[str, Any]:
    """The run's part of a composed config, with interpolations filled in."""
    with resolving(config):
        tree = _task_part(config, resolve=True)
    for group in _NAMED_GROUPS:
        if isinstance(section := tree.get(group), dict):
            section.setdefault("name", config.hydra.runtime.choices.get(group))
    if isinstance(tree.get("task"), dict):
        tree["task"] = {"name": tree["task"]["name"]}  # the options have read the rest
    helpers = set(re.findall(r"\w+", _interpolations(config))) - Config.__annotations__.keys()
    return {key: value for key, value in tree.items() if key not in helpers}


@contextmanager
def resolving(config: DictConfig) -> Iterator[None]:
    """Let `${hydra:...}` read `config`, and word interpolation errors."""
    previous = HydraConfig.instance().cfg
    HydraConfig.instance().cfg = config  # type: ignore[assignment]
    try:
        yield
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"{error.full_key}: {cause}. Give that key a value.") from error
    finally:
        HydraConfig.instance().cfg = previous


def _task_part(config: DictConfig, resolve: bool = False) -> dict[str, Any]:
    return {
        str(key): OmegaConf.to_container(value, resolve=resolve, throw_on_missing=resolve)
        if OmegaConf.is_config(value)
        else value
        for key, value in config.items_ex(resolve=resolve)
        if key != "hydra"
    }


def _interpolations(config: DictConfig) -> str:
    texts = map(str, dotted(_task_part(config)).values())
    return "\n".join(text for text in texts if "${" in text)


@cache
def _set_up_hydra() -> None:
    if hydra.__version__.startswith("1.3"):
        version.setbase("1.3")
    # Hydra names a group after its folder, so experiments/ is registered as `experiment`.
    for path in (_YAML_ROOT / "experiments").glob("*.yaml"):
        ConfigStore.instance().store(
            group="experiment", name=path.stem, node=OmegaConf.load(path), package="_global_"
        )
