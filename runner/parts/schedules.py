"""Schedules: what the rate is multiplied by at each step."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, Literal

from runner import usercode
from runner.errors import UserError
from runner.keys import Count, Fraction, Positive, Share, Whole
from runner.parts.part import Own, Part, Registry


@dataclass(frozen=True, kw_only=True)
class Schedule(Part, ABC):
    warmup: Whole = 0  # epochs, or steps, of linear rise, after which the schedule starts

    varies: ClassVar[bool]
    depends_on_total: ClassVar[bool]  # if so, a run cannot be extended
    ends_by_itself: ClassVar[bool] = False  # at a step that its own arguments name

    @abstractmethod
    def shape(self, step: int, total: int, per_epoch: int) -> float:
        """The factor after `step` of `total` steps, both counted from the end of the warm-up."""

    def factor(self, step: int, total: int, per_epoch: int) -> float:
        """For the step that follows `step` steps."""
        rising = self.warmup * per_epoch
        if step < rising:
            return (step + 1) / rising
        return self.shape(step - rising, max(total - rising, 1), per_epoch)

    def peak(self, total: int) -> int:
        """How many of `total` steps `shape` spends rising."""
        return 0

    def rise_ends(self, total: int, per_epoch: int) -> int:
        """The steps after which the rate has stopped rising. No run is judged before then."""
        rising = self.warmup * per_epoch
        return rising + self.peak(max(total - rising, 1))

    def build(self, optimizer: Any, sign: int) -> Any:
        """The torch scheduler that sets this optimizer's rate, if one does."""
        return None

    @property
    def takes_optimizer(self) -> bool:
        return False

    def falling_over(self, epochs: int) -> list[str]:
        """The overrides by which the rate would be near 0 after so many epochs."""
        return []

    @property
    def is_constant(self) -> bool:
        return not (self.varies or self.warmup)


SCHEDULES = Registry[Schedule]("scheduler")


@SCHEDULES.add("constant")
@dataclass(frozen=True, kw_only=True)
class Constant(Schedule):
    varies = False
    depends_on_total = False

    def shape(self, step: int, total: int, per_epoch: int) -> float:
        return 1.0

    def falling_over(self, epochs: int) -> list[str]:
        return ["scheduler=cosine"]


@SCHEDULES.add("step")
@dataclass(frozen=True, kw_only=True)
class Step(Schedule):
    step_size: Count = 50
    gamma: Fraction = 0.5

    varies = True
    depends_on_total = False

    def shape(self, step: int, total: int, per_epoch: int) -> float:
        return self.gamma ** (step // per_epoch // self.step_size)

    def falling_over(self, epochs: int) -> list[str]:
        near_zero = 1e-3
        drops = math.log(near_zero) / math.log(max(self.gamma, near_zero))
        return [f"scheduler.step_size={math.ceil(epochs / drops)}"]


@SCHEDULES.add("cosine")
@dataclass(frozen=True, kw_only=True)
class Cosine(Schedule):
    interval: Literal["step", "epoch"] = "step"  # how often the rate changes

    varies = True
    depends_on_total = True

    def shape(self, step: int, total: int, per_epoch: int) -> float:
        every = per_epoch if self.interval == "epoch" else 1
        return _along_cosine(1, 0, step // every / max(total // every, 1))


@SCHEDULES.add("one_cycle")
@dataclass(frozen=True, kw_only=True)
class OneCycle(Schedule):
    """`OneCycleLR` with `cycle_momentum=False`, and `max_lr` at the optimizer's rate."""

    pct_start: Share = 0.3
    div_factor: Positive = 25.0
    final_div_factor: Positive = 1e4

    varies = True
    depends_on_total = True

    def shape(self, step: int, total: int, per_epoch: int) -> float:
        first, peak, last = 1 / self.div_factor, self.pct_start * total - 1, total - 1
        if step < peak:
            return _along_cosine(first, 1, step / peak)
        share = min(1, (step - peak) / (last - peak))
        return _along_cosine(1, first / self.final_div_factor, share)

    def peak(self, total: int) -> int:
        return round(self.pct_start * total)


@SCHEDULES.add("custom")
@dataclass(frozen=True, kw_only=True)
class OwnSchedule(Own, Schedule):
    """The user's function of (step, total steps), or a scheduler that takes the optimizer."""

    interval: Literal["step", "epoch"] | None = None  # between a scheduler's steps

    varies = True

    @property
    def depends_on_total(self) -> bool:  # type: ignore[override]
        """Torch's own know the total only from an argument. Asking others would import them."""
        of_torch = self.target.startswith("torch.optim.lr_scheduler.")
        return not of_torch or self.ends_by_itself

    @property
    def ends_by_itself(self) -> bool:  # type: ignore[override]
        return not self.options.keys().isdisjoint(("total_steps", "epochs", "T_max"))

    def shape(self, step: int, total: int, per_epoch: int) -> float:
        if self.takes_optimizer:
            return 1.0
        value = self._function(min(step, total - 1), total)
        if not hasattr(value, "__float__") or not 0 <= float(value) < math.inf:
            raise UserError(
                f"scheduler._target_={self.target} returned {value!r} at step {step}. "
                "Return the factor on the rate, a number of 0 or more."
            )
        return float(value)

    def peak(self, total: int) -> int:
        """Its first one, to within 1%: a later rise is a restart."""
        step, peak, highest = 0, 0, self.shape(0, total, 1)
        while step < total:
            step += 1 + step // 100
            factor = self.shape(step, total, 1)
            if factor < highest:
                break
            if factor > highest:
                peak, highest = step + 1, factor
        return peak

    def build(self, optimizer: Any, sign: int) -> Any:
        if not self.takes_optimizer:
            return None
        takes_mode = self.target.endswith("ReduceLROnPlateau")
        ours = {"mode": "min" if sign > 0 else "max"} if takes_mode else {}
        try:
            return self.call("scheduler", optimizer, **ours)
        except (TypeError, ValueError) as error:
            raise UserError(f"scheduler._target_={self.target}: {error}. Change that.") from error

    @cached_property
    def _function(self) -> Callable[[int, int], Any]:
        function, options = self.located("scheduler"), usercode.arguments("scheduler", self.options)
        usercode.check_call("scheduler", function, options, positional=2)
        return partial(function, **options)

    @cached_property
    def takes_optimizer(self) -> bool:
        function = self.located("scheduler")
        first = next(iter(usercode.parameters(function)), None)
        return isinstance(function, type) or first == "optimizer"


def _along_cosine(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2
