"""`callbacks`: the user's own logging. It is kept in memory, as workers share no disk."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from runner import usercode

Callback = Callable[[nn.Module, Any, int], object]


def call_each(callbacks: Sequence[Callback], module: nn.Module, time: int) -> dict[str, Tensor]:
    """Gives the bytes of each file that the writer made, by its path."""
    from torch.utils.tensorboard import SummaryWriter

    with tempfile.TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer, usercode.seeded(0), torch.no_grad():
            for callback in callbacks:
                callback(module, writer, time)
        files = (
            path for path in Path(scratch).rglob("*") if path.is_file() and path.stat().st_size
        )
        return {
            path.relative_to(scratch).as_posix(): torch.frombuffer(
                bytearray(path.read_bytes()), dtype=torch.uint8
            )
            for path in files
        }
