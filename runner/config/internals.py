"""Every use of Hydra's and OmegaConf's private API. A new release of either is checked here."""

import argparse
import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import hydra
from hydra import version
from hydra._internal import config_loader_impl
from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf
from omegaconf.basecontainer import BaseContainer

_IS_HYDRA_1_3 = hydra.__version__.startswith("1.3")
_EXPERIMENT = "experiment"


class Session:
    """A Hydra of our own.

    Hydra keeps its state in globals, which a program that calls runner may be using too. Ours
    are in place only inside `active`.
    """

    def __init__(self, folders: Sequence[Path], experiments: Path) -> None:
        """Files are looked for in `folders`, in order, and last among the `experiments`."""
        plugins = Plugins.instance()  # finding them also puts their options in the ConfigStore
        stored = ConfigStore.instance().repo
        sources = copy.deepcopy(SourcesRegistry.instance())
        sources.register(_Experiments)
        self._singletons: dict[type, Any] = {Plugins: plugins, SourcesRegistry: sources}
        self._resolvers: dict[str, Any] = {}
        self._is_active = False

        *users, built_in = folders
        search_path = create_config_search_path(f"file://{built_in}")
        for folder in reversed(users):
            search_path.prepend("user", f"file://{folder}", anchor=None)
        search_path.append(
            "main", f"{_Experiments.scheme()}://{experiments}", SearchPathQuery("main")
        )

        hosts_resolvers = BaseContainer._resolvers
        BaseContainer._resolvers = self._resolvers  # to collect those that Hydra registers
        try:
            with self._own_singletons():
                if _IS_HYDRA_1_3:
                    version.setbase("1.3")
                _fill_store(stored, folders, experiments)
                self.loader = config_loader_impl.ConfigLoaderImpl(search_path)
                self.hydra = Hydra("runner", self.loader)
        finally:
            BaseContainer._resolvers = hosts_resolvers
        self._resolvers["now"] = _Clock()

    @contextmanager
    def active(self) -> Iterator[None]:
        if self._is_active:
            yield
            return
        hosts = BaseContainer._resolvers
        BaseContainer._resolvers = mixed = {**hosts, **self._resolvers}
        self._is_active = True
        try:
            with self._own_singletons():
                yield
        finally:
            self._is_active = False
            # A user's module that was imported meanwhile may have registered some.
            hosts.update({name: mixed[name] for name in mixed.keys() - self._resolvers.keys()})
            BaseContainer._resolvers = hosts

    def groups(self) -> list[str]:
        with self.active():
            return self.loader.repository.get_group_options("", ObjectType.GROUP)

    def options(self, group: str) -> list[str]:
        with self.active():
            return self.loader.repository.get_group_options(group)

    @contextmanager
    def _own_singletons(self) -> Iterator[None]:
        hosts = Singleton._instances
        Singleton._instances = self._singletons
        try:
            yield
        finally:
            Singleton._instances = hosts


class _Experiments(FileConfigSource):
    """A folder of any name, as the group `experiment`. Hydra would name the group after it."""

    @staticmethod
    def scheme() -> str:
        return "experiments"

    def is_group(self, config_path: str) -> bool:
        return config_path in ("", _EXPERIMENT)

    def is_config(self, config_path: str) -> bool:
        group, _, name = config_path.partition("/")
        return group == _EXPERIMENT and super().is_config(name)

    def load_config(self, config_path: str) -> ConfigResult:
        return super().load_config(config_path.removeprefix(f"{_EXPERIMENT}/"))

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if not config_path:
            return [] if results_filter == ObjectType.CONFIG else [_EXPERIMENT]
        names = sorted(path.stem for path in Path(self.path).glob("*.yaml"))
        return [] if results_filter == ObjectType.GROUP else names


class _Clock:
    """The `now` resolver. As in Hydra, all runs of a launch see one time."""

    def __init__(self) -> None:
        self.started = datetime.now()

    def __call__(self, root: Any, parent: Any, node: Any, arguments: Any, texts: Any) -> str:
        return self.started.strftime(*arguments)


def _fill_store(stored: dict[str, Any], folders: Sequence[Path], experiments: Path) -> None:
    """Leave out each entry that has a file's name: Hydra would take it for that file's schema."""

    def has_file(path: str) -> bool:
        is_experiment = (experiments / path.removeprefix(f"{_EXPERIMENT}/")).is_file()
        return is_experiment or any((folder / path).is_file() for folder in folders)

    def without_files(entries: dict[str, Any], prefix: str) -> dict[str, Any]:
        kept = {}
        for name, entry in entries.items():
            if isinstance(entry, dict):
                kept[name] = without_files(entry, f"{prefix}{name}/")
            elif not has_file(prefix + name):
                kept[name] = entry
        return kept

    ConfigStore.instance().repo = without_files(stored, "") | {"hydra": stored["hydra"]}


def flags_parser() -> argparse.ArgumentParser:
    return get_args_parser()


def callbacks_of(config: DictConfig) -> Callbacks:
    return Callbacks(config)


def plain_value(element: Any) -> Any:
    """One element of a parsed sweep, with its quoted strings as plain ones."""
    return Override._convert_value(element)


def unresolved(node: DictConfig, key: str) -> str:
    """A value as it was written, with its interpolations."""
    return str(node._get_node(key))


def record_overrides(settings: DictConfig, texts: Sequence[str]) -> None:
    """Set what composing with these overrides would have set in the `hydra` node."""
    settings.overrides.task = list(texts)
    if _IS_HYDRA_1_3:  # later versions work the name out when it is read
        lines: list[Any] = [
            SimpleNamespace(key_or_group=text.partition("=")[0].lstrip("+~"), input_line=text)
            for text in texts
        ]
        style: Any = OmegaConf.to_container(settings.job.config.override_dirname)
        settings.job.override_dirname = config_loader_impl.get_overrides_dirname(lines, **style)
