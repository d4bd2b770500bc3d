"""Decides from the history which runs stop, and at which row.

Rows arrive in bulk, so a run may have trained past its stop. Its parameters are taken from that
row's snapshot, which makes the outcome independent of how the rows were grouped.
"""

from typing import TypeVar

import torch
from torch import Tensor

from runner.config.schema import TrainConfig
from runner.training.problem import Problem
from runner.training.state import State, Stop

BLOW_UP = 1000  # times the starting loss

Losses = TypeVar("Losses", float, Tensor)


def blown_up(first_loss: Losses, baseline: float) -> Losses:
    """The loss above which growth means divergence. A start at the optimum sets no tiny bar."""
    return BLOW_UP * abs(first_loss) + 1e-3 * abs(baseline)


def watch(
    problem: Problem,
    train: TrainConfig,
    state: State,
    epochs: list[int],
    snapshots: Tensor,
    columns: dict[str, Tensor],
) -> None:
    """Update `state` from new rows. `snapshots` is (T, K, P) and each column is (T, K)."""
    loss, epoch = columns["train_loss"], torch.tensor(epochs)
    if epochs[0] == 0:
        state.first_loss = loss[0]
    previous = torch.cat([state.last_loss[None], loss[:-1]])
    state.last_loss = loss[-1]

    reason = torch.zeros(loss.shape, dtype=torch.int64)  # later rules below win
    if train.patience:
        judged = columns.get("val_loss", loss).nan_to_num(torch.inf, torch.inf)
        lowest = torch.cat([state.best_loss[None], judged]).cummin(0).values
        improved = judged < lowest[:-1]
        best_epoch = torch.where(improved, epoch[:, None], state.best_epoch).cummax(0).values
        reason[epoch[:, None] - best_epoch >= train.patience] = Stop.PATIENCE
    if train.tolerance:
        reason[_gradient_size(problem, state, snapshots) <= train.tolerance] = Stop.TOLERANCE
        if problem.classifies:
            all_it_can = (columns["train_accuracy"] == 1) | (state.floor > 0)
            reason[(loss <= state.goal) & all_it_can] = Stop.SEPARATED
    growing = (previous > blown_up(state.first_loss, problem.baseline)) & (loss > previous)
    reason[growing | ~loss.isfinite()] = Stop.DIVERGED

    live = (state.stop == Stop.NOT_YET).nonzero()[:, 0]
    stops, row = (reason[:, live] > 0).max(0)  # the first row with a reason
    row = torch.where(stops, row, len(epochs) - 1)
    state.stop[live], state.stop_epoch[live] = reason[row, live], epoch[row]
    if train.patience:
        state.best_loss[live], state.best_epoch[live] = lowest[row + 1, live], best_epoch[row, live]
        fresh = state.best_epoch[live] >= epochs[0]
        live, row = live[fresh], torch.searchsorted(epoch, state.best_epoch[live[fresh]])
    state.kept[live] = snapshots[row, live]


def _gradient_size(problem: Problem, state: State, snapshots: Tensor) -> Tensor:
    """The largest entry of the penalised gradient, for each row of the data: (T, K)."""
    network, (x, y, scale) = problem.network, problem.train.whole
    if not network.stacks:  # dropout and batch norm have no fixed gradient to vanish
        return torch.full(snapshots.shape[:2], torch.inf)
    blocks = snapshots.flatten(0, 1).split(problem.runs_per_block(x.shape[1]))
    gradient = torch.cat([network.gradient(block, x, y, problem.loss, scale) for block in blocks])
    gradient = gradient.view(*snapshots.shape[:2], -1)
    gradient += state.weight_decay.to(gradient)[:, None] * snapshots[..., : network.trainable]
    return gradient.abs().amax(-1).cpu() / (scale * problem.train.rows)
