"""A model may give outputs (N, 1) for a target (N,), or the reverse. Which does a function want?"""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from runner import usercode


def best_shape(
    function: Callable[..., Any], outputs: Sequence[Tensor], target: Tensor
) -> tuple[int, ...] | None:
    """A row's shape in the first of `outputs` that it takes without pairing all rows with all.

    None if that is the target's shape.
    """

    def broadcasts(output: Tensor) -> float:
        try:
            with usercode.seeded(0), warnings.catch_warnings(), _Broadcasts() as seen:
                warnings.filterwarnings("error", "Using a target size")  # from torch's own losses
                function(output.detach().clone(), target.clone())
        except Exception:
            return math.inf
        return seen.count

    best = min(outputs, key=broadcasts)
    return None if best.shape == target.shape else best.shape[1:]


class _Broadcasts(TorchFunctionMode):
    """Counts the calls that take tensors of unequal rank, and give one larger than any of them."""

    count = 0

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        result = function(*arguments, **options or {})
        given = [each for each in arguments if torch.is_tensor(each)]
        if torch.is_tensor(result) and len({each.dim() for each in given if each.dim()}) > 1:
            self.count += result.numel() > max(each.numel() for each in given)
        return result
