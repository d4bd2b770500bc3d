"""Scores that do not depend on the loss that a run trained with."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scale:
    """How to show and compare a metric's values. Results store it, so reports need no code."""

    title: str
    higher_is_better: bool
    unit: str  # values compare only where this is equal


CLASS_SCALES = {
    "accuracy": Scale("accuracy", True, "share of rows"),
    "auc": Scale("AUC", True, "share of pairs"),
    "log_loss": Scale("log loss", False, "nats"),
    "rmse": Scale("RMSE", False, "probability"),
}
NUMBER_SCALES = {
    "r2": Scale("R²", True, "share of variance"),
    "rmse": Scale("RMSE", False, "target"),
}
