"""What a model's outputs stand for, where its loss or the user has said so."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from runner.data.scaling import Scaling
from runner.parts.metrics import Answers


@dataclass(frozen=True)
class Meaning:
    scaling: Scaling  # from outputs to predictions or logits
    classes: int | None = None  # None for amounts
    class_axis: int | None = None  # of a batch's outputs; None where a target has one output
    positive: float = 1.0  # the target of the second of two classes
    ignored: int | None = None  # the class of targets that do not count

    def answers(self, outputs: Tensor, target: Tensor, precise: bool = True) -> Answers:
        """From K runs' outputs (K, N, ...). Each token, pixel or label counts as a row."""
        outputs = (
            outputs.double()
            if precise
            else outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        )
        if self.class_axis is None:
            z, y = outputs.flatten(1).cpu().numpy(), target.flatten().double().cpu().numpy()
            y = y == self.positive if self.classes else self.scaling.own_target(y)
            own = self.scaling.own_outputs(z)
            return Answers(own, y.astype(float), self.classes, columns=len(y) // len(target))
        if target.shape == outputs.shape[1:]:  # a share for each class
            target = target.argmax(self.class_axis)
        by_class = outputs.movedim(self.class_axis % (outputs.dim() - 1) + 1, 1).flatten(2)
        return self.of_classes(by_class.cpu().numpy(), target.flatten().cpu().numpy())

    def of_classes(self, z: np.ndarray, y: np.ndarray) -> Answers:
        """From outputs (K, C, N) and class ids (N,)."""
        counts = y != self.ignored
        if not counts.all():
            z, y = z[..., counts], y[counts]
        return Answers(self.scaling.own_outputs(z, per_class=True), y, self.classes)
