"""Checks config values against the annotations of the dataclass or function that takes them."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from runner.errors import UserError, suggest


@dataclass(frozen=True)
class Rule:
    expects: str
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value
    section: Any = None  # the dataclass of a key that holds further keys


def _number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300 and math.isfinite(value)


def _whole(value: Any, least: int) -> bool:
    return _number(value) and value == int(value) and least <= value < 2**63


def _word(value: Any) -> bool:
    return type(value) in (str, int, float)


def _list_of(value: Any, accepts: Callable[[Any], bool]) -> bool:
    return isinstance(value, list) and len(value) > 0 and all(map(accepts, value))


def _is_section(value: Any) -> bool:
    return isinstance(value, Mapping)


def _matrix(value: Any) -> bool:
    rows = _list_of(value, lambda row: _list_of(row, _number))
    return rows and len({len(row) for row in value}) == 1


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


Number = Annotated[float, Rule("a number", _number, float)]
Positive = Annotated[float, Rule("a number above 0", lambda v: _number(v) and v > 0, float)]
Size = Annotated[float, Rule("a number of 0 or more", lambda v: _number(v) and v >= 0, float)]
Fraction = Annotated[
    float, Rule("a number from 0 to below 1", lambda v: _number(v) and 0 <= v < 1, float)
]
Share = Annotated[
    float, Rule("a number between 0 and 1", lambda v: _number(v) and 0 < v < 1, float)
]
Whole = Annotated[int, Rule("a whole number of 0 or more", lambda v: _whole(v, 0), int)]
Count = Annotated[int, Rule("a whole number of 1 or more", lambda v: _whole(v, 1), int)]
Numbers = Annotated[list[float], Rule("a list of numbers", lambda v: _list_of(v, _number))]
Matrix = Annotated[list[list[float]], Rule("a list of equally long lists of numbers", _matrix)]
Counts = Annotated[
    tuple[int, ...],
    Rule(
        "a list of whole numbers of 1 or more, such as [32,16]",
        lambda v: _list_of(_listed(v), lambda item: _whole(item, 1)),
        lambda v: tuple(map(int, _listed(v))),
    ),
]
Name = Annotated[str, Rule("a name", _word, str)]
Names = Annotated[
    tuple[str, ...],
    Rule(
        "a list of names, such as [a,b]",
        lambda v: v == [] or _list_of(_listed(v), _word),
        lambda v: tuple(map(str, _listed(v))),
    ),
]
Functions = Annotated[
    tuple[Any, ...],
    Rule(
        "a list of functions, such as [mymodule.name]",
        lambda v: (
            v == [] or _list_of(_listed(v), lambda f: isinstance(f, str) or "_target_" in str(f))
        ),
        lambda v: tuple(_listed(v)),
    ),
]


def checked(taker: Callable[..., Any], values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """`values` as keyword arguments for `taker`. `prefix` is their place in the config."""
    rules, required = _contract(taker)
    arguments = {}
    for key, value in values.items():
        if key not in rules:
            choices = (f"{prefix}{name}" for name in rules)
            raise UserError(f"Unknown key {prefix}{key}. {suggest(f'{prefix}{key}', choices)}")
        rule = next((rule for rule in rules[key] if rule.accepts(value)), None)
        if rule is None:
            expects = " or ".join(rule.expects for rule in rules[key])
            shown = "null" if value is None else value
            raise UserError(f"{prefix}{key}={shown} is not valid. Use {expects}.")
        if rule.section and isinstance(value, list):
            value = tuple(
                _section(rule, item, f"{prefix}{key}.{i}.") for i, item in enumerate(value)
            )
        elif rule.section:
            value = _section(rule, value, f"{prefix}{key}.")
        arguments[key] = rule.convert(value)
    if missing := sorted(required - arguments.keys()):
        raise UserError(f"{prefix}{missing[0]} is missing. Add +{prefix}{missing[0]}=VALUE.")
    return arguments


def _section(rule: Rule, values: Mapping[str, Any], prefix: str) -> Any:
    return rule.section(**checked(rule.section, values, prefix))


def keys_of(taker: Callable[..., Any]) -> set[str]:
    return set(_contract(taker)[0])


@cache
def _contract(taker: Callable[..., Any]) -> tuple[dict[str, list[Rule]], set[str]]:
    """The rules of each parameter that has any, and the names of those without a default."""
    hints = get_type_hints(taker, include_extras=True)
    parameters = inspect.signature(taker).parameters
    rules = {name: found for name in parameters if (found := _rules(hints[name]))}
    return rules, {name for name in rules if parameters[name].default is inspect.Parameter.empty}


def _rules(hint: Any) -> list[Rule]:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return [arguments[1]]
    if origin in (Union, UnionType):
        return [rule for argument in arguments for rule in _rules(argument)]
    if origin is Literal:
        return [Rule(" or ".join(arguments), lambda value: value in arguments)]
    if origin is tuple and is_dataclass(arguments[0]):
        expects = "a list of sections, such as [{KEY:VALUE}]"
        return [Rule(expects, lambda v: v == [] or _list_of(v, _is_section), section=arguments[0])]
    if is_dataclass(hint):
        return [Rule("a section of keys", _is_section, section=hint)]
    if hint is NoneType:
        return [Rule("null", lambda value: value is None)]
    if hint is bool:
        return [Rule("true or false", lambda value: isinstance(value, bool))]
    return []
