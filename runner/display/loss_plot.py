"""loss.png"""

import numpy as np

from runner.analysis.result import Result
from runner.display import style
from runner.store.history import History


def draw(rows: History, result: Result) -> bytes:
    """The loss of each split and, where there is an optimum, the gap to it."""
    epochs, optimum = rows["epoch"], result.optimum
    with_gap = optimum is not None and "gap" in rows and result.status != "diverged"
    marker = "o" if len(epochs) <= 25 else None
    with style.figure(12 if with_gap else 8) as figure:
        axes = figure.add_subplot(1, 1 + with_gap, 1)
        curves = {
            split: rows[f"{split}_loss"] for split in style.SPLIT_NAMES if f"{split}_loss" in rows
        }
        shown = np.concatenate(list(curves.values()))
        lowest = curves["train"][np.isfinite(curves["train"])].min(initial=np.inf)
        reachable = optimum and optimum["train_loss"] > lowest / 1000
        style.scale(
            axes, "y", np.append(shown, optimum["train_loss"]) if optimum and reachable else shown
        )
        for split, losses in curves.items():
            label, colour = style.SPLIT_NAMES[split], style.SPLIT_COLOURS[split]
            axes.plot(epochs, losses, color=colour, label=label, marker=marker, markersize=4)
        if optimum and reachable:
            label = f"optimum, {optimum['train_loss']:.4g}"
            axes.axhline(
                optimum["train_loss"], color="black", linestyle="--", linewidth=1, label=label
            )
        if result.best_epoch is not None:
            axes.axvline(result.best_epoch, color="grey", linestyle=":", label="saved weights")
        verdict = (result.diagnosis or result.status).replace("_", " ")
        axes.set(
            xlabel="epoch",
            ylabel=f"loss ({result.loss})",
            title=f"Loss at rate {result.lr:.3g}: {verdict}",
        )
        axes.set_xlim(-0.03 * max(1, epochs[-1]), 1.03 * max(1, epochs[-1]))
        axes.locator_params("x", integer=True, nbins=6)
        if not np.isfinite(curves["train"][-1]):
            top = axes.get_xaxis_transform()
            axes.plot(epochs[-1], 0.98, "^", color="crimson", transform=top, label="not finite")
        style.legend(axes, "upper left" if result.status == "diverged" else "upper right")
        if with_gap:
            axes = figure.add_subplot(1, 2, 2)
            style.scale(axes, "y", rows["gap"])
            axes.plot(epochs, rows["gap"], color=style.COLOURS[0], marker=marker, markersize=4)
            title = f"Gap to the optimum: {result.metrics['gap']:.3g}"
            axes.set(xlabel="epoch", ylabel="training loss above its minimum", title=title)
            axes.locator_params("x", integer=True, nbins=6)
        return style.png(figure)
