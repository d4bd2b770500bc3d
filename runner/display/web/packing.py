"""Packs charts into the page, small and quickly. `unpack` in charts.js undoes it."""

import json
import math
import zlib
from base64 import b64encode
from typing import Any

import numpy as np

from runner.display.charts.marks import Axis

_TOO_FINE = 1e-4  # values that vary by less than this share of their size would blur in float32


class Packer:
    """Objects become lines of JSON, and their arrays bytes, each only once."""

    def __init__(self) -> None:
        self.size = 0  # of the arrays so far, in bytes
        self._starts: dict[bytes, int] = {}  # of each array, in order
        self._lines: list[str] = []
        self._encoder = json.JSONEncoder(
            default=self._plain, separators=(",", ":"), allow_nan=False
        )

    def add(self, content: object) -> int:
        """Returns the address at which the page can ask for it."""
        with np.errstate(all="ignore"):  # what float32 cannot hold is off every axis anyway
            self._lines.append(self._encoder.encode(content))
        return len(self._lines) - 1

    def sealed(self) -> dict[str, str]:
        """In base 64."""
        objects, arrays = zlib.compress("\n".join(self._lines).encode(), 1), b"".join(self._starts)
        return {"objects": b64encode(objects).decode(), "arrays": b64encode(arrays).decode()}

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
        if content not in self._starts:
            self._starts[content] = self.size
            self.size += len(content)
        return {"array": [self._starts[content], width, *values.shape]}
