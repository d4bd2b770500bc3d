"""Remembers what a module's frozen front, such as a pretrained backbone, makes of each row."""

import hashlib
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from runner import usercode
from runner.errors import CannotStack
from runner.sources.nested import agree
from runner.training.size import Counter

_KEPT_VALUES = 2**26
_LEAST_PRODUCTS = 200  # for each input value, from which it is cheaper to recognise a row
_SAME = 1e-3  # relative


@dataclass
class Front:
    """All that the module computes before `layer`, the first that acts otherwise in training."""

    layer: str
    room: int  # for so many rows' features
    stand_ins: int = 0  # rows that still pass through it, for code that cannot do with none
    changing: frozenset[str] = frozenset()  # the values that training changes, all of them after it
    latest: "tuple[int, Features] | None" = field(default=None, init=False)

    def features(self, seed: int) -> "Features":
        """For all the modules of one seed, in training, at any rung and for the final scores."""
        if not (self.latest and self.latest[0] == seed):
            self.latest = seed, Features(self)
        return self.latest[1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"latest": None}


def front_of(module: nn.Module, call: Callable[[], object], rows: int) -> Front | None:
    """Seen in a training `call`, if it is worth remembering for data of so many rows."""
    ends = {layer: name for name, layer in module.named_modules() if _ends_front(layer)}
    seen = []

    def note(layer: nn.Module, given: Any) -> None:
        seen.append((layer, given, counter.products, usercode.has_drawn_since(draws)))

    with ExitStack() as hooks, usercode.seeded(0), torch.no_grad(), Counter() as counter:
        draws = usercode.draws()
        for layer in {module, *ends}:
            hooks.enter_context(layer.register_forward_pre_hook(note))
        call()
    match seen:
        case [(first, (Tensor() as x,), *_), (layer, (Tensor() as features,), cost, False), *_]:
            if first is module and len(features) == len(x) and cost > _LEAST_PRODUCTS * x.numel():
                return Front(ends[layer], min(rows, _KEPT_VALUES // features[0].numel()))
    return None


def keeps_statistics(layer: nn.Module) -> bool:
    return bool(getattr(layer, "track_running_stats", False))


def _ends_front(layer: nn.Module) -> bool:
    drops = isinstance(layer, nn.Dropout) and layer.p > 0
    if layer.training and (drops or keeps_statistics(layer)):
        return True
    return any(p.requires_grad for p in layer.parameters(recurse=False))


@dataclass
class Features:
    """Rows are known by their bytes, so an augmented one is simply new."""

    front: Front
    kept: dict[bytes, Tensor] = field(default_factory=dict)
    latest: dict[bytes, Tensor] = field(default_factory=dict)  # the last new batch, room or not
    keys: list[bytes] = field(default_factory=list)  # of the rows in the present call

    @contextmanager
    def serving(self, module: nn.Module) -> Iterator[None]:
        """Within it, a batch whose rows are all known skips the front."""
        layer = module.get_submodule(self.front.layer)
        with (
            module.register_forward_pre_hook(self._before_front),
            layer.register_forward_pre_hook(self._after_front),
        ):
            yield

    def _before_front(self, module: nn.Module, given: tuple[Tensor]) -> tuple[Tensor]:
        (x,) = given
        rows = x.detach().cpu().reshape(len(x), -1).contiguous().numpy()
        self.keys = [hashlib.sha256(row).digest() for row in rows]
        return (x[: self.front.stand_ins],) if self._knows_all() else given

    def _after_front(self, layer: nn.Module, given: tuple[Tensor]) -> tuple[Tensor]:
        known, was_skipped = ChainMap(self.kept, self.latest), self._knows_all()
        keys, self.keys = self.keys, []  # without a new call of the module, the next one fails
        if was_skipped:
            return (torch.stack([known[key] for key in keys]),)
        new = dict(zip(keys, given[0].clone(), strict=True))
        if not all(agree(new[key], known[key], _SAME) for key in new if key in known):
            raise CannotStack("computes a row's features from more than that row")
        self.latest = new
        if len(self.kept) < self.front.room:
            self.kept |= new
        return given

    def _knows_all(self) -> bool:
        return all(key in self.kept or key in self.latest for key in self.keys)
