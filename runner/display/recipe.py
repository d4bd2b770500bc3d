"""The line that says what a run trained, and how."""

from runner.analysis.result import Result
from runner.analysis.values import show
from runner.config.schema import Config
from runner.errors import counted


def recipe(config: Config, result: Result) -> str:
    train, schedule = config.train, config.scheduler
    dataset = config.dataset.target or config.dataset.name
    model = config.model.for_target(len(result.classes) if result.classes else None)
    loss = config.loss.code or result.loss
    parts = [
        f"dataset {dataset} (standardized)"
        if config.dataset.standardize and not result.as_given
        else f"dataset {dataset}",
        f"model {model}",
        f"loss {loss} (sum)" if config.loss.reduction == "sum" else f"loss {loss}",
        " ".join(["optimizer", str(config.optimizer), *_settings(config, result)]),
    ]
    if schedule.warmup:
        parts.append(f"{counted(schedule.warmup, train.unit)} of warm-up")
    if schedule.varies:
        parts.append(f"{schedule} schedule")
    planned = counted(train.budget, train.unit)
    parts.append(planned if result.length == train.budget else f"{result.length:,} of {planned}")
    size = result.batch_size or train.batch_size
    parts.append(f"batches of {size:,}" if size else "full batch")
    if train.accumulate > 1:
        parts.append(f"{train.accumulate} to a step")
    if train.precision:
        parts.append(f"in {train.precision}")
    return f"Task {config.task}: {', '.join(parts)}, seed {config.seed}"


def _settings(config: Config, result: Result) -> list[str]:
    """Those that are in use, with `auto` as it was decided."""
    given, words = vars(config.optimizer), []
    for key in ("lr", "momentum", "nesterov", "weight_decay", "clip"):
        value = getattr(result, key, None)
        value = given.get(key) if value is None else value
        if value is True:
            words.append(key)
        elif given.get(key) == "auto" and key != "momentum":
            words.append(f"{key}={show(value)} (auto)")
        elif value or key == "lr":
            words.append(f"{key}={show(value)}")
    return words
