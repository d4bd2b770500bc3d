"""The training loop. It moves a stack of runs forward; a single run is a stack of one."""

import copy
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from runner.config.schema import SchedulerConfig, TrainConfig
from runner.training import cost
from runner.training.batches import Batches, derived_seed, steps_per_epoch
from runner.training.custom import EXCLUSIVE
from runner.training.networks import Linear
from runner.training.optimizers import Method, rate_factor
from runner.training.problem import Problem
from runner.training.state import State
from runner.training.stopping import watch

LOGGED_PARAMETERS = 32  # linear models up to this size have their weights in the history

Rows = dict[str, Tensor]  # history columns, each (T, K); `theta` is (T, K, P)


@dataclass(frozen=True)
class Recipe:
    """How the runs of a stack train, apart from the values that each has for itself."""

    method: Method
    scheduler: SchedulerConfig
    train: TrainConfig
    frames: frozenset[int] = frozenset()  # epochs whose parameters an animation needs


def total_steps(problem: Problem, recipe: Recipe) -> int:
    return recipe.train.epochs * steps_per_epoch(problem.train.rows, recipe.train)


def is_done(problem: Problem, recipe: Recipe, state: State) -> bool:
    return state.step >= total_steps(problem, recipe) or bool(state.stop.all())


@torch.no_grad()
def advance(
    problem: Problem, recipe: Recipe, state: State, seconds: float
) -> tuple[State, list[Rows]]:
    """Train for about `seconds`, or to the end. Returns the new state and the new history rows.

    The given state stays as it was, so an interrupted call can simply be made again.
    """
    deadline = time.monotonic() + seconds
    state, train = _working_copy(state, problem), recipe.train
    optimizer = recipe.method.bind(problem, state)
    batches = Batches(problem, train, state.seed.tolist())
    per_epoch, last = batches.per_epoch, total_steps(problem, recipe)
    per_row = per_epoch * train.interval
    scheduled, alone = recipe.scheduler.name != "constant", not problem.network.stacks

    def follow_schedule(step: int) -> None:
        optimizer.scale_rate(rate_factor(recipe.scheduler, step // per_epoch, train.epochs))

    def take_steps(start: int, stop: int) -> dict[int, Tensor]:
        """The hot loop. It only updates the parameters and takes snapshots of them, by epoch."""
        snapshots = {}
        for step, batch in enumerate(batches.between(start, stop), start + 1):
            if alone:
                _reseed(derived_seed(int(state.seed), "step", step), state.theta.device)
            optimizer.step(batch, step)
            if scheduled and step % per_epoch == 0:
                follow_schedule(step)
            if step % per_row == 0 or step == last:
                snapshots[step // per_epoch] = state.theta.clone()
        return snapshots

    users_optimizer = recipe.method.torch_class is not None
    if not (problem.users_code or users_optimizer or problem.loss.needs_autograd):
        take_steps = torch.inference_mode()(take_steps)  # nothing needs autograd
    chunk = cost.steps_per_chunk(problem, train, len(state), users_optimizer)
    rows = [_record(problem, recipe, state, {0: state.theta.clone()})] if state.step == 0 else []
    follow_schedule(state.step)
    with _own_randomness(problem):
        while not is_done(problem, recipe, state):
            # Chunks end at fixed steps, never by the clock, so that results repeat to the bit.
            stop = min(last, (state.step // chunk + 1) * chunk)
            snapshots, state.step = take_steps(state.step, stop), stop
            if snapshots:
                rows.append(_record(problem, recipe, state, snapshots))
            if time.monotonic() >= deadline:
                break
    optimizer.save()
    return state, rows


def _record(problem: Problem, recipe: Recipe, state: State, snapshots: dict[int, Tensor]) -> Rows:
    """Measure snapshots, by epoch, in bulk, and stop the runs that should stop."""
    epochs, theta, train = list(snapshots), torch.stack(list(snapshots.values())), recipe.train
    shape, network = theta.shape[:2], problem.network
    measured = {name: problem.measure(theta.flatten(0, 1), s) for name, s in problem.splits.items()}
    rows = {"epoch": torch.tensor(epochs, dtype=torch.float64)[:, None].expand(shape)}
    for metric, position in (("loss", 0), ("accuracy", 1)):
        for name, pair in measured.items():
            if (values := pair[position]) is not None:
                rows[f"{name}_{metric}"] = values.view(shape).cpu()
    factors = [rate_factor(recipe.scheduler, epoch, train.epochs) for epoch in epochs]
    rows["lr"] = torch.tensor(factors, dtype=torch.float64)[:, None] * state.lr
    rows["gap"] = rows["train_loss"] - state.floor
    if state.weight_decay.any():
        squares = theta[..., : network.trainable].double().square().sum(-1).cpu()
        rows["gap"] += state.weight_decay / 2 * squares * problem.unit
    rows["gap"].clamp_(min=0)

    # A last epoch between two regular rows is not watched: a longer run would not have seen it.
    if regular := len(epochs) - (epochs[-1] % train.interval > 0):
        columns = {name: values[:regular] for name, values in rows.items()}
        watch(problem, train, state, epochs[:regular], theta[:regular], columns)
    state.frames |= {epoch: snapshots[epoch] for epoch in recipe.frames.intersection(epochs)}
    if isinstance(network, Linear) and network.size <= LOGGED_PARAMETERS:
        rows["theta"] = theta.cpu()
    return rows


def _working_copy(state: State, problem: Problem) -> State:
    state, device = copy.deepcopy(state), problem.train.x.device
    state.theta, state.kept = state.theta.to(device).contiguous(), state.kept.to(device)
    if isinstance(problem.network, Linear) and problem.network.is_narrow:
        state.theta = state.theta.T.contiguous().T  # runs adjacent in memory, like the gradient
    return state


@contextmanager
def _own_randomness(problem: Problem) -> Iterator[None]:
    """A user's module may draw from torch's global generator. Leave that as we found it."""
    if problem.network.users_code:
        with EXCLUSIVE, torch.random.fork_rng([]):
            yield
    else:
        yield


def _reseed(seed: int, device: torch.device) -> None:
    (torch.default_generator if device.type == "cpu" else torch).manual_seed(seed)
