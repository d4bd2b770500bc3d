"""Brings a training state of format 1 or 2 up to date. As migrations.py, but it needs the model.

Those formats held a run's numbers in one flat row, whose layout only the module can tell.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from runner.errors import Unrepeatable
from runner.stacking.closed_form import ClosedFormProblem
from runner.training.problem import Problem
from runner.training.recipe import Recipe
from runner.training.state import State, Stop, Weights


def state(stored: dict[str, Any], fresh: State, problem: Problem, recipe: Recipe) -> State:
    """`fresh` is the same run's state before its first step."""
    if "theta" not in stored:
        return State.from_plain(stored)
    module = problem.objective.start([stored["seed"]])[0][0].module

    def named(flat: Tensor) -> Weights:
        if isinstance(problem, ClosedFormProblem):
            return problem.unpacked(flat[None].to(problem.dtype))[0]
        return _by_name(flat, module)

    memory, per_epoch = stored.get("memory", {}), recipe.per_tick
    slots = {slot: named(flat) for slot, flat in stored["slots"].items()}
    if memory.get("counts"):
        learned = [name for name, p in module.named_parameters() if p.requires_grad]
        slots["count"] = dict(zip(learned, memory["counts"], strict=True))
    plain = None
    if recipe.optimizer.code or not isinstance(problem, ClosedFormProblem):
        optimizers = [memory["optimizer"]] if "optimizer" in memory else []
        state_dicts = [_in_module_order(optimizer, module) for optimizer in optimizers]
        replays = "replay_from" in memory
        plain = {"training": True, "optimizers": {"state_dicts": state_dicts}, "replays": replays}
    return replace(
        fresh,
        seed=stored["seed"],
        settings={key: stored["settings"].get(key, value) for key, value in fresh.settings.items()},
        step=stored["step"],
        weights=named(stored["theta"]),
        slots=slots,
        draws=stored.get("draws"),
        plain=plain,
        kept=named(stored["kept"]),
        kept_step=stored["best_epoch" if recipe.patience else "stop_epoch"] * per_epoch,
        frames={epoch * per_epoch: named(flat) for epoch, flat in stored["frames"].items()},
        best_step=stored["best_epoch"] * per_epoch,
        watched_step=stored["stop_epoch"] * per_epoch,
        stop=Stop(stored["stop"]),
        **{key: stored[key] for key in ("first_loss", "last_loss", "best_cost")},
    )


def _by_name(flat: Tensor, module: nn.Module) -> Weights:
    """The row had the learned parameters; then perhaps the other tensors; then perhaps numbers."""
    tensors = dict([*module.named_parameters(), *module.named_buffers()])
    numbers = {
        f"{prefix}.{key}".removeprefix("."): value
        for prefix, layer in module.named_modules()
        for key, value in vars(layer).items()
        if type(value) in (bool, int, float) and key != "training" and key[:4] != "_is_"
    }
    weights, rest = dict[str, Any](), flat
    for part in (
        {name: t for name, t in tensors.items() if t.requires_grad},
        {name: t for name, t in tensors.items() if not t.requires_grad},
        numbers,
    ):
        sizes = [torch.as_tensor(value).numel() for value in part.values()]
        if len(rest) < sum(sizes):
            break
        *pieces, rest = rest.split([*sizes, len(rest) - sum(sizes)])
        for (name, like), piece in zip(part.items(), pieces, strict=True):
            if not isinstance(like, Tensor):
                weights[name] = type(like)(piece.item()) if piece.item() % 1 == 0 else piece.item()
            elif like.requires_grad or not torch.equal(like.flatten().to(piece), piece):
                weights[name] = piece.view(like.shape).to(like.dtype, copy=True)
    if len(rest):
        raise Unrepeatable(
            "The model no longer has the shape of its stored weights. Restore its code."
        )
    return weights


def _in_module_order(optimizer: dict[str, Any], module: nn.Module) -> dict[str, Any]:
    """An optimizer was given the frozen parameters last."""
    parameters, groups = list(module.parameters()), optimizer["param_groups"]
    if len(groups) > 1 or len(groups[0]["params"]) != len(parameters):  # it picked its own
        return optimizer
    places = sorted(range(len(parameters)), key=lambda i: not parameters[i].requires_grad)
    return optimizer | {"state": {places[i]: each for i, each in optimizer["state"].items()}}
