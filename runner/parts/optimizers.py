"""Update rules. Each moves all the runs of a stack at once, and equals its `torch.optim` class."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

from runner.errors import UserError, listing
from runner.keys import Fraction, Name, Positive, Size
from runner.parts.part import Part, Registry

if TYPE_CHECKING:
    from torch import Tensor, nn

Tensors: TypeAlias = "Mapping[str, Tensor]"
Slots: TypeAlias = "Mapping[str, list[Tensor]]"  # each with a tensor for every parameter

_USUAL_MOMENTUM = 0.9
FUSED_PARAMETERS = 100_000  # from which an update is a large part of a small batch's step
_MOST_MOMENTUM = 0.999
_ADAMW_DECAY = 0.01  # torch's weight decay for AdamW


@dataclass(frozen=True)
class Group:
    """The parameters whose names `match` a pattern."""

    match: Name
    lr_scale: Size = 1.0
    weight_decay: Size | None = None  # None: the optimizer's


@dataclass(frozen=True, kw_only=True)
class Optimizer(Part, ABC):
    lr: Size | Literal["auto"] = 0.01
    clip: Positive | None = None  # the largest gradient norm
    groups: tuple[Group, ...] = ()

    per_run: ClassVar[tuple[str, ...]]  # the keys whose values may differ within a stack
    slots: ClassVar[tuple[str, ...]]  # what it remembers for each parameter, starting from 0
    settles: ClassVar[bool]  # whether its steps shrink with the gradient

    @property
    @abstractmethod
    def penalty(self) -> float | None:
        """The λ for which it minimises loss + λ/2 |parameters|². None if it minimises no such."""

    @abstractmethod
    def update(
        self, theta: Tensor, gradient: Tensor, slots: Tensors, each: Tensors, count: Tensor | int
    ) -> None:
        """Take step number `count`, counted from 1, in place. May overwrite `gradient`.

        `theta`, `gradient` and the `slots` are (K, P). `each` holds every run's `coefficients`,
        (K, 1), or (K, P) where one differs by parameter. `self` holds the stack's largest values,
        which tell whether a term can be skipped.
        """

    def coefficients(self, settings: Tensors) -> Tensors:
        """What `update` needs of the runs' settings. It is worked out once, in float64."""
        return settings

    @abstractmethod
    def step(self, parameters: list[Tensor], slots: Slots, taken: list[int]) -> None:
        """The same update for one run's parameters, by torch's own function.

        Each has a gradient, and has been updated `taken` times before.
        """

    def build(self, module: nn.Module, groups: list[dict[str, Any]], lr: float) -> list[Any]:
        """The user's own optimizers. A built-in one has none, and has `step` instead."""
        return []

    def group_of(self, parameter: str) -> int:
        """The first group that matches this name, or else one past the last."""
        matching = (i for i, group in enumerate(self.groups) if fnmatchcase(parameter, group.match))
        return next(matching, len(self.groups))

    def in_group(self, number: int, settings: Mapping[str, float]) -> dict[str, float]:
        """A run's `settings`, as they hold in that group."""
        own = {key: settings[key] for key in self.per_run}
        own["lr"] *= settings.get(f"groups.{number}.lr_scale", 1)
        decay = settings.get(f"groups.{number}.weight_decay", math.nan)
        return own if math.isnan(decay) else own | {"weight_decay": decay}

    def check_groups(self, parameters: Iterable[str]) -> None:
        names = list(parameters)
        used = set(map(self.group_of, names))
        for number, group in enumerate(self.groups):
            if number not in used:
                earlier = " that no earlier group has" if number else ""
                raise UserError(
                    f"optimizer.groups.{number}.match={group.match} matches no parameter{earlier}. "
                    f"The model has {listing(names, most=12)}."
                )

    def decided(self, condition: float | None, flattens: bool) -> Optimizer:
        """With a number for `momentum=auto`, given the loss's condition number where known."""
        return self

    @property
    def wants_penalty(self) -> bool:
        """Whether it has `weight_decay=auto`, which `with_penalty` must decide before training."""
        return False

    def with_penalty(self, penalty: float) -> Optimizer:
        return self

    def stable_rate(self, steepest: float) -> float | None:
        """The rate above which full-batch steps diverge where the loss has this curvature."""
        return None

    def contraction(self, step: float) -> float | None:
        """The factor by which an error shrinks each step, where rate times curvature is `step`."""
        return None

    @property
    def settings(self) -> dict[str, float]:
        """The values of the `per_run` keys. No clipping is infinity, and a rate to choose NaN."""
        special = {None: math.inf, "auto": math.nan}
        values = {key: getattr(self, key) for key in self.per_run}
        for i, group in enumerate(self.groups):
            values[f"groups.{i}.lr_scale"] = group.lr_scale
            decay = math.nan if group.weight_decay is None else group.weight_decay
            values[f"groups.{i}.weight_decay"] = decay
        return {key: float(special.get(value, value)) for key, value in values.items()}

    def without_settings(self) -> Optimizer:
        """Equal for optimizers whose runs can share a stack."""
        unset: dict[str, Any] = dict.fromkeys(self.per_run)
        return replace(self, groups=tuple(Group(group.match) for group in self.groups), **unset)


OPTIMIZERS = Registry[Optimizer]("optimizer")


@dataclass(frozen=True, kw_only=True)
class _Decaying(Optimizer):
    weight_decay: Size | Literal["auto"] = 0.0

    @property
    def wants_penalty(self) -> bool:
        return self.weight_decay == "auto"

    def with_penalty(self, penalty: float) -> Optimizer:
        return replace(self, weight_decay=penalty)

    @property
    def penalty(self) -> float | None:
        clipped = self.clip and self.weight_decay  # the loss's pull is cut, but not the decay's
        if clipped or self.groups or self.weight_decay == "auto":
            return None
        return self.weight_decay

    def _decay(self, theta: Tensor, gradient: Tensor, each: Tensors) -> None:
        if self.weight_decay:
            gradient.addcmul_(theta, each["weight_decay"])

    def _for_torch(self, *keys: str) -> dict[str, Any]:
        return {key: getattr(self, key) for key in keys} | {"maximize": False}


def _gradients(parameters: list[Tensor]) -> list[Tensor]:
    return [p.grad.to_dense() for p in parameters if p.grad is not None]


def _fusing_pays(parameters: list[Tensor], gradients: list[Tensor]) -> bool:
    """The fused function reads memory once, but rounds otherwise, and needs a plain layout."""
    is_large = sum(p.numel() for p in parameters) >= FUSED_PARAMETERS
    tensors = *parameters, *gradients
    return is_large and all(
        t.is_cpu and t.is_floating_point() and t.is_contiguous() for t in tensors
    )


def _has_complex(parameters: list[Tensor]) -> bool:
    return any(p.is_complex() for p in parameters)


def _counts(taken: list[int]) -> list[Tensor]:
    import torch

    return list(torch.tensor(taken, dtype=torch.float32))


@OPTIMIZERS.add("sgd", "momentum")
@dataclass(frozen=True, kw_only=True)
class Sgd(_Decaying):
    momentum: Fraction | Literal["auto"] = 0.0
    nesterov: bool = False
    restarts: int = 0  # no key: `decided` sets it to 1

    per_run = ("lr", "clip", "weight_decay", "momentum")
    slots = ("velocity",)
    settles = True

    def update(
        self, theta: Tensor, gradient: Tensor, slots: Tensors, each: Tensors, count: Tensor | int
    ) -> None:
        self._decay(theta, gradient, each)
        direction = gradient
        if self.momentum:
            velocity = slots["velocity"]
            if self.restarts:  # drop the velocity once it leads uphill
                velocity.mul_((gradient * velocity).sum(1, keepdim=True) > 0)
            direction = velocity.mul_(each["momentum"]).add_(gradient)
            if self.nesterov:
                direction = gradient.addcmul_(velocity, each["momentum"])
        theta.addcmul_(direction, each["lr"], value=-1)

    def step(self, parameters: list[Tensor], slots: Slots, taken: list[int]) -> None:
        from torch.optim.sgd import sgd

        options = self._for_torch("lr", "weight_decay", "momentum", "nesterov")
        sgd(parameters, _gradients(parameters), [*slots["velocity"]], dampening=0, **options)

    def decided(self, condition: float | None, flattens: bool) -> Optimizer:
        """Nesterov's choice. Where the loss flattens out it would overshoot without restarts."""
        if self.momentum != "auto":
            return self
        momentum = _USUAL_MOMENTUM
        if condition is not None:
            momentum = min(_MOST_MOMENTUM, round(1 - 2 / (math.sqrt(condition) + 1), 3))
        return replace(self, momentum=momentum, restarts=int(flattens))

    def stable_rate(self, steepest: float) -> float | None:
        if self.clip or self.groups:
            return None
        momentum = float(self.momentum)
        limit = 2 * (1 + momentum) / (steepest + float(self.weight_decay))
        return limit / (1 + 2 * momentum) if self.nesterov else limit

    def contraction(self, step: float) -> float:
        """The larger eigenvalue of the 2 x 2 map from one step's errors to the next's."""
        momentum = float(self.momentum)
        if self.nesterov:
            trace, determinant = (1 + momentum) * (1 - step), momentum * (1 - step)
        else:
            trace, determinant = 1 + momentum - step, momentum
        root = complex(trace**2 - 4 * determinant) ** 0.5
        return max(abs(trace + root), abs(trace - root)) / 2


@OPTIMIZERS.add("adam")
@dataclass(frozen=True, kw_only=True)
class Adam(_Decaying):
    momentum: Fraction | Literal["auto"] = _USUAL_MOMENTUM  # torch's first beta
    beta2: Fraction = 0.999
    eps: Positive = 1e-8

    per_run = ("lr", "clip", "weight_decay", "momentum", "beta2", "eps")
    slots = ("mean", "square")
    decoupled_weight_decay = False
    settles = False

    def update(
        self, theta: Tensor, gradient: Tensor, slots: Tensors, each: Tensors, count: Tensor | int
    ) -> None:
        self._decay(theta, gradient, each)
        mean = slots["mean"].lerp_(gradient, each["1 - beta1"])
        square = slots["square"].lerp_(gradient.square_(), each["1 - beta2"])
        # Both averages start from 0, so they are too small by the factor 1 - beta ** count.
        correction1 = -(each["log beta1"] * count).expm1_()
        correction2 = -(each["log beta2"] * count).expm1_()
        corrected_root = (square / correction2).sqrt_().add_(each["eps"])
        # theta -= lr * (mean / correction1) / corrected_root, without a copy of the mean
        theta.addcdiv_(mean, corrected_root.mul_(correction1 / each["lr"]), value=-1)

    def step(self, parameters: list[Tensor], slots: Slots, taken: list[int]) -> None:
        from torch.optim.adam import adam

        options = self._for_torch("lr", "weight_decay", "eps", "beta2", "decoupled_weight_decay")
        state = slots["mean"], slots["square"], list[Any](), _counts(taken)
        options |= {"beta1": self.momentum, "has_complex": _has_complex(parameters)}
        gradients = _gradients(parameters)
        fused = _fusing_pays(parameters, gradients) or None  # None: torch's default
        adam(parameters, gradients, *state, amsgrad=False, fused=fused, **options)

    def coefficients(self, settings: Tensors) -> Tensors:
        beta1, beta2 = settings["momentum"], settings["beta2"]
        shares = {"1 - beta1": 1 - beta1, "1 - beta2": 1 - beta2}
        return {**settings, **shares, "log beta1": beta1.log(), "log beta2": beta2.log()}

    def decided(self, condition: float | None, flattens: bool) -> Optimizer:
        return replace(self, momentum=_USUAL_MOMENTUM) if self.momentum == "auto" else self


@OPTIMIZERS.add("adamw")
@dataclass(frozen=True, kw_only=True)
class AdamW(Adam):
    """Adam, but its decay shrinks the parameters directly instead of joining the gradient."""

    weight_decay: Size | Literal["auto"] = _ADAMW_DECAY

    decoupled_weight_decay = True

    def __post_init__(self) -> None:
        if self.weight_decay == "auto":  # it amounts to no penalty, so there is none to choose
            object.__setattr__(self, "weight_decay", _ADAMW_DECAY)

    @property
    def penalty(self) -> float | None:
        return None if self.weight_decay or self.groups else 0.0

    def _decay(self, theta: Tensor, gradient: Tensor, each: Tensors) -> None:
        if self.weight_decay:
            theta.mul_(1 - each["lr"] * each["weight_decay"])


@OPTIMIZERS.add("rmsprop")
@dataclass(frozen=True, kw_only=True)
class RmsProp(_Decaying):
    alpha: Fraction = 0.99
    eps: Positive = 1e-8
    momentum: Fraction = 0.0

    per_run = ("lr", "clip", "weight_decay", "momentum", "alpha", "eps")
    slots = ("square", "velocity")
    settles = False

    def update(
        self, theta: Tensor, gradient: Tensor, slots: Tensors, each: Tensors, count: Tensor | int
    ) -> None:
        self._decay(theta, gradient, each)
        square = slots["square"].lerp_(gradient.square(), each["1 - alpha"])
        direction = gradient.div_(square.sqrt().add_(each["eps"]))
        if self.momentum:
            direction = slots["velocity"].mul_(each["momentum"]).add_(direction)
        theta.addcmul_(direction, each["lr"], value=-1)

    def step(self, parameters: list[Tensor], slots: Slots, taken: list[int]) -> None:
        from torch.optim.rmsprop import rmsprop

        options = self._for_torch("lr", "weight_decay", "eps", "alpha", "momentum")
        state = slots["square"], list[Any](), slots["velocity"], _counts(taken)
        options["has_complex"] = _has_complex(parameters)
        rmsprop(parameters, _gradients(parameters), *state, centered=False, **options)

    def coefficients(self, settings: Tensors) -> Tensors:
        return {**settings, "1 - alpha": 1 - settings["alpha"]}
