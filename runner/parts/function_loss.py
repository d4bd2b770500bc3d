"""A user's loss behind the interface of the built-in ones. Only declared facts count."""

import copy
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import vmap
from torch.nn import functional as F

from runner import usercode
from runner.errors import UserError
from runner.parts.loss import Link, Loss, Targets
from runner.parts.losses import LEAST_GUESS
from runner.parts.output_shapes import best_shape
from runner.parts.part import Own

_CONSTANTS = 21  # that are tried in search of the best one

# Torch's losses, each as a class and as a function, with its target and what its outputs are.
_OF_TORCH: list[tuple[type[nn.Module], Callable[..., Tensor], Targets, str]] = [
    (nn.CrossEntropyLoss, F.cross_entropy, Targets.CLASSES, "logits"),
    (nn.MultiMarginLoss, F.multi_margin_loss, Targets.CLASSES, "logits"),
    (nn.NLLLoss, F.nll_loss, Targets.CLASSES, "log_probabilities"),
    (nn.KLDivLoss, F.kl_div, Targets.CLASSES, "log_probabilities"),
    (nn.BCELoss, F.binary_cross_entropy, Targets.TWO_CLASSES, "probabilities"),
    (nn.BCEWithLogitsLoss, F.binary_cross_entropy_with_logits, Targets.TWO_CLASSES, "logits"),
    (nn.MultiLabelSoftMarginLoss, F.multilabel_soft_margin_loss, Targets.TWO_CLASSES, "logits"),
    (nn.SoftMarginLoss, F.soft_margin_loss, Targets.SIGNS, "logits"),
    (nn.PoissonNLLLoss, F.poisson_nll_loss, Targets.COUNTS, "log_amounts"),
    (nn.MSELoss, F.mse_loss, Targets.NUMBERS, "amounts"),
    (nn.L1Loss, F.l1_loss, Targets.NUMBERS, "amounts"),
    (nn.HuberLoss, F.huber_loss, Targets.NUMBERS, "amounts"),
    (nn.SmoothL1Loss, F.smooth_l1_loss, Targets.NUMBERS, "amounts"),
]
_LINKS: dict[str | None, Link] = {"probabilities": "logit", "log_amounts": "exp"}


@dataclass(frozen=True, kw_only=True)
class _UsersLoss(Own, Loss):
    function: Callable[..., Any] = field(repr=False, compare=False)

    smooth = False  # unknown, so not assumed

    def on(self, device: torch.device, dtype: torch.dtype | None) -> Loss:
        if not isinstance(self.function, nn.Module):
            return self
        return replace(self, function=copy.deepcopy(self.function).to(device, dtype))


@dataclass(frozen=True, kw_only=True)
class FunctionLoss(_UsersLoss):
    """A function of (output, target). It sees the data's own units."""

    declared: Targets  # by torch's class, or by a key
    takes: str | None  # what its outputs are
    of_torch: bool = field(repr=False)
    sums_itself: bool = field(repr=False)  # or else returns a mean
    ignored: int = field(repr=False)  # type: ignore[misc]
    classes: int | None = None
    per_class: bool = False  # whether it takes an output for each class
    from_logits: bool = False  # whether the model leaves the sigmoid or softmax to it
    shift: float = 0.0
    scale: float = 1.0
    dtype: torch.dtype | None = None  # where it works in one precision only
    row_shape: tuple[int, ...] | None = field(default=None, repr=False)  # of the outputs, for it
    stacks: bool = False  # whether vmap accepts it

    @classmethod
    def of(
        cls, own: Own, reduction: Any, takes: str | None, otherwise: str | None, per_class: bool
    ) -> "FunctionLoss":
        """`takes` overrules what torch's class says, and `otherwise` counts where nothing does."""
        function = _built(own, reduction)
        inner, keywords = getattr(function, "func", function), getattr(function, "keywords", {})
        forward = getattr(type(inner), "forward", inner)  # a subclass may inherit it
        row = next((r for r in _OF_TORCH if forward in (r[0].forward, r[1])), None)
        settings = keywords | (vars(inner) if isinstance(inner, nn.Module) else {})
        if row and takes in (None, row[3]):
            declared, takes = row[2:]
            takes = takes if settings.get("log_input", True) else "amounts"
            per_class = declared is Targets.CLASSES
        else:
            takes, row = takes or otherwise, None
            by_outputs = {None: Targets.UNKNOWN, "amounts": Targets.NUMBERS}
            declared = by_outputs.get(takes, Targets.CLASSES)
        return cls(
            name=own.name,
            target=own.target,
            options=own.options,
            reduction="sum" if reduction == "sum" or settings.get("reduction") == "sum" else "mean",
            function=function,
            declared=declared,
            takes=takes,
            of_torch=row is not None,
            per_class=per_class or takes == "log_probabilities",
            ignored=settings.get("ignore_index", -100),
            sums_itself=settings.get("reduction") == "sum",
        )

    def for_target(self, classes: int | None) -> Loss:
        several = self.per_class or (classes or 0) > 2
        return replace(self, classes=classes, per_class=bool(classes) and several)

    def with_outputs(self, count: int) -> Loss:
        return replace(self, classes=count, per_class=True)

    def for_batch(self, outputs: Sequence[Tensor], target: Tensor) -> Loss:
        if self.of_torch or not outputs:
            return self
        return replace(self, row_shape=best_shape(self.function, outputs, target))

    def for_built_in(self, gives_logits: bool) -> Loss:
        """A built-in model's outputs are amounts or logits, whatever the loss may be."""
        takes = self.takes or ("logits" if self.classes else "amounts")
        converts = bool(self.classes) and takes != "logits" and (gives_logits or self.of_torch)
        return replace(self, takes=takes, from_logits=converts)

    @property
    def targets(self) -> Targets:  # type: ignore[override]
        if self.takes is None:
            return Targets.UNKNOWN
        if self.classes is None or self.declared is Targets.SIGNS:
            return self.declared if self.of_torch else Targets.NUMBERS
        return Targets.CLASSES if self.per_class else Targets.TWO_CLASSES

    @property
    def power(self) -> int | None:  # type: ignore[override]
        return 2 if self.targets is Targets.NUMBERS else None  # `__call__` makes it so

    @property
    def link(self) -> Link:  # type: ignore[override]
        return "identity" if self.from_logits else _LINKS.get(self.takes, "identity")

    @property
    def takes_logits(self) -> bool:
        return self.takes == "logits"

    @property
    def takes_any_target(self) -> bool:  # type: ignore[override]
        return not self.of_torch

    def outputs(self, classes: int | None) -> int:
        return classes if classes and self.per_class else 1

    def __call__(self, output: Tensor, target: Tensor) -> Tensor:
        if self.from_logits and self.takes == "log_probabilities":
            output = output.log_softmax(1)
        elif self.from_logits:
            output = output.softmax(1) if self.per_class else output.sigmoid()
        elif (self.shift, self.scale) != (0, 1):
            output, target = output * self.scale + self.shift, target * self.scale + self.shift
        if self.row_shape is not None:
            output = output.reshape(len(output), *self.row_shape)
        if self.dtype:
            cast = target.to(self.dtype) if target.is_floating_point() else target
            value = self.function(output.to(self.dtype), cast).to(output.dtype)
        else:
            value = self.function(output, target)
        if not isinstance(value, Tensor):
            raise UserError(f"The loss {self.target} returned {value!r}. Return a tensor.")
        if value.dim():
            if value.numel() not in (1, len(target), target.numel()):
                raise UserError(
                    f"The loss {self.target} returned shape {tuple(value.shape)}. "
                    "Return a tensor of one value, or one a row."
                )
            value = value.mean()
        factor = len(target) if self.reduction == "sum" and not self.sums_itself else 1
        return value if factor == self.scale == 1 else value * (factor / self.scale**2)

    def stacked_target(self, y: Tensor, outputs: int, dtype: torch.dtype) -> Tensor:
        return y

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        rows = 1 if self.reduction == "sum" else z.shape[-1]
        z, y = z.mT if z.dim() == 3 else z, y.expand(len(z), -1)
        if self.stacks and len(z) > 1:
            return vmap(self, randomness="same")(z, y) * rows
        calls = ((outputs, target.clone()) for outputs, target in zip(z, y, strict=True))
        return torch.stack(usercode.with_same_draws(self, calls)) * rows

    def best_constant(self, y: Tensor) -> Tensor:
        if self.classes is None:
            values = y.flatten().double().sort().values
            ranks = torch.linspace(0, len(y) - 1, _CONSTANTS).long()
            tried = torch.cat([values.mean()[None], values[ranks]])
            tried = tried.clamp(min=LEAST_GUESS).log() if self.link == "exp" else tried
            tried = tried.to(y.dtype if y.is_floating_point() else torch.float32)
            losses = [float(self(guess.expand(y.shape).clone(), y.clone())) for guess in tried]
            return tried[losses.index(min(losses))]
        if self.per_class:
            counts = y[y != self.ignored].bincount(minlength=self.classes)
            shares = (counts / counts.sum())[:, None]
        else:
            shares = (y == y.max()).float().mean()
        shares = shares.clamp(LEAST_GUESS, 1 - LEAST_GUESS)
        logits = shares.log() if self.per_class else shares.logit()
        return shares if self.link == "logit" else logits

    def fitted(self, y: Tensor, shift: float, scale: float) -> Loss:
        return replace(self, shift=shift, scale=scale)

    def for_stacks(self, z: Tensor, y: Tensor) -> Loss:
        """As it works on a real batch: only in float32, say, or not under vmap."""
        loss = self if _works(self.total, z, y) else replace(self, dtype=torch.float32)
        stacked = replace(loss, stacks=True)
        return stacked if _works(stacked.slope, torch.cat([z, z]), y) else loss


@dataclass(frozen=True, kw_only=True)
class ObjectiveLoss(_UsersLoss):
    """A function of (model, batch)."""

    targets, power, link = Targets.UNKNOWN, None, "identity"
    takes_model = takes_any_target = True

    @classmethod
    def of(cls, own: Own) -> "ObjectiveLoss":
        return cls(name=own.name, target=own.target, options=own.options, function=_built(own))

    def higher_is_better(self, key: str) -> bool:
        listed = getattr(getattr(self.function, "func", self.function), "higher_is_better", ())
        return key in ([listed] if isinstance(listed, str) else listed)

    def scores(self, module: nn.Module, batch: Any) -> dict[str, Tensor]:
        returned = self.function(module, batch)
        scores = dict(returned) if isinstance(returned, Mapping) else {"loss": returned}
        if not isinstance(scores.get("loss"), Tensor):
            found = type(scores["loss"]).__name__ if "loss" in scores else f"the keys {[*scores]}"
            raise UserError(
                f"{self.target} returned {found}. Return the loss as a tensor, or a dict of "
                "scalars that has it under 'loss'."
            )
        for key, value in scores.items():
            tensor = torch.tensor(float(value)) if isinstance(value, Real) else value
            if not isinstance(tensor, Tensor) or tensor.numel() != 1:
                found = f"shape {tuple(value.shape)}" if hasattr(value, "shape") else repr(value)
                raise UserError(
                    f"{self.target} returned {found} for '{key}', which is no scalar. "
                    "Return its mean over the batch."
                )
            scores[key] = tensor.reshape(())
        return {str(key): value for key, value in scores.items()}

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        raise TypeError(f"{self.target} takes the model, not its outputs.")

    def best_constant(self, y: Tensor) -> Tensor:
        raise TypeError(f"{self.target} takes the model, not its outputs.")


def _built(own: Own, reduction: str = "mean") -> Callable[..., Any]:
    found = usercode.locate("loss", own.target)
    with usercode.seeded(0):
        options = _with_tensors(found, usercode.arguments("loss", own.options))
        if reduction != "mean" and found.__module__.startswith("torch."):
            options["reduction"] = reduction
        if inspect.isclass(found) or usercode.can_call(found, options):  # a class or a factory
            usercode.check_call("loss", found, options)
            function: Callable[..., Any] = found(**options)
        else:
            usercode.check_call("loss", found, options, positional=2)
            function = partial(found, **options)
    if isinstance(function, nn.Module) and any(p.requires_grad for p in function.parameters()):
        raise UserError(
            f"loss._target_={own.target} has parameters of its own, which would not be trained. "
            "Move them into the model, or make them buffers."
        )
    return function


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
        with usercode.seeded(0), warnings.catch_warnings():
            warnings.filterwarnings("error", "There is a performance drop")
            function(*arguments)
    except (RuntimeError, UserWarning):
        return False
    return True
