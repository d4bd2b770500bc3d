"""Packs charts into the page, small and quickly. `unpack` in charts.js undoes it."""

import base64
import json
import math
import zlib
from typing import Any, NamedTuple

import numpy as np

from runner.display.charts.marks import Axis

_TOO_FINE = 1e-4  # values that vary by less than this share of their size would blur in float32


Address = tuple[int, int]  # a parcel's number, and a place in it


class Parcel(NamedTuple):
    """In base 64. A page has several, so that they can be filled side by side."""

    objects: str
    arrays: str


class Packer:
    """Fills one parcel. Objects become lines of JSON, and their arrays bytes, each only once."""

    def __init__(self, parcel: int = 0, earlier: "Packer | None" = None) -> None:
        """Arrays that the `earlier` one has are not packed again."""
        self.size = 0  # of the arrays so far, in bytes
        self._parcel = parcel
        self._addresses: dict[bytes, Address] = dict(earlier._addresses) if earlier else {}
        self._arrays: list[bytes] = []
        self._lines: list[str] = []
        self._encoder = json.JSONEncoder(
            default=self._plain, separators=(",", ":"), allow_nan=False
        )

    def add(self, content: object) -> Address:
        """Returns the address at which the page can ask for it."""
        with np.errstate(all="ignore"):  # what float32 cannot hold is off every axis anyway
            self._lines.append(self._encoder.encode(content))
        return self._parcel, len(self._lines) - 1

    def sealed(self) -> Parcel:
        objects, arrays = zlib.compress("\n".join(self._lines).encode(), 1), b"".join(self._arrays)
        return Parcel(base64.b64encode(objects).decode(), base64.b64encode(arrays).decode())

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
        if content not in self._addresses:
            self._addresses[content] = self._parcel, self.size
            self._arrays.append(content)
            self.size += len(content)
        return {"array": [*self._addresses[content], width, *values.shape]}
