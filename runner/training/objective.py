"""What is minimised: a module, and the loss that it has on a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from runner import usercode
from runner.parts.loss import Loss
from runner.sources.nested import Batch, mapped
from runner.training.features import Front
from runner.training.modules import Factory, Tracked
from runner.training.state import Weights
from runner.usercode import Draws


@dataclass(frozen=True)
class Objective:
    factory: Factory
    loss: Loss
    code: str | None  # the names of the user's module and loss
    gives_outputs: bool = True  # whether its loss compares one tensor of outputs with a target
    gathers: bool = True  # whether those of a whole split are scored together
    needs_grad: bool = False  # even to be scored, as a loss of derivatives does
    front: Front | None = None  # the module's frozen part, if its features are remembered

    @classmethod
    def of(cls, factory: Factory, loss: Loss, model_code: str | None, batch: Batch) -> "Objective":
        """Before anything is known of the outputs. Lazy layers take their sizes from `batch`."""
        code = " or ".join(filter(None, (model_code, loss.code))) or None
        objective = cls(factory, loss, code, gives_outputs=False, gathers=False)
        first_call = partial(objective._call_module, batch)
        return replace(objective, factory=replace(factory, first_call=first_call))

    def _call_module(self, batch: Batch, module: nn.Module) -> object:
        return self(module, batch) if self.loss.takes_model else module(self.prepared(batch)[0])

    def __call__(self, module: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """The loss, and any scores that come with it."""
        return self.loss.scores(module, self.prepared(batch))

    def prepared(self, batch: Batch) -> Batch:
        return prepared(batch, self.factory.device, self.factory.dtype)

    def start(
        self, seeds: Sequence[int], stored: Sequence[Weights] = ()
    ) -> list[tuple[Tracked, Draws]]:
        """A new module for each seed, and the generators as building it left them.

        Modules of one seed hold a frozen parameter once, unless it is among the `stored` weights.
        """
        changed, started = {name for weights in stored for name in weights}, []
        frozen: dict[int, dict[str, Tensor]] = {}
        with usercode.borrowed_generators():
            for seed in seeds:
                usercode.reseed(seed)
                model = self.factory(frozen.get(seed))
                if seed not in frozen and seeds.count(seed) > 1:
                    own = {name: t for name, t in model.frozen().items() if name not in changed}
                    frozen[seed] = model.shared = own
                model.features = self.front.features(seed) if self.front else None
                started.append((model, usercode.draws()))
        return started


def prepared(batch: Batch, device: torch.device, dtype: torch.dtype | None) -> Batch:
    """A copy, which is the user's code's to change."""
    copied = mapped(
        lambda t: t.to(device, dtype if t.is_floating_point() else None, copy=True), batch
    )
    return copied if device.type == "cpu" or not hasattr(copied, "to") else copied.to(device)
