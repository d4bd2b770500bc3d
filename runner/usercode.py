"""Finds the code that a `_target_` key names, and gives it the randomness of its run."""

import copy
import importlib
import inspect
import pkgutil
import random
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from runner.errors import UserError, suggest

Draws = dict[str, Any]  # the states of the global random generators, as plain values and tensors
Value = TypeVar("Value")

# The generators belong to the whole process, so one thread uses them at a time.
_GENERATORS = threading.RLock()

_located: ContextVar[Mapping[str, Callable[..., Any]]] = ContextVar("located")

_HYDRAS_KEYS = ("_target_", "_args_", "_partial_", "_recursive_", "_convert_")


def search_in(directory: Path) -> None:
    """Let targets name modules in `directory`."""
    if str(directory) not in sys.path:
        sys.path.insert(0, str(directory))
    importlib.invalidate_caches()  # a notebook may have written the module a moment ago


@contextmanager
def located_already(code: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    """For a cluster's worker, which is sent the code by its names and could not import it."""
    token = _located.set(code)
    try:
        yield
    finally:
        _located.reset(token)


def locate(group: str, target: str) -> Callable[..., Any]:
    if target in _located.get({}):
        return _located.get()[target]
    is_list = group in ("metrics", "callbacks")
    key = f"{group}: {target}" if is_list else f"{group}._target_={target}"
    if not all(part.isidentifier() for part in target.split(".")) or "." not in target:
        raise UserError(f"{key} must name a module and something in it, as in mymodule.Name.")
    try:
        found = _resolved(target)
    except ModuleNotFoundError as error:
        if target.startswith(f"{error.name}."):
            fix = f"Put {error.name}.py in the working directory, or install it."
            raise UserError(f"{key}: there is no module named '{error.name}'. {fix}") from error
        cause = f"its module imports '{error.name}', which is not installed"
        raise UserError(f"{key}: {cause}. Install it, or remove the import.") from error
    except (ImportError, SyntaxError) as error:
        raise UserError(f"{key}: its module does not import: {error}") from error
    except AttributeError as error:
        if target.startswith("__main__."):
            fix = "Call runner from the script or notebook that defines it, or move it to a module."
            raise UserError(f"{key} is not defined here. {fix}") from error
        public = (name for name in dir(error.obj) if not name.startswith("_"))
        raise UserError(f"{key}: {error}. {suggest(error.name or '', public)}") from error
    if not callable(found):
        raise UserError(f"{key} is neither a class nor a function. Name one.")
    located: Callable[..., Any] = found
    return located


def instantiated(key: str, value: Any) -> Any:
    """A config's value, with each `_target_` inside it built as `hydra.utils.instantiate` would."""
    if isinstance(value, list):
        return [instantiated(f"{key}.{i}", item) for i, item in enumerate(value)]
    if not isinstance(value, Mapping):
        return value
    if "_target_" not in value:
        return {name: instantiated(f"{key}.{name}", item) for name, item in value.items()}
    function = locate(key, str(value["_target_"]))
    if value.get("_partial_"):
        positional = instantiated(key, value.get("_args_", []))
        return partial(function, *positional, **arguments(key, value))
    return call(key, function, value)


def call(key: str, function: Callable[..., Any], section: Mapping[str, Any], *first: Any) -> Any:
    """With the arguments in its section of the config, after any `first` ones."""
    positional = [*first, *instantiated(key, section.get("_args_", []))]
    options = arguments(key, section)
    check_call(key, function, options, len(positional))
    return function(*positional, **options)


def arguments(key: str, section: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments in the section of a `_target_`. Each call builds them anew."""
    given = {name: value for name, value in section.items() if name not in _HYDRAS_KEYS}
    return instantiated(key, given) if section.get("_recursive_", True) else copy.deepcopy(given)


def _resolved(target: str) -> Any:
    try:
        return pkgutil.resolve_name(target)
    except AttributeError as error:
        if hasattr(error.obj, "__path__") and f"{error.name}." in target:
            # A package's module is missing or broken, and importing it says which.
            importlib.import_module(f"{getattr(error.obj, '__name__', '')}.{error.name}")
        raise


def parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # functions written in C have no signature
        return {}


def can_call(function: Callable[..., Any], options: Mapping[str, Any]) -> bool:
    """Whether `options` are all that it needs."""
    try:
        inspect.signature(function).bind(**options)
    except (TypeError, ValueError):
        return False
    return not any(p.kind is p.VAR_POSITIONAL for p in parameters(function).values())


def check_call(
    group: str, function: Callable[..., Any], options: Mapping[str, Any], positional: int = 0
) -> None:
    """Refuse options that `function` would not accept after `positional` arguments."""
    try:
        inspect.signature(function).bind(*[None] * positional, **options)
    except TypeError as error:
        name = getattr(function, "__name__", type(function).__name__)
        raise UserError(
            f"{group}._target_: {name}: {error}. Its arguments are set with +{group}.NAME=VALUE."
        ) from error
    except ValueError:
        pass  # functions written in C have no signature to check


def draws() -> Draws:
    """Where Python's, NumPy's and torch's global generators stand."""
    import numpy as np
    import torch

    _, key, *position = np.random.get_state()
    on_gpu = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return {
        "python": random.getstate(),
        "numpy": (torch.from_numpy(np.array(key, np.int64)), *position),
        "torch": torch.get_rng_state(),
        "cuda": on_gpu,
    }


def set_draws(states: Draws) -> None:
    import numpy as np
    import torch

    key, position, has_gauss, gauss = states["numpy"]
    random.setstate(states["python"])
    np.random.set_state(("MT19937", key.numpy(), position, has_gauss, gauss))
    torch.set_rng_state(states["torch"])
    if torch.cuda.is_initialized():
        torch.cuda.set_rng_state_all(states["cuda"][: torch.cuda.device_count()])


def has_drawn_since(before: Draws, in_torch: bool = True) -> bool:
    import torch

    def plain(states: Draws) -> list[Any]:
        tensors = [states["numpy"][0], *([states["torch"], *states["cuda"]] if in_torch else [])]
        return [states["python"], states["numpy"][1:], *map(torch.Tensor.tolist, tensors)]

    return plain(draws()) != plain(before)


@contextmanager
def borrowed_generators() -> Iterator[None]:
    """Afterwards, the global generators are as they were."""
    with _GENERATORS:
        before = draws()
        try:
            yield
        finally:
            set_draws(before)


@contextmanager
def drawing_from(states: Draws) -> Iterator[None]:
    with borrowed_generators():
        set_draws(states)
        yield


def reseed(seed: int) -> None:
    import numpy as np
    import torch

    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with borrowed_generators():
        reseed(seed)
        yield


@contextmanager
def torch_threads(count: int | None = None) -> Iterator[None]:
    """With so many, or as many as now. Afterwards torch has its former number again."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def outside_callers_modes() -> Iterator[None]:
    """The program that calls runner may be under autocast, no_grad or another default device."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.enter_context(torch.inference_mode(False))  # which also enables gradients
            for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                stack.enter_context(torch.autocast(kind, enabled=False))
            if torch.get_default_device().type != "cpu":
                stack.enter_context(torch.device("cpu"))
        yield


def with_same_draws(function: Callable[..., Value], calls: Iterable[Any]) -> list[Value]:
    """`function` of each tuple of arguments. Every call draws the same random numbers."""
    first, *rest = calls
    start = draws() if rest else {}
    values = [function(*first)]
    for arguments in rest:
        set_draws(start)
        values.append(function(*arguments))
    return values
