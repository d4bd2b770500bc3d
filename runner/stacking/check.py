"""Takes a real batch both ways, plainly and under vmap, before a module is trusted to a stack."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from runner import torch_internals, usercode
from runner.errors import CannotStack
from runner.parts import hidden_state
from runner.sources.datasets import BatchList
from runner.sources.nested import Batch, agree, first_row
from runner.stacking.vmapped import VmappedProblem, packing_layers
from runner.training.features import Front, front_of
from runner.training.modules import Tracked, values_of
from runner.training.problem import Problem
from runner.training.recipe import Recipe
from runner.training.scoring import Modules

_NUDGE = 0.01  # of the parameters, so that a layer that starts at 0 hides no gradient
_AGREEMENT = 1e-3  # relative; rounding is far below it, and a real difference far above
_MOST_RUNS = 64
_READING = (Tensor.item, Tensor.tolist, Tensor.__bool__, Tensor.__float__, Tensor.__index__)


class _Watcher(TorchFunctionMode):
    """Notes what a forward pass does that a stack must imitate, or cannot."""

    def __init__(self) -> None:
        self.dropout_orders: list[tuple[int, ...]] = []  # of each input's axes in memory
        self.reads_values = False  # into Python, where they may decide what is computed
        self.hooks_tensors = False
        self.masks_keys = False  # in attention

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function is nn.functional.multi_head_attention_forward:
            self.masks_keys |= options["key_padding_mask"] is not None
            with self:
                return torch_internals.opened(function)(*arguments, **options)
        if function is nn.functional.dropout and options["training"] and options["p"]:
            x = arguments[0]
            self.dropout_orders.append(tuple(sorted(range(x.dim()), key=x.stride, reverse=True)))
        self.reads_values |= function in _READING
        self.hooks_tensors |= function is Tensor.register_hook
        return function(*arguments, **options or {})


def vmapped_or_why_not(problem: Problem, recipe: Recipe, batch: Batch) -> VmappedProblem | str:
    exact = torch.backends.cudnn.flags(torch.backends.cudnn.enabled, allow_tf32=False)
    try:
        with usercode.seeded(0), exact, warnings.catch_warnings():
            warnings.filterwarnings("error", "There is a performance drop")
            return _checked(problem, recipe, batch)
    except Exception as error:
        return why_not(problem, error)


def why_not(problem: Problem, error: Exception) -> str:
    """A reason for the summary, from what went wrong in a stack."""
    if isinstance(error, CannotStack):
        return f"{problem.objective.code} {error}"
    cause = str(error).partition("\n")[0].partition(". ")[0][:100] or type(error).__name__
    return f"{problem.objective.code} does not run in a stack ({cause})"


def _checked(problem: Problem, recipe: Recipe, batch: Batch) -> VmappedProblem:
    objective = problem.objective
    (model, _), (other, _) = objective.start([0, 1])
    module, state = model.module, hidden_state.of(model.module)
    differs_by_seed = model.built != other.built or state != hidden_state.of(other.module)
    learned = {name: p for name, p in module.named_parameters() if p.requires_grad}
    with torch.no_grad():
        for parameter in learned.values():
            parameter.add_(torch.randn_like(parameter), alpha=_NUDGE)
    start = {name: t.detach().clone() for name, t in (*learned.items(), *module.named_buffers())}

    draws, watcher = usercode.draws(), _Watcher()
    model.set_mode(training=True)
    with torch.enable_grad():
        with watcher:
            loss = objective(module, batch)["loss"]
        loss.backward()
    drew = usercode.has_drawn_since(draws)
    if usercode.has_drawn_since(draws, in_torch=False) or (drew and watcher.reads_values):
        raise CannotStack("may take another path at random")
    if watcher.hooks_tensors:
        raise CannotStack("puts a hook on a tensor that it computes")
    if watcher.masks_keys and any(not layer.training for layer in packing_layers(module)):
        raise CannotStack("has a frozen TransformerEncoder, which packs its padded rows")
    gradient = _plain_gradient(module)
    scores = Modules(problem.scoring(recipe), [model])
    model.set_mode(training=False)
    expected = scores.scores(BatchList([batch]), ())
    buffers = _changed_buffers(model, start, hidden_state.changes(state, hidden_state.of(module)))

    shares_work = problem.size.is_mostly_frozen or not problem.train.in_memory
    stacked = VmappedProblem(
        **{each.name: getattr(problem, each.name) for each in fields(problem)},
        dtype=gradient.dtype,
        draws=drew,
        one_seed=drew or differs_by_seed or shares_work,
        learned={name: p.shape for name, p in learned.items()},
        buffers={name: (buffer.shape, buffer.dtype) for name, buffer in buffers.items()},
        dropout_orders=watcher.dropout_orders,
    )

    def agrees(candidate: VmappedProblem) -> bool:
        """The rules differ for one run and for many."""
        many = min(stacked.runs_per_block(recipe), _MOST_RUNS)
        tried = replace(candidate, metrics=())
        return all(agrees_for(tried, runs) for runs in sorted({1, many}))

    def agrees_for(tried: VmappedProblem, runs: int) -> bool:
        theta = stacked.packed([start] * runs)
        theta[:-1, : len(gradient)] *= 1 + _NUDGE  # so that runs which mix would show
        if tried.objective.front:  # a row's features must not depend on its batch or the mode
            tried.scores(recipe, theta, BatchList([first_row(batch), batch]))
        usercode.set_draws(draws)
        pairs: list[tuple[Any, Any]] = [
            (tried.gradient(theta, batch)[-1], gradient),
            (theta[-1], stacked.packed([values_of(module)])[0]),
        ]
        found = tried.scores(recipe, theta, BatchList([batch]))
        pairs += [(values[-1:], expected[name]) for name, values in found.items()]
        tried.verify(theta)
        return all(agree(*pair, _AGREEMENT) for pair in pairs)

    for front in [] if watcher.reads_values else _fronts(problem, other, batch):
        front.changing = frozenset([*learned, *buffers])
        with suppress(Exception):
            if agrees(candidate := replace(stacked, objective=replace(objective, front=front))):
                return candidate
    if not agrees(stacked):
        raise CannotStack("gives other numbers under vmap")
    return stacked


def _fronts(problem: Problem, model: Tracked, batch: Batch) -> list[Front]:
    """To try in turn."""
    if not problem.size.is_mostly_frozen:
        return []
    model.set_mode(training=True)
    rows = sum(source.rows or 0 for source in (*problem.sources.values(), problem.samples["train"]))
    front = front_of(model.module, lambda: problem.objective(model.module, batch), rows)
    # Never one row, which would broadcast silently wherever the inputs are used again.
    return [front, replace(front, stand_ins=2)] if front else []


def _plain_gradient(module: nn.Module) -> Tensor:
    """Refuses what a comparison on one batch could miss."""
    for name, part in (*module.named_parameters(), *module.named_modules()):
        if torch_internals.has_backward_hook(part):
            raise CannotStack(f"has a hook on {name or 'its backward pass'}")
    gradients = []
    for name, parameter in module.named_parameters():
        if parameter.requires_grad:
            if parameter.grad is None:
                raise CannotStack(f"gives {name} no gradient")
            gradients.append(parameter.grad.to_dense().flatten())
    if {gradient.dtype for gradient in gradients} not in ({torch.float32}, {torch.float64}):
        raise CannotStack("has parameters that are not all float32 or all float64")
    return torch.cat(gradients)


def _changed_buffers(model: Tracked, start: dict[str, Tensor], hidden: list[str]) -> dict[str, Any]:
    """Only those and the trained parameters may differ from run to run."""
    changed = model.changed()
    for name in [*hidden, *changed]:
        if name not in start:
            raise CannotStack(f"keeps state in {name}")
    return {name: value for name, value in changed.items() if not isinstance(value, nn.Parameter)}
