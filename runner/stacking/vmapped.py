"""A user's module and loss, unchanged, as a function of a stack's parameters."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from runner import torch_internals, usercode
from runner.errors import CannotStack
from runner.parts import hidden_state
from runner.parts.metrics import Metric
from runner.sources.datasets import Batches
from runner.sources.nested import Batch, mapped, tensors_in
from runner.sources.source import Source
from runner.stacking.dropout import Masks, Order
from runner.stacking.problem import StackedProblem
from runner.stacking.rules import RULES
from runner.stacking.vmap import vmapped
from runner.training.modules import Tracked
from runner.training.problem import Problem
from runner.training.recipe import Recipe
from runner.training.scoring import Models, Modules, Scores, alone
from runner.training.state import State, Weights

_SHARING_RUNS = 16  # with so many, what a step reads and draws is a small part of each one's cost


@dataclass(frozen=True)
class _BySeed:
    """A batch whose tensors have an axis of runs first."""

    batch: Batch


@dataclass(frozen=True, kw_only=True)
class VmappedProblem(StackedProblem):
    """`model` lends its code and its frozen tensors. A run's own take their places in it."""

    learned: dict[str, torch.Size]
    buffers: dict[str, tuple[torch.Size, torch.dtype]]  # those that training changes
    dropout_orders: Sequence[Order] = ()
    seed: int = 0

    @property
    def fewest_runs(self) -> int:
        return 1 if self.objective.front else 2

    @cached_property
    def model(self) -> Tracked:
        ((model, _),) = self.objective.start([self.seed])
        for layer in model.module.modules():
            if isinstance(layer, nn.RNNBase):  # cuDNN's packing needs real tensors
                layer.flatten_parameters = lambda: None  # type: ignore[method-assign]
        model.set_mode(training=True)
        vars(self)["as_built"] = hidden_state.of(model.module)
        return model

    def for_stack(self, seed: int) -> "VmappedProblem":
        own = replace(self, seed=seed)
        vars(own)["samples"] = self.samples
        return own

    @property
    def row_size(self) -> int:
        return sum(shape.numel() for shape in self._shapes.values())

    def views(self, theta: Tensor) -> dict[str, Tensor]:
        pieces = theta.split([shape.numel() for shape in self._shapes.values()], -1)
        named = zip(self._shapes.items(), pieces, strict=True)
        return {name: flat.view((*theta.shape[:-1], *shape)) for (name, shape), flat in named}

    def unpacked(self, theta: Tensor) -> list[Weights]:
        weights = super().unpacked(theta)
        for own in weights:
            own |= {
                name: own[name].to(self.buffers[name][1]) for name in self.buffers if name in own
            }
        return weights

    def batches(self, recipe: Recipe, states: Sequence[State]) -> Iterator[Batch]:
        by_seed = {
            s.seed: Batches(self.train, s.seed, recipe.batching, s.step, s.last_batch)
            for s in {state.seed: state for state in states}.values()
        }
        if len(by_seed) == 1 or recipe.full_batch:
            return by_seed[states[0].seed]
        return _by_seed(by_seed, [state.seed for state in states])

    def gradients(self, blocks: Sequence[Tensor], batch: Batch) -> Iterator[Tensor]:
        """Every block draws what the first one drew."""
        masks = Masks(self.dropout_orders, is_reused=len(blocks) > 1)
        draws = usercode.draws() if self.draws and masks.is_reused else None
        for theta in blocks:
            if draws:
                usercode.set_draws(draws)
            yield self.gradient(theta, batch, masks.again())

    def gradient(self, theta: Tensor, batch: Batch, masks: Masks | None = None) -> Tensor:
        self.model.set_mode(training=True)
        masks = masks or Masks(self.dropout_orders)
        tensors = self._tensors(theta)
        leaves = [tensors[name].requires_grad_() for name in self.learned]
        with torch.enable_grad():
            if isinstance(batch, _BySeed):
                scores = self._each(tensors, masks, self.objective, batch.batch)
            else:
                scores = self._each(tensors, masks, partial(self.objective, batch=batch))
            gradients = torch.autograd.grad(scores["loss"].sum(), leaves, allow_unused=True)
        for name, gradient in zip(self.learned, gradients, strict=True):
            if gradient is None:  # torch's optimizers would skip it
                raise CannotStack(f"gives {name} no gradient")
        if self.buffers:  # keep what the call changed, such as running statistics
            theta[:, self.size.parameters :] = self._flat([tensors[name] for name in self.buffers])
        return self._flat(gradients)

    def scores(self, recipe: Recipe, theta: Tensor, source: Source) -> Scores:
        return self.scores_by(self.logged_metrics, recipe, theta, source)

    def models(self, recipe: Recipe, seeds: Sequence[int], weights: Sequence[Weights]) -> Models:
        return _StackedModels(self.for_stack(seeds[0]), recipe, weights)

    def step_seconds(self, recipe: Recipe, runs: int) -> float:
        """What no trained parameter touches, as in a frozen backbone, is computed once."""
        own = replace(self, size=self.size.trained_part())
        one, own_one = (Problem.step_seconds(each, recipe, 1) for each in (self, own))
        return Problem.step_seconds(own, recipe, runs) + one - own_one

    def scores_by(
        self, metrics: Sequence[Metric], recipe: Recipe, theta: Tensor, source: Source
    ) -> Scores:
        self.model.set_mode(training=False)
        scoring = self.scoring(recipe)
        rows = min(scoring.batch_size, source.rows or scoring.batch_size)
        values = max(self.block_values, rows * self.size.shared_width)
        runs = max(1, values // (rows * self.size.width))
        if packing_layers(self.model.module) or (
            self.size.has_fused_layers and runs < _SHARING_RUNS
        ):
            groups = [partial(self._plainly, self._tensors(run)) for run in theta.split(1)]
        else:
            groups = [partial(self._each, self._tensors(b), Masks()) for b in theta.split(runs)]
        return scoring(groups, source, metrics)

    def runs_per_stack(self, recipe: Recipe) -> int:
        """Blocks share their batches and masks only where they have one seed."""
        return max(self.runs_per_block(recipe), _SHARING_RUNS if self.one_seed else 1)

    def block_count(self, recipe: Recipe, runs: int) -> int:
        return math.ceil(runs / self.runs_per_block(recipe)) if self.one_seed else 1

    def runs_per_block(self, recipe: Recipe) -> int:
        return max(1, self.size.runs_per_block(recipe.batching.size, self.block_values))

    def verify(self, theta: Tensor) -> None:
        """All else in the module must be as it was built, since the runs share it."""
        self.model.set_mode(training=True)
        for layer in self.model.module.modules():
            if isinstance(layer, nn.RNNBase):  # it lists the weights that it last ran with
                for name, parameter in layer.named_parameters():
                    setattr(layer, name, parameter)
        changed = [name for name in self.model.changed() if name not in self.learned]
        changed += hidden_state.changes(vars(self)["as_built"], hidden_state.of(self.model.module))
        if changed:
            raise CannotStack(f"changes {changed[0]} in a way that a stack cannot follow")
        views, exact = self.views(theta), 1 / torch.finfo(self.dtype).eps
        for name, (_, dtype) in self.buffers.items():
            if not dtype.is_floating_point and (views[name].abs() >= exact).any():
                raise CannotStack(f"has numbers in {name} that a float cannot hold")

    @cached_property
    def _shapes(self) -> dict[str, torch.Size]:
        return self.learned | {name: shape for name, (shape, _) in self.buffers.items()}

    @cached_property
    def _places(self) -> list[tuple[dict[str, Any], str, str]]:
        """The dict and key of every place that holds one of a run's own tensors, and its name."""
        module, places = self.model.module, []
        names = {id(t): name for name, t in (*module.named_parameters(), *module.named_buffers())}
        for layer in module.modules():  # a layer that is used twice comes once
            own = [
                *layer.named_parameters(recurse=False, remove_duplicate=False),
                *layer.named_buffers(recurse=False, remove_duplicate=False),
            ]
            for key, tensor in own:
                if names[id(tensor)] in self._shapes:
                    places.append((torch_internals.holder_of(layer, key), key, names[id(tensor)]))
        return places

    def _tensors(self, theta: Tensor) -> dict[str, Tensor]:
        """Each (K, ...). The buffers are copies, as a call may change them."""
        tensors = self.views(theta.detach())
        for name, (_, dtype) in self.buffers.items():
            tensors[name] = tensors[name].to(dtype, copy=True).contiguous()
        return tensors

    def _each(
        self, tensors: dict[str, Tensor], masks: Masks, function: Callable[..., Any], *given: Any
    ) -> Any:
        """Calls `function` for all the runs. `tensors` then has the buffers as it left them."""
        runs = len(next(iter(tensors.values())))
        with vmapped(runs, RULES, masks) as stack:
            own = {name: stack.hide(tensor) for name, tensor in tensors.items()}
            given = mapped(stack.hide, given)
            with self._holding(own), self.model.in_use(), stack:
                found = function(self.model.module, *given)
            tensors |= {name: stack.show(own[name]) for name in self.buffers}
            return mapped(stack.show, found)

    def _plainly(
        self, tensors: dict[str, Tensor], function: Callable[..., Any], *given: Any
    ) -> Any:
        """As `_each`, for one run and without any rule."""
        with self._holding({name: tensor[0] for name, tensor in tensors.items()}):
            return alone(self.model, function, *given)

    @contextmanager
    def _holding(self, tensors: dict[str, Tensor]) -> Iterator[None]:
        """As `functional_call`, at far less cost. `tensors` gets any reassigned buffer."""
        before = [holder[key] for holder, key, _ in self._places]
        for holder, key, name in self._places:
            holder[key] = tensors[name]
        try:
            yield
        finally:
            for (holder, key, name), original in zip(self._places, before, strict=True):
                tensors[name], holder[key] = holder[key], original

    def _flat(self, tensors: Sequence[Tensor]) -> Tensor:
        return torch.cat([t.detach().reshape(len(t), -1) for t in tensors], 1).to(self.dtype)


@dataclass
class _StackedModels:
    """They are scored together. For all else, each takes its turn in one real module."""

    problem: VmappedProblem
    recipe: Recipe
    weights: Sequence[Weights]

    def scores(self, source: Source, metrics: Sequence[Metric]) -> Scores:
        theta = self.problem.packed(self.weights)
        return self.problem.scores_by(metrics, self.recipe, theta, source)

    def outputs(self, run: int, x: Tensor) -> Tensor:
        return self._alone(run).outputs(0, x)

    def state_dict(self, run: int) -> tuple[dict[str, Any], Weights, list[str]]:
        entries, extras, frozen = self._alone(run).state_dict(0)
        own = {name: copy.deepcopy(value) for name, value in entries.items() if name not in frozen}
        return entries | own, copy.deepcopy(extras), frozen

    def _alone(self, run: int) -> Modules:
        model = self.problem.model
        model.set_mode(training=False)
        model.load(self.weights[run])
        return Modules(self.problem.scoring(self.recipe), [model])


def packing_layers(module: nn.Module) -> list[nn.Module]:
    """In eval mode these put zeros where rows are padded, but not under the rules of a stack."""
    return [layer for layer in module.modules() if getattr(layer, "use_nested_tensor", False)]


def _by_seed(by_seed: dict[int, Batches], seeds: list[int]) -> Iterator[_BySeed]:
    of_run = [list(by_seed).index(seed) for seed in seeds]
    for batches in zip(*by_seed.values(), strict=True):
        columns = zip(*map(tensors_in, batches), strict=True)
        yield _BySeed(mapped(lambda _: torch.stack(next(columns))[of_run], batches[0]))  # noqa: B023
