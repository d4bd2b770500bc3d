"""Packs charts into the page, small and quickly. `unpack` in charts.js undoes it."""

import base64
import json
import math
import zlib
from typing import Any

import numpy as np

from runner.display.charts.marks import Axis

_TOO_FINE = 1e-4  # values that vary by less than this share of their size would blur in float32


class Packer:
    """Objects become lines of JSON. Their arrays go to one block of bytes, each only once."""

    def __init__(self) -> None:
        self.size = 0  # of the arrays so far, in bytes
        self._offsets: dict[bytes, int] = {}
        self._lines: list[str] = []
        self._encoder = json.JSONEncoder(
            default=self._plain, separators=(",", ":"), allow_nan=False
        )

    def add(self, content: object) -> int:
        """Returns the number by which the page can ask for it."""
        with np.errstate(all="ignore"):  # what float32 cannot hold is off every axis anyway
            self._lines.append(self._encoder.encode(content))
        return len(self._lines) - 1

    @property
    def objects(self) -> str:
        return base64.b64encode(zlib.compress("\n".join(self._lines).encode(), 1)).decode()

    @property
    def arrays(self) -> str:
        return base64.b64encode(b"".join(self._offsets)).decode()

    def _plain(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self._reference(value)
        if isinstance(value, Axis) and not math.isfinite(value.high - value.low):
            return Axis(value.title, 0, 1)
        return {"kind": type(value).__name__, **vars(value)}

    def _reference(self, values: np.ndarray) -> dict[str, Any]:
        width = 4
        if values.size:
            first, last = values.item(0), values.item(-1)
            if 0 < abs(last - first) < _TOO_FINE * abs(first):
                width = 8
        content = values.astype(f"<f{width}").tobytes()
        if content not in self._offsets:
            self._offsets[content] = self.size
            self.size += len(content)
        return {"array": [self._offsets[content], width, *values.shape]}
