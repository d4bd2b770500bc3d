"""The user's own metric."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner import usercode
from runner.parts.metrics import Answers, Metric, Scale, metric_name
from runner.parts.output_shapes import best_shape
from runner.parts.part import Own
from runner.tables.table import Array


@dataclass(frozen=True, kw_only=True)
class OwnMetric(Own, Metric):
    """The user's function of (output, target), which gets tensors as their loss would."""

    function: Callable[..., Any] = field(repr=False, compare=False)
    higher_is_better: bool | None  # None if the function does not say
    takes_answers: bool = True  # predictions or logits, instead of the outputs as they are
    takes: str | None = None  # what those outputs are, as in `loss.outputs`
    row_shape: tuple[int, ...] | None = None  # of those, unless it is the target's
    target_shape: tuple[int, ...] = ()  # of a row

    every_row = True
    power = 1

    @classmethod
    def named(cls, target: str) -> "OwnMetric":
        function = usercode.locate("metrics", target)
        usercode.check_call("metrics", function, {}, positional=2)
        return cls(
            name=metric_name(target),
            target=target,
            function=function,
            higher_is_better=getattr(function, "higher_is_better", None),
        )

    def on_outputs(self, shapes: list[Tensor], target: Any, takes: str | None) -> "OwnMetric":
        """To get the module's outputs as they are. `shapes` are as for `Loss.for_batch`."""
        row_shape = best_shape(self.function, shapes, target) if shapes else None
        target_shape = getattr(target, "shape", ())[1:]
        return replace(
            self, takes_answers=False, takes=takes, row_shape=row_shape, target_shape=target_shape
        )

    def directed(self, perfect: Answers, constant: Answers) -> "OwnMetric":
        """Unless the function says, the training targets themselves show which way is better."""
        if self.higher_is_better is not None:
            return self
        gain = float(self.score(perfect)[0] - self.score(constant)[0])
        return replace(self, higher_is_better=gain > 0) if abs(gain) > 0 else self

    def of(self, answers: Answers | None, outputs: Tensor, target: Tensor) -> Array:
        if answers and self.takes_answers:
            return self.score(answers)
        return _means(self._call(z, target) for z in outputs)

    def scale(self, classes: int | None) -> Scale:
        return Scale(self.name, bool(self.higher_is_better), self.target)

    def score(self, answers: Answers) -> Array:
        y = torch.tensor(answers.y, dtype=torch.int64 if answers.z.ndim == 3 else torch.float64)
        outputs = (torch.tensor(z.T, dtype=torch.float64) for z in answers.z)
        y = y.view(-1, *self.target_shape)
        return _means(self._call(self._as_output(z, y), y) for z in outputs)

    def _as_output(self, z: Tensor, y: Tensor) -> Tensor:
        """From predictions (N,) or logits (N, C)."""
        if z.dim() == 2 and self.takes in ("probabilities", "log_probabilities"):
            return z.softmax(1) if self.takes == "probabilities" else z.log_softmax(1)
        if z.dim() == 2:
            return z
        inverse = {"probabilities": z.sigmoid, "log_amounts": z.log}.get(str(self.takes), z.clone)
        return inverse().view_as(y)

    def _call(self, output: Tensor, target: Tensor) -> Any:
        if self.row_shape is not None:
            output = output.reshape(len(output), *self.row_shape)
        return self.function(output.clone(), target.clone())


def _means(values: Iterable[Any]) -> Array:
    return np.array([float(torch.as_tensor(v, dtype=torch.float64).mean()) for v in values])
