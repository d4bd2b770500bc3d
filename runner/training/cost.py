"""A rough price of training, from shapes alone.

Nothing here reads a clock, so whatever is sized by it is the same from one launch to the next.
The prices were measured on one core, in float32. They need be right only within a factor of three.
"""

import math

from runner.config.schema import TrainConfig
from runner.training.problem import BLOCK_VALUES, Problem
from runner.training.recipe import Recipe

_READING = 1e-10  # seconds for each input of a row, which a stack pays once
_VALUE = 6e-10  # for each value that a run computes for a row, forward and back
_PRODUCT = 4e-11  # for each multiplication of the forward pass, with its two of the backward pass
_UPDATE = 1e-9  # for each parameter of a run
_CALL = 1e-5  # for each call of the forward pass, with its share of the rest of the step
_USERS_CALL = 5e-5  # the same through autograd, and perhaps vmap
_USERS_STEP = 1e-4  # of a user's optimizer or loss
_GPU_GAIN = 300  # over one core, in arithmetic
_KERNEL_SECONDS = 0.1  # to load LLVM and compile
_KERNEL_ROW, _KERNEL_PRODUCT = 3e-9, 6e-10  # for one vector of runs: each row, and each input of it
_KERNEL_PARAMETERS = 32  # at most, since its code has instructions for each
_VECTOR_BYTES = 64
_THREAD_SECONDS = 1e-4  # of a step's arithmetic, for which it pays to wake a thread
_USUAL_ROWS = 200  # of history, in a run that may stop early

_CHUNK_SECONDS = 0.05  # short enough to stop soon, and long enough to measure in bulk
_USERS_CHUNK = 32  # steps at most, since shapes say little about what users' code costs
_ROWS_PAST_A_STOP = 20  # that may be trained in vain before the history is looked at

_STACK_VALUES = 2**23  # of parameters, snapshots or history held for one stack
_HISTORY_COLUMNS = 8  # roughly
_MOST_RUNS = 256  # in a stack on the CPU; past this a step's fixed cost no longer matters
_PARAMETER_COPIES = 4  # in a step: the parameters, their gradient and two slots
# Where fewer runs of a user's module fit the cache together, it measures quicker by itself.
_FEWEST_RUNS = 4


def rows_per_epoch(problem: Problem, recipe: Recipe) -> int:
    full_batch = recipe.steps_per_epoch(problem) == 1
    return len(problem.train.whole.x) if full_batch else problem.train.rows


def rows_per_step(problem: Problem, recipe: Recipe) -> int:
    return min(rows_per_epoch(problem, recipe), recipe.batch_size(problem))


def pass_seconds(problem: Problem, rows: int, runs: int) -> float:
    """The arithmetic of one gradient."""
    network = problem.network
    reading = _READING * problem.train.x[0].numel()
    arithmetic = runs * (_VALUE * network.width + _PRODUCT * network.products)
    return rows * (reading + arithmetic) * _dearness(problem)


def _dearness(problem: Problem) -> float:
    """Of its arithmetic, against float32 on one core."""
    return problem.train.y.element_size() / 4 / (1 if problem.on_cpu else _GPU_GAIN)


def arithmetic_seconds(problem: Problem, recipe: Recipe, runs: int) -> float:
    """The part of a step that grows with the stack."""
    updating = _UPDATE * runs * problem.network.trainable * _dearness(problem)
    return pass_seconds(problem, rows_per_step(problem, recipe), runs) + updating


def fixed_seconds(problem: Problem, recipe: Recipe) -> float:
    """The part of a step that a stack pays once. This is why stacks are fast."""
    network = problem.network
    calls = network.calls * (_USERS_CALL if network.code else _CALL)
    return calls + sum(_USERS_STEP for part in (problem.loss, recipe.optimizer) if part.code)


def step_seconds(problem: Problem, recipe: Recipe, runs: int) -> float:
    """One step with its share of the history's measurements."""
    stepping = fixed_seconds(problem, recipe) + arithmetic_seconds(problem, recipe, runs)
    return stepping + _measuring_seconds(problem, recipe, runs)


def _measuring_seconds(problem: Problem, recipe: Recipe, runs: int) -> float:
    measured = sum(len(split.whole.x) for split in recipe.measured(problem).values())
    passes = (2 if problem.network.linear else 0.5) + bool(recipe.train.tolerance)
    return passes * pass_seconds(problem, measured, runs) / _steps_per_row(problem, recipe)


def training_seconds(problem: Problem, recipe: Recipe, runs: int) -> tuple[float, float]:
    """For a stack of about so many runs: what the stack pays once, and what each run adds."""
    steps = expected_epochs(recipe.train) * recipe.steps_per_epoch(problem)
    if linear_kernel_pays(problem, recipe, runs):
        step = _kernel_seconds(problem, recipe, runs) + _measuring_seconds(problem, recipe, runs)
        return _KERNEL_SECONDS, steps * step / runs
    shared = step_seconds(problem, recipe, 0)
    return steps * shared, steps * (step_seconds(problem, recipe, runs) - shared) / runs


def linear_kernel_pays(problem: Problem, recipe: Recipe, runs: int) -> bool:
    """Whether compiled steps would save more time than compiling them takes."""
    network = problem.network
    small = network.linear and network.outputs == 1 and network.size <= _KERNEL_PARAMETERS
    if not (small and problem.on_cpu) or problem.loss.needs_autograd or recipe.optimizer.code:
        return False
    in_torch = fixed_seconds(problem, recipe) + arithmetic_seconds(problem, recipe, runs)
    steps = expected_epochs(recipe.train) * recipe.steps_per_epoch(problem)
    return steps * (in_torch - _kernel_seconds(problem, recipe, runs)) > _KERNEL_SECONDS


def kernel_lanes(problem: Problem) -> int:
    return _VECTOR_BYTES // problem.train.y.element_size()


def _kernel_seconds(problem: Problem, recipe: Recipe, runs: int) -> float:
    vectors = math.ceil(runs / kernel_lanes(problem))
    row = _KERNEL_ROW + _KERNEL_PRODUCT * problem.network.size
    return vectors * rows_per_step(problem, recipe) * row


def expected_epochs(train: TrainConfig) -> int:
    may_stop = train.patience or train.tolerance
    return min(train.epochs, _USUAL_ROWS * train.interval) if may_stop else train.epochs


def busy_threads(problem: Problem, recipe: Recipe, runs: int) -> float:
    return arithmetic_seconds(problem, recipe, runs) / _THREAD_SECONDS


def steps_per_chunk(problem: Problem, recipe: Recipe, runs: int) -> int:
    """Steps between measurements, and so between chances to stop, report or save."""
    per_row = _steps_per_row(problem, recipe)
    most = [
        int(_CHUNK_SECONDS / step_seconds(problem, recipe, runs)),
        per_row * max(1, _most_values(problem) // (runs * problem.network.size)),
    ]
    if recipe.train.patience or recipe.train.tolerance:
        most.append(_ROWS_PAST_A_STOP * per_row)
    if recipe.optimizer.code or (problem.runs_code and problem.on_cpu):
        most.append(_USERS_CHUNK)
    return max(1, min(most))


def alone_because(problem: Problem, recipe: Recipe) -> str | None:
    """Why runs should not share a stack."""
    if recipe.optimizer.code:
        return f"{recipe.optimizer.code} steps one model at a time"
    if problem.habits.alone_because:
        return problem.habits.alone_because
    if problem.network.code and problem.on_cpu and _runs_in_cache(problem, recipe) < _FEWEST_RUNS:
        return f"a step of {problem.network.code} is large enough to be quicker by itself"
    return None


def stack_size(problem: Problem, recipe: Recipe) -> int:
    """The most runs that train well together."""
    if alone_because(problem, recipe):
        return 1
    train = recipe.train
    by_cache = _runs_in_cache(problem, recipe)
    history = _HISTORY_COLUMNS * (train.epochs // train.interval + 1)
    orders = problem.train.rows // 4 if recipe.steps_per_epoch(problem) > 1 else 1
    on_device = _most_values(problem) // max(problem.network.size, orders)
    by_memory = min(on_device, _STACK_VALUES // history)
    return max(1, min(by_cache, by_memory, _MOST_RUNS if problem.on_cpu else by_cache))


def _most_values(problem: Problem) -> int:
    """Of a stack's parameters or snapshots."""
    return _STACK_VALUES if problem.on_cpu else problem.block_values


def _runs_in_cache(problem: Problem, recipe: Recipe) -> int:
    """A user's module has a far larger fixed cost to share, so its stacks fill the outer cache."""
    network, rows = problem.network, rows_per_step(problem, recipe)
    if network.code and problem.on_cpu:
        return BLOCK_VALUES // (rows * network.width + _PARAMETER_COPIES * network.size)
    return problem.runs_per_block(rows)


def _steps_per_row(problem: Problem, recipe: Recipe) -> int:
    return recipe.steps_per_epoch(problem) * recipe.train.interval
