import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import ROOT, TASKS, read_csv, shell, write_table

import runner

pytestmark = pytest.mark.usefixtures("blank_pictures")

FLAKY = """
import torch
def net(fail=False):
    if fail or torch.initial_seed() == 13:
        raise RuntimeError("unlucky")
    return torch.nn.Linear(1, 1)
"""


def imported_by(*arguments):
    code = "import sys, runner.cli; runner.cli.main(sys.argv[1:]); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    return set(done.stdout.splitlines()[-1].split())


def test_a_run_prints_its_summary_and_nothing_else():
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    status, out, err = shell("task=linear", env=os.environ | ascii_only)
    (folder,) = Path("outputs/linear").iterdir()
    assert (status, err) == (0, "")
    for words in (
        "loss l1",
        "lr=0.01",
        "0.312881",
        "0.57844",
        "0.7",
        str(folder),
        "tensorboard --logdir outputs",
        "Try: ",
    ):
        assert words in out
    assert len(out.splitlines()) < 40


def test_help_teaches(cli):
    status, out, _ = cli("--help")
    assert status == 0 and all(
        word in out for word in (*TASKS, "cross_entropy", "lr_sweep", "logspace", "resume")
    )


def test_only_what_is_needed_is_imported():
    for arguments in ("--help", "optimizer.lr=-1", "loss=bce"):
        assert "hydra" in (modules := imported_by(arguments)) and "torch" not in modules
    assert "torch" in (modules := imported_by("task=logistic"))
    assert not modules & {"pyarrow", "pandas", "scipy", "torch._dynamo", "distributed"}


def test_the_table_stays_short_and_the_flag_goes_anywhere(cli):
    status, out, _ = cli(
        "task=logistic", "-m", "train.epochs=2", "optimizer.lr=logspace(1e-4,1,100)"
    )
    assert status == 0 and len(out.splitlines()) < 40 and "80 more in summary.csv" in out


def test_status_is_1_when_everything_diverges(cli, real_pictures):
    assert cli("task=plane", "optimizer.lr=1")[0] == 1
    status, out, _ = cli("-m", "task=plane", "optimizer.lr=1,2")
    assert status == 1 and "logspace(7.99e-09,7.99e-05,17)" in out


def test_failed_jobs_keep_their_errors_and_spare_the_others(cli, real_pictures):
    Path("flaky.py").write_text(FLAKY)
    sweep = (
        "-m",
        "model=custom",
        "model._target_=flaky.net",
        "+model.fail=true,false",
        "seed=1,13,2",
    )
    status, out, _ = cli(*sweep, "hydra.sweep.dir=s")
    rows = read_csv("s/summary.csv")
    assert status == 1 and out.count("RuntimeError: unlucky") == 4
    assert [row["status"] for row in rows] == ["finished"] * 2 + ["failed"] * 4
    assert "flaky.py" in Path("s", rows[-1]["run"], "error.txt").read_text()


def test_names_cannot_steer_the_terminal(cli, real_pictures):
    status, out, _ = cli(
        *write_table("t.csv", **{"a\x1b[2Jb": np.arange(99) ** 2, "y": np.arange(99) / 2})
    )
    assert status == 0 and "\x1b" not in out and "[2Jb" in out


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_one_progress_bar():
    import pty
    import termios

    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = [
        sys.executable,
        "-m",
        "runner",
        "-m",
        "task=blobs",
        "train.epochs=150000",
        "seed=1,2",
    ]
    assert subprocess.run(command, stderr=terminal, stdout=subprocess.DEVNULL).returncode == 0
    os.set_blocking(reader, False)
    shown = os.read(reader, 65536).decode()
    os.close(reader), os.close(terminal)
    assert "Training 2 runs" in shown and "\n" not in shown


def test_python_takes_frames_and_arrays_repeatedly():
    x = np.random.default_rng(0).normal(size=(50, 2))
    y = x @ [1, 2] + 3
    from_arrays = runner.run(data=(x, y))
    from_frame = runner.sweep(
        "loss=mse,huber", data=pd.DataFrame({"p": y, "a": x[:, 0], "b": x[:, 1]}), target="p"
    )
    assert from_arrays.predict([1, 1]).prediction == pytest.approx([6])
    assert from_frame.predict({"b": [0], "a": [1]}).prediction == pytest.approx([4])
    assert "Best: " in str(from_frame)


def test_a_wheel_runs_the_main_job_from_an_empty_folder(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall("site")
    Path("empty").mkdir()
    code = (
        "import runner; print(runner.__file__, runner.sweep('experiment=lr_sweep').best.diagnosis)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd="empty",
        env={**os.environ, "PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert done.stdout.split() == [str(tmp_path / "site/runner/__init__.py"), "converged"], (
        done.stderr
    )


def test_advice_on_data_from_python_works_in_the_shell(cli):
    run = runner.run("optimizer.lr=100", data=(np.arange(20.0), np.arange(20.0) ** 2))
    (command,) = (line for line in str(run).splitlines() if line.startswith("Try: "))
    status, out, _ = cli(*shlex.split(command)[4:])
    assert status == 0 and "Converged" in out


def test_a_name_with_a_line_break_survives_a_sweep(real_pictures):
    table = write_table("t.csv", **{"Weight\r\n(kg)": np.arange(20), "y": np.arange(20) ** 1.5})
    assert "weight/Weight\r\n(kg)" in runner.sweep(*table, "optimizer.lr=0.1,0.2").best.history


WIDE = """
import torch
def net(width):
    return torch.nn.Sequential(torch.nn.Linear(1, width), torch.nn.Linear(width, 1))
"""


def test_every_printed_command_runs_for_a_key_that_was_added(cli, monkeypatch):
    monkeypatch.setattr("runner.analysis.advice._LEAST_STEPS", 40)  # for speed
    Path("wide.py").write_text(WIDE)
    model = ("model=custom", "model._target_=wide.net", "+model.width=2,4")
    _, out, _ = cli("-m", *model, "train.epochs=3", "hydra.sweep.dir=my sweep")
    commands = re.findall("Try: python -m runner (.*)", out)
    assert len(commands) == 2 and all("+model.width=" in command for command in commands)
    for command in commands:
        status, _, err = cli(*shlex.split(command))
        assert status == 0, err
