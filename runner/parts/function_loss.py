"""A user's loss behind the interface of the built-in ones. Its facts are found by trying it."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.func import vmap

from runner import usercode
from runner.errors import UserError
from runner.parts import hidden_state
from runner.parts.loss import Link, Loss, Targets
from runner.parts.part import Own

_TRIED_ROWS = 7  # unlike any likely number of classes, so that shapes cannot match by chance
_SURE_LOGIT, _SURE_CHANCE = 8.0, 0.999  # a confident output on either scale
_CONSTANTS = 21  # that are tried in search of the best one


@dataclass(frozen=True, kw_only=True)
class FunctionLoss(Own, Loss):
    """It sees the data's own units: (N,) and (N,), or (N, C) outputs and (N,) classes."""

    function: Callable[[Tensor, Tensor], Tensor] = field(repr=False, compare=False)
    classes: int | None
    per_class: bool = False  # whether it takes an output for each class
    takes_probabilities: bool = False
    shift: float = 0.0
    scale: float = 1.0
    dtype: torch.dtype | None = None  # where it works in one precision only
    stacks: bool = False  # whether vmap accepts it

    smooth = False  # for all that is known

    @classmethod
    def of(cls, own: Own, reduction: Literal["mean", "sum"], classes: int | None) -> "FunctionLoss":
        with usercode.seeded(0):
            loss = cls(**_fields(own), reduction=reduction, function=_built(own), classes=classes)
            if classes is None:
                return loss
            loss = replace(loss, per_class=classes > 2 or loss._needs_two_outputs())
            return replace(loss, takes_probabilities=loss._prefers_probabilities())

    @property
    def targets(self) -> Targets:  # type: ignore[override]
        if self.classes is None:
            return Targets.NUMBERS
        return Targets.CLASSES if self.per_class else Targets.TWO_CLASSES

    @property
    def power(self) -> int | None:  # type: ignore[override]
        return None if self.classes else 2  # `total` makes it so

    @property
    def link(self) -> Link:  # type: ignore[override]
        return "logit" if self.takes_probabilities else "identity"

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        y = y.expand_as(z)
        if z.dim() == 3:
            z, y = z.mT, y.argmax(-2)
        elif (self.shift, self.scale) != (0, 1):
            z, y = z * self.scale + self.shift, y * self.scale + self.shift
        if self.stacks and len(z) > 1:
            return vmap(self._of_one_run, randomness="same")(z, y)
        return torch.stack(usercode.with_same_draws(self._of_one_run, zip(z, y, strict=True)))

    def best_constant(self, y: Tensor) -> Tensor:
        if self.classes is None:
            ranks = torch.linspace(0, len(y) - 1, _CONSTANTS).long()
            tried = [y.mean(), *y.sort().values[ranks]]
            return min(tried, key=lambda guess: float(self.total(guess.expand(1, len(y)), y)))
        shares = y.mean(-1, keepdim=True).clamp(1 - _SURE_CHANCE, _SURE_CHANCE)
        if self.takes_probabilities:
            return shares
        return shares.log() if self.per_class else shares.logit()

    def fitted(self, y: Tensor, shift: float, scale: float) -> Loss:
        with usercode.seeded(0):
            function = _built(self)
            if isinstance(function, nn.Module):
                function.to(y.device, y.dtype)
            loss = replace(self, function=function, shift=shift, scale=scale)
            y = y[..., :_TRIED_ROWS]
            z = (0.25 + y / 2 if self.classes else y + 0.5).expand(2, *y.shape)
            if not _works(loss.total, z, y):  # such as float32 class weights inside a function
                loss = replace(loss, dtype=torch.float32)
            before = hidden_state.of(function, with_tensors=True)
            loss.total(z, y)
            if changed := hidden_state.changes(before, hidden_state.of(function, True)):
                raise UserError(
                    f"loss._target_={self.target} changes its {changed[0]} when it is called, so "
                    "measuring a loss would alter training. Keep no state in the loss."
                )
            stacked = replace(loss, stacks=True)
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "There is a performance drop")
                return stacked if _works(stacked.slope, z, y) else loss

    def _of_one_run(self, z: Tensor, y: Tensor) -> Tensor:
        cast = self.dtype or z.dtype
        value = self.function(z.to(cast), y.to(cast) if y.is_floating_point() else y)
        if not isinstance(value, Tensor) or value.numel() not in (1, len(y)):
            found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)
            raise UserError(
                f"The loss returned {found}. Return a tensor of one value, or one a row."
            )
        return value.mean().to(z.dtype) * (len(y) / self.scale**2)

    def _tried(self, right: float, wrong: float) -> float | None:
        """The loss when each row's class gets the output `right`. None if it cannot take that."""
        assert self.classes
        y = torch.arange(_TRIED_ROWS) % self.classes
        is_class = nn.functional.one_hot(y, self.classes).bool() if self.per_class else y == 1
        z = torch.where(is_class, right, wrong)
        try:
            with warnings.catch_warnings(action="ignore"), usercode.seeded(0):
                value = self._of_one_run(z, y if self.per_class else y.float())
        except Exception:
            return None
        return float(value) if value.isfinite() else None

    def _needs_two_outputs(self) -> bool:
        """Given one logit a row, `nn.CrossEntropyLoss` would take its softmax across the rows."""
        if replace(self, per_class=True)._tried(0.75, 0.25) is None:
            return False
        low, high = self._tried(0.5, 0.25), self._tried(0.75, 0.5)
        return low is None or high is None or abs(low - high) <= 1e-5 * abs(low)

    def _prefers_probabilities(self) -> bool:
        """Whether outputs near 0 and 1 are better than ones far beyond them."""
        within = self._tried(_SURE_CHANCE, 1 - _SURE_CHANCE)
        beyond = self._tried(_SURE_LOGIT, -_SURE_LOGIT)
        if within is None or beyond is None:
            return within is not None
        clamps = self._tried(0.0, -_SURE_LOGIT) == self._tried(0.0, 0.0) and within < 0.1
        return within < beyond or clamps


def _fields(own: Own) -> dict[str, Any]:
    return {"name": own.name, "target": own.target, "options": own.options}


def _built(own: Own) -> Callable[[Tensor, Tensor], Tensor]:
    found = usercode.locate("loss", own.target)
    options = _with_tensors(found, own.options)
    if inspect.isclass(found) or usercode.can_call(found, options):  # a class or a factory
        usercode.check_call("loss", found, options)
        function = found(**options)
    else:
        usercode.check_call("loss", found, options, positional=2)
        function = partial(found, **options)
    if isinstance(function, nn.Module) and any(p.requires_grad for p in function.parameters()):
        raise UserError(
            f"loss._target_={own.target} has parameters of its own, which would not be trained. "
            "Move them into the model, or make them buffers."
        )
    built: Callable[[Tensor, Tensor], Tensor] = function
    return built


def _with_tensors(taker: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """A config holds no tensors, so numbers become one where the annotation asks for that."""
    converted = dict(options)
    for name, parameter in usercode.parameters(taker).items():
        annotation = str(parameter.annotation)
        wants_tensor = "Tensor" in annotation and "float" not in annotation
        if wants_tensor and type(options.get(name)) in (int, float, list):
            converted[name] = torch.tensor(options[name], dtype=torch.float32)
    return converted


def _works(function: Callable[..., Any], *arguments: Tensor) -> bool:
    try:
        function(*arguments)
    except (RuntimeError, UserWarning):
        return False
    return True
