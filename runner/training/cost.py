"""A rough price of training, from shapes alone.

Nothing here reads a clock, so whatever is sized by it is the same from one launch to the next.
"""

from runner.config.schema import TrainConfig
from runner.training.batches import steps_per_epoch
from runner.training.networks import Linear
from runner.training.problem import Problem

_CHUNK_SECONDS = 0.05
_STACK_VALUES = 2**23  # of parameters, snapshots or history held for one stack
_MOST_RUNS = 256  # in a stack on the CPU; past this a step's fixed cost no longer matters


def rows_per_epoch(problem: Problem, train: TrainConfig) -> int:
    full_batch = steps_per_epoch(problem.train.rows, train) == 1
    return problem.train.whole[0].shape[1] if full_batch else problem.train.rows


def rows_per_step(problem: Problem, train: TrainConfig) -> int:
    return min(rows_per_epoch(problem, train), train.batch_size or problem.train.rows)


def pass_seconds(problem: Problem, rows: int, runs: int) -> float:
    """The arithmetic of one gradient."""
    network = problem.network
    reading = 1e-10 * len(problem.train.x)
    arithmetic = runs * (6e-10 * network.width + 4e-11 * network.size)
    return rows * (reading + arithmetic) * problem.train.x.element_size() / 4


def step_seconds(problem: Problem, train: TrainConfig, runs: int) -> float:
    """One step with its share of the history's measurements."""
    fixed = 1e-5 if isinstance(problem.network, Linear) else 1e-4
    if problem.users_code:
        fixed = 4e-4
    measured = sum(split.whole[0].shape[1] for split in problem.splits.values())
    per_row = steps_per_epoch(problem.train.rows, train) * train.interval
    measuring = (2 + bool(train.tolerance)) * pass_seconds(problem, measured, runs) / per_row
    return fixed + pass_seconds(problem, rows_per_step(problem, train), runs) + measuring


def steps_per_chunk(problem: Problem, train: TrainConfig, runs: int, users_optimizer: bool) -> int:
    """Steps between measurements, and so between chances to stop, report or save."""
    steps = int(_CHUNK_SECONDS / step_seconds(problem, train, runs))
    per_row = steps_per_epoch(problem.train.rows, train) * train.interval
    steps = min(steps, per_row * max(1, _STACK_VALUES // (runs * problem.network.size)))
    if train.patience or train.tolerance:
        steps = min(steps, 20 * per_row)  # little is trained past a stop
    if users_optimizer or problem.users_code:
        steps = min(steps, 32)  # shapes say little about what their code costs
    return max(1, steps)


def stack_size(problem: Problem, train: TrainConfig) -> int:
    """The most runs that train well together."""
    if not problem.network.stacks:
        return 1
    by_cache = problem.runs_per_block(rows_per_step(problem, train))
    history = 8 * (train.epochs // train.interval + 1)
    orders = problem.train.rows if steps_per_epoch(problem.train.rows, train) > 1 else 1
    by_memory = _STACK_VALUES // max(problem.network.size, history, orders // 4)
    most = _MOST_RUNS if problem.train.x.device.type == "cpu" else by_cache
    return max(1, min(by_cache, by_memory, most))


def arithmetic_seconds(problem: Problem, train: TrainConfig, runs: int) -> float:
    """The part of a step that needs no interpreter, and that threads can therefore share."""
    return pass_seconds(problem, rows_per_step(problem, train), runs)
