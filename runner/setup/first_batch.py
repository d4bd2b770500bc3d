"""Watches the user's module and loss on the first training batch, and names their mistakes."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from runner import usercode
from runner.errors import UserError
from runner.parts import hidden_state
from runner.parts.loss import Loss, like_target
from runner.sources.nested import Batch, digest, first_row, rows_in
from runner.training.modules import Tracked
from runner.training.objective import Objective
from runner.training.scoring import autocast
from runner.training.size import Counter, Size

_OVER_CLASSES = (functional.cross_entropy, functional.nll_loss)
_RESHAPING = ("View", "Squeeze", "Unsqueeze", "Reshape", "UnsafeView")


@dataclass(frozen=True)
class FirstBatch:
    batch: Batch
    objective: Objective
    size: Size
    scores: dict[str, float]  # of an untrained module
    least_rows: int
    draws: bool  # whether a step uses the global random generators
    signature: dict[str, list[float]]  # numbers that would change with the code, by its name

    @classmethod
    def of(
        cls, objective: Objective, batch: Batch, precision: str | None, may_cut: bool
    ) -> "FirstBatch":
        """`may_cut`: whether runner cuts the batches, and so can avoid one of a single row."""
        ((model, _),) = objective.start([0])
        loss, module, device = objective.loss, model.module, objective.factory.device
        with usercode.seeded(0), autocast(device, precision):
            state = hidden_state.of(getattr(loss, "function", None), with_tensors=True)
            model.set_mode(training=True)
            before = usercode.draws()
            with torch.enable_grad(), Counter() as counter, _WrongAxis(loss):
                scores = objective(module, batch)
            draws = usercode.has_drawn_since(before)
            _refuse_state(loss, state)
            if not scores["loss"].requires_grad:
                raise UserError(
                    f"The loss of {objective.code} has no gradient. Compute it from the model's "
                    "outputs, without detach, item or no_grad."
                )
            scores["loss"].backward()
            gradients = [p.grad for p in module.parameters() if p.grad is not None]
            found = {key: float(value.detach()) for key, value in scores.items()}
            signature = [*found.values(), *digest(gradients)]
            del scores, gradients
            cannot_take_one = may_cut and not _works(lambda: objective(module, first_row(batch)))
            model.set_mode(training=False)
            needs_grad = not _works(lambda: objective(module, batch))
        return cls(
            batch,
            replace(objective, needs_grad=needs_grad),
            counter.size(module, rows_in(batch)),
            found,
            least_rows=2 if cannot_take_one else 1,
            draws=draws,
            signature={objective.code or objective.factory.name: signature},
        )


@dataclass(frozen=True)
class Seen:
    """What an untrained module returned in training mode, and the target."""

    returned: Any
    target: Any

    @property
    def output(self) -> Any:
        return like_target(self.returned, self.target)

    @property
    def shapes(self) -> list[Tensor]:
        """The outputs as returned and in the target's shape, if those differ."""
        is_reshaped = isinstance(self.returned, Tensor) and self.returned.dim()
        is_reshaped = is_reshaped and self.returned.shape != self.output.shape
        return [self.returned, self.output] if is_reshaped else []


def outputs_on(objective: Objective, batch: Batch, precision: str | None) -> Seen:
    loss, name = objective.loss, objective.factory.name
    if not isinstance(batch, list | tuple) or len(batch) != 2:
        found = (
            f"{len(batch)} parts"
            if isinstance(batch, list | tuple)
            else f"a {type(batch).__name__}"
        )
        raise UserError(
            f"loss={loss} needs batches of (inputs, target), but a batch is {found}. "
            "Use loss=objective, with a function of (model, batch)."
        )
    ((model, _),) = objective.start([0])
    model.set_mode(training=True)
    x, target = objective.prepared(batch)
    _refuse_lone_row(model, x)
    with usercode.seeded(0), torch.enable_grad(), autocast(objective.factory.device, precision):
        try:
            output = model.module(x)
        except (RuntimeError, TypeError) as error:
            if fix := _fix_for(x, error):
                raise UserError(
                    f"{name} does not take its inputs as given: {error}. {fix}"
                ) from error
            raise
    if not loss.takes_any_target and not (
        isinstance(output, Tensor) and isinstance(target, Tensor)
    ):
        odd = f"{name} returned" if isinstance(target, Tensor) else "The target is"
        kind = type(output if isinstance(target, Tensor) else target).__name__
        raise UserError(
            f"{odd} a {kind}, but loss={loss} takes one tensor. "
            "Use loss=objective, with a function of (model, batch)."
        )
    return Seen(output, target)


def _fix_for(x: Any, error: Exception) -> str | None:
    if not isinstance(x, Tensor):
        return "They have several parts. Use loss=objective, with a function of (model, batch)."
    if "type" not in str(error) or x.dtype == torch.float32:
        return None
    key = "train.dtype=float32" if x.is_floating_point() else "for arrays dataset.standardize=true"
    return f"Convert them from {x.dtype}, or add {key}."


def is_squashed(output: Tensor) -> bool:
    """Whether autograd shows that a sigmoid or a softmax made these outputs."""
    node = output.grad_fn
    while node and node.name().startswith(_RESHAPING):
        node = node.next_functions[0][0]
    return bool(node and node.name().startswith(("SigmoidBackward", "SoftmaxBackward")))


class _WrongAxis(TorchFunctionMode):
    """Given one logit a row, cross-entropy would silently take its softmax across the rows."""

    def __init__(self, loss: Loss) -> None:
        self.loss = loss

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function in _OVER_CLASSES and arguments and not self.loss.takes_model:
            output, target = arguments[:2] if len(arguments) > 1 else (arguments[0], None)
            if output.dim() == 1 and getattr(target, "shape", None) == output.shape:
                raise UserError(
                    f"The loss {self.loss} takes an output for each class, but gets one a row. "
                    "Add loss.outputs=logits loss.per_class=true."
                )
        return function(*arguments, **options or {})


def _refuse_lone_row(model: Tracked, x: Any) -> None:
    flat_norm = any(
        isinstance(layer, nn.BatchNorm1d) and layer.training for layer in model.module.modules()
    )
    if flat_norm and isinstance(x, Tensor) and x.shape[:1] == (1,) and x.dim() == 2:
        raise UserError("Batch norm cannot train on one row at a time. Raise train.batch_size.")


def _refuse_state(loss: Loss, before: dict[str, str]) -> None:
    now = hidden_state.of(getattr(loss, "function", None), with_tensors=True)
    if changed := hidden_state.changes(before, now):
        raise UserError(
            f"loss._target_={loss.code} changes its {changed[0]} when it is called, so "
            "measuring a loss would alter training. Keep that state in a buffer of the model."
        )


def _works(call: Callable[[], object]) -> bool:
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            call()
    except Exception:
        return False
    return True
