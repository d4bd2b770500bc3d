"""Locks a folder on a file system without `flock`, as some clusters have.

Each process that wants the folder puts an empty file there, and goes on only if no other's counts.
A file counts until its process is known to have ended, or has not touched it for a minute.
"""

import os
import re
import socket
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from zlib import crc32

from runner.errors import UserError

_NAME = re.compile(r"\.lock-(?P<host>\d+)-(?P<pid>\d{1,9})-[0-9a-f]{32}")
_TOUCH_SECONDS, _EXPIRY_SECONDS = 5, 60


def has_flock(folder: Path) -> bool:
    if sys.platform == "win32":  # which has locks of its own
        return True
    import fcntl

    with TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


@contextmanager
def lease(folder: Path) -> Iterator[None]:
    ours = folder.absolute() / f".lock-{_host()}-{os.getpid()}-{uuid.uuid4().hex}"
    ours.touch()
    heartbeat = Heartbeat(ours)
    try:
        heartbeat.start()
        now = ours.stat().st_mtime  # by the file server's clock, as the others' times are
        for other in ours.parent.glob(".lock-*"):
            if other == ours or not (owner := _NAME.fullmatch(other.name)):
                continue
            with suppress(FileNotFoundError):
                if now - other.lstat().st_mtime < _EXPIRY_SECONDS and not _has_ended(owner):
                    raise UserError(
                        f"{folder} is in use by another process. Wait for that to end. "
                        "If it was killed, try again in a minute."
                    )
                other.unlink()
        yield
    finally:
        heartbeat.stopped.set()
        ours.unlink(missing_ok=True)


class Heartbeat(threading.Thread):
    def __init__(self, path: Path) -> None:
        super().__init__(daemon=True)
        self.path, self.stopped = path, threading.Event()

    def run(self) -> None:
        while not self.stopped.wait(_TOUCH_SECONDS):
            with suppress(OSError):
                os.utime(self.path)


def _host() -> int:
    return crc32(socket.gethostname().encode())


def _has_ended(owner: re.Match[str]) -> bool:
    """That can be known only on its own machine."""
    if int(owner["host"]) != _host():
        return False
    try:
        os.kill(int(owner["pid"]), 0)  # sends nothing
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
