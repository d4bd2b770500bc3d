"""The line that says what a run trained, and how."""

from runner.analysis.result import Result
from runner.analysis.verdict import show
from runner.config.schema import Config
from runner.errors import counted


def recipe(config: Config, result: Result) -> str:
    optimizer, train, model = config.optimizer, config.train, config.model
    shape = f" {show(list(model.hidden))} {model.activation}" if model.name == "mlp" else ""
    settings = [f"lr={show(result.lr)}" + " (auto)" * (optimizer.lr == "auto")]
    settings += [f"momentum={show(result.momentum)}"] * bool(result.momentum)
    settings += ["nesterov"] * optimizer.nesterov
    settings += [f"weight_decay={show(optimizer.weight_decay)}"] * bool(optimizer.weight_decay)
    parts = [
        f"dataset {config.dataset.target or config.dataset.name}"
        + " (standardized)" * config.dataset.standardize,
        f"model {model.target or result.model}{shape}",
        f"loss {config.loss.target or result.loss}" + " (sum)" * (config.loss.reduction == "sum"),
        f"optimizer {optimizer.target or optimizer.name} {' '.join(settings)}",
        *[f"{config.scheduler.name} schedule"] * (config.scheduler.name != "constant"),
        f"{result.epochs:,} of " * (result.epochs != train.epochs) + counted(train.epochs, "epoch"),
        f"batches of {train.batch_size:,}" if train.batch_size else "full batch",
        f"seed {config.seed}",
    ]
    return f"Task {config.task}: {', '.join(parts)}"
