"""A folder's lock, on a file system without `flock`."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import train, wait_for

from runner.errors import UserError
from runner.store import folders, leases

fcntl = pytest.importorskip("fcntl")
pytestmark = pytest.mark.usefixtures("blank_pictures")

HOLDER = """
import errno, fcntl, pathlib, sys
from runner.store import folders

def refuse(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock = refuse
with folders.locked(pathlib.Path(sys.argv[1])):
    print("locked", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def without_flock(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)


def test_a_live_job_keeps_others_out_and_a_killed_one_does_not(cli, refused):
    folder = train("train.epochs=2").folder.parent
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, folder], **pipes) as holder:
        assert holder.stdout.readline() == b"locked\n"
        assert "in use by another process" in refused("resume", folder, "train.epochs=3")
        holder.kill()
    assert cli("resume", folder, "train.epochs=3")[0] == 0
    assert not list(folder.glob(".lock*"))


def test_another_machines_job_counts_until_it_falls_silent():
    theirs = Path(f".lock-1-999999999-{'0' * 32}")
    theirs.touch()
    with pytest.raises(UserError, match="try again in a minute"), folders.locked(Path()):
        pass
    os.utime(theirs, (0, theirs.stat().st_mtime - 61))
    with folders.locked(Path()):
        assert not theirs.exists()


def test_a_live_job_keeps_its_lease_fresh(monkeypatch):
    monkeypatch.setattr(leases, "_TOUCH_SECONDS", 0.01)
    with folders.locked(Path()):
        (ours,) = Path().glob(".lock-*")
        os.utime(ours, (0, 0))
        wait_for(lambda: ours.stat().st_mtime > 0)


def test_other_files_of_such_names_stay():
    Path(".lock-notes").touch()
    os.utime(".lock-notes", (0, 0))
    with folders.locked(Path()):
        assert Path(".lock-notes").exists()
