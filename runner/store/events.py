"""TensorBoard's event files, written in bulk and without holding a file open."""

import io
import json
import math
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
from tensorboard.compat.proto.types_pb2 import DT_STRING
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout
from tensorboard.plugins.hparams import api_pb2
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from runner.store import files
from runner.store.history import History

_STAMPED_NAME = re.compile(r"events\.out\.tfevents\.(\d{10})\.(.*)")  # the time, and the writer
_WRITER = "runner"
_EMPTIED_SECONDS = 3600  # after which no TensorBoard is still reading a file that was emptied

# An event's bytes start with its time, and then its step.
_TIME_BYTES = slice(1, 9)
_STEP_AT = 10
_CRC_MASK = 0xA282EAD8  # of the TFRecord format


def replace(folder: Path, records: bytes) -> None:
    """Replace runner's events in the folder by a new file that holds `records`.

    A running TensorBoard has read the old ones. START at step 0, in a file that sorts later, makes
    it drop them, so each step shows once. The old file is emptied, as TensorBoard's Python loader
    would stall if it vanished.
    """
    now, old = time.time(), _own_files(folder)
    stamp = max([int(now), *(int(name[1]) + 1 for name in _stamped_names(folder))])
    version = Event(wall_time=now, file_version="brain.Event:2")
    restart = Event(wall_time=now, step=0, session_log=SessionLog(status=SessionLog.START))
    content = _record(version) + _record(restart) + records
    files.write(folder / f"events.out.tfevents.{stamp}.{_WRITER}", content)
    for path in old:
        status = path.stat()
        if status.st_size:
            files.write(path, b"")
        elif status.st_mtime < now - _EMPTIED_SECONDS:
            path.unlink()


def append(folder: Path, records: bytes) -> None:
    paths = _own_files(folder)
    if paths:  # the user may have deleted them all
        files.append(paths[-1], records)


def has_any(folder: Path) -> bool:
    return bool(_own_files(folder))


def append_image(folder: Path, tag: str, png: bytes, step: int) -> None:
    """Unless that picture is there already."""
    from PIL import Image

    if any(png in files.read(path) for path in _own_files(folder)):
        return
    width, height = Image.open(io.BytesIO(png)).size
    image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=png)
    append(folder, _summary_record(Summary(value=[Summary.Value(tag=tag, image=image)]), step))


def remove(folder: Path) -> None:
    """Remove runner's event files, and the folder if they were all that it held."""
    paths = _own_files(folder)
    for path in paths:
        path.unlink()
    if paths:
        files.remove_if_empty(folder)


def tag(column: str) -> str:
    """train_loss becomes loss/train."""
    split, _, metric = column.partition("_")
    return f"{metric}/{split}" if split in ("train", "val", "test") else column


def session(settings: Mapping[str, Any], row: str, succeeded: bool | None = None) -> bytes:
    """A run's entry in HParams. `succeeded` is None until the run has ended."""
    begun = HParamsPluginData()
    begun.session_start_info.group_name = row
    for key, value in settings.items():
        cell = begun.session_start_info.hparams[key]
        if isinstance(value, bool):
            cell.bool_value = value
        elif isinstance(value, int | float):
            cell.number_value = value
        else:
            cell.string_value = value if isinstance(value, str) else json.dumps(value)
    entries = {"session_start_info": begun}
    if succeeded is not None:
        ended = entries["session_end_info"] = HParamsPluginData()
        status = api_pb2.STATUS_SUCCESS if succeeded else api_pb2.STATUS_FAILURE
        ended.session_end_info.status = status
    summary = Summary()
    for name, data in entries.items():
        plugin = summary.value.add(tag=f"_hparams_/{name}").metadata.plugin_data
        plugin.plugin_name, plugin.content = "hparams", data.SerializeToString()
    return _summary_record(summary, step=0)


def point(values: Mapping[str, float], step: int) -> bytes:
    """One point for each tag."""
    summary = Summary()
    for name, value in values.items():
        summary.value.add(tag=name, simple_value=value)
    return _summary_record(summary, step)


def text(name: str, markdown: str) -> bytes:
    return _string_record("text", name, markdown.encode(errors="replace"))


@lru_cache(maxsize=16)
def layout(metrics: tuple[str, ...]) -> bytes:
    """For the Custom Scalars tab: a chart for each metric, with all of its splits."""
    charts = Layout()
    category = charts.category.add(title="All splits")
    for metric in metrics:
        category.chart.add(title=metric).multiline.tag.append(f"^{re.escape(metric)}/")
    return _string_record("custom_scalars", "custom_scalars__config__", charts.SerializeToString())


def curves(history: History) -> bytes:
    """One event for each row: copies of a template, with the step and values filled in."""
    steps, *columns = history.values()
    if not len(steps):
        return b""
    # A step is a varint: seven bits to a byte, whose top bit says that more bytes follow.
    # All are padded to the length of the last, which gives every row's record the same size.
    step_bytes = max(1, math.ceil(int(steps[-1]).bit_length() / 7))
    template, values_at = _template(tuple(history)[1:], step_bytes)
    events = np.tile(np.frombuffer(template, np.uint8), (len(steps), 1))
    events[:, _TIME_BYTES] = np.array([time.time()], "<f8").view(np.uint8)
    varint = (steps.astype(np.int64)[:, None] >> (7 * np.arange(step_bytes))) & 0x7F
    varint[:, :-1] |= 0x80
    events[:, _STEP_AT : _STEP_AT + step_bytes] = varint
    with np.errstate(over="ignore"):
        events[:, values_at] = np.stack(columns, axis=1).astype("<f4").view(np.uint8)
    return _framed(events)


def _stamped_names(folder: Path) -> list[re.Match[str]]:
    """Of every writer's event files, oldest first."""
    matches = map(_STAMPED_NAME.fullmatch, sorted(os.listdir(folder)))
    return [match for match in matches if match]


def _own_files(folder: Path) -> list[Path]:
    paths = (folder / name[0] for name in _stamped_names(folder) if name[2] == _WRITER)
    return [path for path in paths if files.is_plain(path)]


@lru_cache(maxsize=16)
def _template(columns: tuple[str, ...], step_bytes: int) -> tuple[bytes, np.ndarray]:
    """An event's bytes, and where each byte of each value lies."""
    values = [Summary.Value(tag=tag(column), simple_value=1) for column in columns]
    event = Event(wall_time=1, step=1 << 7 * (step_bytes - 1), summary=Summary(value=values))
    template = event.SerializeToString()
    sizes = [Summary(value=[value]).ByteSize() for value in values]
    ends = len(template) - sum(sizes) + np.cumsum(sizes)  # each value ends with its float
    return template, (ends[:, None] + np.arange(-4, 0)).ravel()


def _string_record(plugin: str, name: str, content: bytes) -> bytes:
    summary = Summary()
    value = summary.value.add(tag=name)
    value.metadata.plugin_data.plugin_name = plugin
    value.tensor.dtype = DT_STRING
    value.tensor.string_val.append(content)
    return _summary_record(summary, step=0)


def _summary_record(summary: Summary, step: int) -> bytes:
    return _record(Event(wall_time=time.time(), step=step, summary=summary))


def _record(event: Event) -> bytes:
    """A TFRecord: the length, its checksum, the event, its checksum."""
    content = event.SerializeToString()
    length = len(content).to_bytes(8, "little")
    return length + _checksum(length) + content + _checksum(content)


def _framed(events: np.ndarray) -> bytes:
    """`_record` for many equally long events at once, one in each row."""
    count, size = events.shape
    length = size.to_bytes(8, "little")
    heads = np.tile(np.frombuffer(length + _checksum(length), np.uint8), (count, 1))
    contents = events.view(f"V{size}").ravel().tolist()
    crcs = np.fromiter(map(google_crc32c.value, contents), "<u4", count)
    return np.hstack([heads, events, _masked(crcs)[:, None].view(np.uint8)]).tobytes()


def _checksum(content: bytes) -> bytes:
    return int(_masked(google_crc32c.value(content))).to_bytes(4, "little")


def _masked(crc: Any) -> Any:
    return (((crc >> 15) | (crc << 17)) + _CRC_MASK) & 0xFFFFFFFF
