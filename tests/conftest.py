import compileall
import io
import math
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import quick_hydra
import torch
from PIL import Image

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    """Each test works in its own folder, and takes its modules with it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "argv", sys.argv[:])
    yield
    for path in tmp_path.rglob("*.py"):
        if str(getattr(sys.modules.get(path.stem), "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[path.stem]


@pytest.fixture(autouse=True, scope="session")
def data_folder(tmp_path_factory):
    """What tests trust stays out of the user's own data folder, in subprocesses too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUNNER_DATA_DIR", str(tmp_path_factory.mktemp("user-data")))
        yield


@pytest.fixture(autouse=True, scope="session")
def less_repeated_work():
    """Of Hydra's, and of each subprocess, where Python is set to write no bytecode itself."""
    compileall.compile_dir(Path(__file__).parents[1] / "runner", quiet=2)
    with pytest.MonkeyPatch.context() as patch:
        quick_hydra.install(patch)
        yield


@pytest.fixture
def change_user(monkeypatch, tmp_path_factory):
    """After each call, the folders made so far count as coming from elsewhere."""
    return lambda: monkeypatch.setenv("RUNNER_DATA_DIR", str(tmp_path_factory.mktemp("user-data")))


@pytest.fixture
def blank_pictures(request, monkeypatch):
    """For tests of other things, as painting takes longer than a small run trains."""
    if "real_pictures" not in request.fixturenames:
        blank = io.BytesIO()
        Image.new("RGB", (1, 1)).save(blank, "png")
        paint = "runner.display.painter.paint"
        monkeypatch.setattr(paint, lambda orders: [blank.getvalue()] * len(orders))


@pytest.fixture
def real_pictures():
    """Excepts a test from its file's `blank_pictures`."""


@pytest.fixture
def short_slices(monkeypatch):
    """Training pauses at least every 33 steps, which is in the middle of an epoch."""
    monkeypatch.setattr("runner.runs.trainer._SLICE_SECONDS", 0)
    monkeypatch.setattr("runner.runs.slices._OVERHEAD", math.inf)
    monkeypatch.setattr(
        "runner.training.stepper.Stepper.chunk_end", lambda self, *_: (self.step // 33 + 1) * 33
    )


@pytest.fixture
def interrupted_from(short_slices, monkeypatch):
    """In this context, Ctrl-C comes at a stack's first pause from the given step on."""
    from runner.runs.stack import Stack

    @contextmanager
    def context(step):
        def absorb(stack, trained, real=Stack.absorb):
            real(stack, trained)
            if stack.step >= step and not stack.done:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(Stack, "absorb", absorb)
            patch.setattr("runner.parallel.sharing.cores", lambda: 1)
            yield

    return context


@pytest.fixture
def cli(capsys):
    """Runs a command line in this process. Gives its status, output and errors."""
    from runner.cli import main

    def call(*arguments):
        status = main(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def refused(cli, tmp_path):
    """Checks that a command is refused cleanly, and gives the message."""

    def call(*arguments):
        before = set(tmp_path.rglob("*.json"))
        had_outputs = (tmp_path / "outputs").exists()
        status, out, err = cli(*arguments)
        assert (status, out) == (2, ""), err
        assert err.startswith("Error: ")
        assert set(tmp_path.rglob("*.json")) == before
        assert (tmp_path / "outputs").exists() == had_outputs
        return err

    return call
