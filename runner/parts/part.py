"""What all parts have in common, and the registries that find them by name."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from runner import usercode
from runner.errors import UserError, suggest
from runner.keys import checked, keys_of


@dataclass(frozen=True, kw_only=True)
class Part:
    """Its annotated fields are its config keys. Its class variables are its facts."""

    name: str = field(default="", compare=False, repr=False)

    def __str__(self) -> str:
        """As a run's summary names it."""
        return self.name

    @property
    def code(self) -> str | None:
        """The dotted name of the user's code that it runs."""
        return None


@dataclass(frozen=True, kw_only=True)
class Own(Part):
    """A part that the user wrote. Keys that are not its fields are that code's arguments."""

    target: str = ""
    options: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.target

    @property
    def code(self) -> str | None:
        return self.target

    def located(self, group: str) -> Callable[..., Any]:
        return usercode.locate(group, self.target)

    def call(self, group: str, *positional: Any, **ours: Any) -> Any:
        return usercode.call(group, self.located(group), ours | self.options, *positional)


Kind = TypeVar("Kind", bound=Part)
Class = TypeVar("Class", bound=type)


class Registry(Generic[Kind], dict[str, type[Kind]]):
    """The options of one config group, by name."""

    def __init__(self, group: str) -> None:
        self.group = group

    def add(self, *names: str) -> Callable[[Class], Class]:
        """A class decorator. It refuses a part that leaves out one of its facts."""

        def register(kind: Class) -> Class:
            facts = {name for base in kind.__mro__ for name in inspect.get_annotations(base)}
            unstated = facts - set(dir(kind)) - set(inspect.signature(kind).parameters)
            unstated |= getattr(kind, "__abstractmethods__", set())
            if unstated:
                raise TypeError(f"{kind.__name__} must state {', '.join(sorted(unstated))}.")
            self.update(dict.fromkeys(names, kind))
            return kind

        return register

    def build(self, section: Mapping[str, Any]) -> Kind:
        """The part that a config's section describes."""
        values = dict(section)
        name = str(values.pop("name", None))
        if "_target_" in values and not issubclass(self.get(name, Part), Own):
            name = "custom"
        if name not in self:
            raise UserError(f"Unknown {self.group} '{name}'. {suggest(name, self)}")
        kind = self[name]
        fields: dict[str, Any] = {}
        if issubclass(kind, Own):
            target = values.pop("_target_", None)
            if not isinstance(target, str):
                raise UserError(f"{self.group}={name} needs {self.group}._target_=MODULE.NAME.")
            theirs = [key for key in values if key not in keys_of(kind)]
            fields = {"target": target, "options": {key: values.pop(key) for key in theirs}}
        self._refuse_keys_of_others(name, values)
        return kind(name=name, **checked(kind, values, f"{self.group}."), **fields)

    def _refuse_keys_of_others(self, name: str, values: Mapping[str, Any]) -> None:
        for key in values.keys() - keys_of(self[name]):
            owners = [other for other, kind in self.items() if key in keys_of(kind)]
            if owners:
                raise UserError(
                    f"{self.group}={name} has no key {self.group}.{key}. "
                    f"Remove it, or use {self.group}={owners[0]}."
                )
