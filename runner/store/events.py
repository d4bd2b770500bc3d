"""TensorBoard event files, written in bulk and without holding a file open."""

import json
import os
import re
import time
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from runner.store import files
from runner.store.history import History

_PREFIX = "events.out.tfevents."
_OWN_NAME = re.compile(r"events\.out\.tfevents\.\d+\.runner")
_STEP_BYTES = 5  # a step is padded to this length, which gives every row's record the same size


def start(folder: Path, history: History, hparams: Mapping[str, Any] | None = None) -> None:
    """Replace the folder's events by a new file that holds `history`.

    A running TensorBoard has read the old ones. START at step 0, in a file that sorts later, makes
    it drop them, so each step shows once.
    """
    old, now = _own_files(folder), time.time()
    stamp = max([int(now), *(int(path.name.split(".")[3]) + 1 for path in old)])
    opening = [
        Event(wall_time=now, file_version="brain.Event:2"),
        Event(wall_time=now, step=0, session_log=SessionLog(status=SessionLog.START)),
    ]
    if hparams:
        opening.append(Event(wall_time=now, summary=_hparams(hparams)))
    content = b"".join(map(_record, opening)) + _scalars(history)
    files.write(folder / f"{_PREFIX}{stamp}.runner", content)
    for path in old:
        path.unlink()


def append(folder: Path, history: History) -> None:
    _append(folder, _scalars(history))


def append_image(folder: Path, tag: str, png: bytes, step: int) -> None:
    width, height = np.frombuffer(png, ">u4", count=2, offset=16).tolist()
    image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=png)
    summary = Summary(value=[Summary.Value(tag=tag, image=image)])
    _append(folder, _record(Event(wall_time=time.time(), step=step, summary=summary)))


def tag(column: str) -> str:
    """train_loss becomes loss/train."""
    split, _, metric = column.partition("_")
    return f"{metric}/{split}" if split in ("train", "val", "test") else column


def remove(folder: Path) -> None:
    """Remove runner's event files, and the folder if it holds nothing else."""
    for path in _own_files(folder):
        path.unlink()
    files.remove_if_empty(folder)


def _own_files(folder: Path) -> list[Path]:
    """Oldest first."""
    paths = (folder / name for name in sorted(os.listdir(folder)) if _OWN_NAME.fullmatch(name))
    return [path for path in paths if files.is_plain(path)]


def _append(folder: Path, records: bytes) -> None:
    paths = _own_files(folder)
    if paths:  # the user may have deleted them all
        files.append(paths[-1], records)


def _hparams(values: Mapping[str, Any]) -> Summary:
    data = HParamsPluginData(version=0)
    for key, value in values.items():
        cell = data.session_start_info.hparams[key]
        if isinstance(value, bool):
            cell.bool_value = value
        elif isinstance(value, int | float):
            cell.number_value = value
        else:
            cell.string_value = value if isinstance(value, str) else json.dumps(value)
    summary = Summary()
    plugin = summary.value.add(tag="_hparams_/session_start_info").metadata.plugin_data
    plugin.plugin_name, plugin.content = "hparams", data.SerializeToString()
    return summary


def _scalars(history: History) -> bytes:
    """One event for each row: copies of a template, with the step and values filled in."""
    steps, *columns = history.values()
    template, step_at, values_at = _template(tuple(history)[1:])
    events = np.tile(np.frombuffer(template, np.uint8), (len(steps), 1))
    events[:, 1:9] = np.frombuffer(np.array(time.time(), "<f8").tobytes(), np.uint8)
    varint = steps.astype(np.int64)[:, None] >> 7 * np.arange(_STEP_BYTES) & 0x7F
    varint[:, :-1] |= 0x80
    events[:, step_at : step_at + _STEP_BYTES] = varint
    with np.errstate(over="ignore"):
        events[:, values_at] = np.stack(columns, axis=1).astype("<f4").view(np.uint8)
    return _framed(events)


@lru_cache(maxsize=16)
def _template(columns: tuple[str, ...]) -> tuple[bytes, int, list[int]]:
    """An event's bytes, where its step starts, and where each byte of each value lies."""
    values = [Summary.Value(tag=tag(column), simple_value=1) for column in columns]
    event = Event(wall_time=1, step=1 << 7 * (_STEP_BYTES - 1), summary=Summary(value=values))
    template = event.SerializeToString()
    sizes = [Summary(value=[value]).ByteSize() for value in values]
    ends = len(template) - sum(sizes) + np.cumsum(sizes)  # each value ends with its float
    return template, 10, (ends[:, None] + np.arange(-4, 0)).ravel().tolist()


def _record(event: Event) -> bytes:
    return _framed(np.frombuffer(event.SerializeToString(), np.uint8)[None])


def _framed(events: np.ndarray) -> bytes:
    """TFRecords of equally long events: length, its checksum, event, its checksum."""
    length = np.array([[events.shape[1]]], "<u8").view(np.uint8)
    head = np.hstack([length, _checksums(length)]).repeat(len(events), axis=0)
    return np.hstack([head, events, _checksums(events)]).tobytes()


def _checksums(rows: np.ndarray) -> np.ndarray:
    as_bytes = np.ascontiguousarray(rows).view(f"V{rows.shape[1]}").ravel().tolist()
    crc = np.fromiter(map(google_crc32c.value, as_bytes), "<u4", len(rows))
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8)[:, None].view(np.uint8)
