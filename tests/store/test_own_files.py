"""runner removes or overwrites only what it wrote, and never follows a link out of its folder."""

import os
import shutil
from pathlib import Path

import pytest
from support import curve, train_all

import runner
from runner.store import files

pytestmark = pytest.mark.usefixtures("blank_pictures")

SWEEP = "task=multivariate", "dataset.rows=30", "train.epochs=3", "seed=1,2"
FAILS = "model=custom", "model._target_=mine.Net", "train.epochs=3"
NET = """
import pathlib, torch
class Net(torch.nn.Linear):
    def forward(self, x):
        assert not (self.training and len(x) > 20 and pathlib.Path("broken").exists()), "broken"
        return super().forward(x)
"""

posix = pytest.mark.skipif(os.name != "posix", reason="makes links and pipes")


def plant(folder, *names):
    """Makes files of the user's, and gives a function that says whether all are intact."""
    paths = [Path(folder, name) for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    return lambda: all(path.is_file() and path.read_text() == "mine" for path in paths)


def test_the_users_files_outlive_a_sweep_its_report_and_its_extension(cli):
    event = "events.out.tfevents.1700000000.laptop"
    before = plant("s", "means/notes.txt", f"means/0/{event}", "means/a/b.csv", "error.txt", event)
    assert cli("-m", *SWEEP, "hydra.sweep.dir=s")[0] == 0
    later = plant("s", "checkpoints/best.pt", "checkpoints/notes.txt", "means/0/notes.txt")
    in_runs = [
        plant(run.folder, "error.txt", "fit.gif", event, "events.out.tfevents.odd", ".hydra/mine")
        for run in runner.load("s").runs
    ]
    assert cli("resume", "s", "train.epochs=5")[0] == cli("report", "s")[0] == 0
    assert before() and later() and all(intact() for intact in in_runs)


@pytest.mark.parametrize("name", ["loss.png", "state.pt", "given-data.npz", "0_seed-1/history.csv"])
def test_a_named_folder_is_refused_if_a_file_is_in_the_way(refused, name):
    intact = plant("s", name)
    assert Path(name).parts[0] in refused("-m", *SWEEP, "hydra.sweep.dir=s")
    assert intact()


def test_a_traceback_spares_the_users_error_txt_and_goes_when_the_run_succeeds(cli):
    Path("mine.py").write_text(NET)
    Path("broken").touch()
    intact = plant("r", "error.txt")
    status, out, _ = cli(*FAILS, "hydra.run.dir=r")
    assert status == 1 and "broken" in Path("r/error.runner.txt").read_text()
    assert "error.runner.txt" in out
    Path("broken").unlink()
    assert cli("resume", "r")[0] == 0
    assert intact() and not Path("r/error.runner.txt").exists()


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reported") / "s"
    return runner.sweep(*SWEEP, f"hydra.sweep.dir={folder}").folder


@pytest.fixture
def sweep(reported):
    return Path(shutil.copytree(reported, "s"))


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@posix
def test_a_backup_made_of_hard_links_stays_as_it_was(cli, sweep):
    shutil.copytree(sweep, "backup", copy_function=os.link)
    before = snapshot("backup")
    for run in runner.load(sweep).runs:
        assert cli("report", run.folder)[0] == 0  # adds the fit to the events
    assert cli("resume", sweep, "train.epochs=5")[0] == 0
    assert snapshot("backup") == before


@posix
@pytest.mark.parametrize("kind", ["link", "pipe"])
def test_links_and_pipes_in_place_of_outputs_are_not_written_through(cli, sweep, kind):
    intact = plant("outside", "precious")
    written = ["*.png", "*.html", "summary.csv", "verdict.json", "events.*", "config.yaml"]
    paths = [path for pattern in written for path in sweep.rglob(pattern)]
    for path in [*paths, sweep / ".report.h.partial"]:
        path.unlink(missing_ok=True)
        os.mkfifo(path) if kind == "pipe" else path.symlink_to(Path("outside/precious").absolute())
    assert cli("report", sweep)[0] == cli("resume", sweep, "train.epochs=5")[0] == 0
    for path in paths:
        if not files.is_plain(path):
            path.unlink()  # TensorBoard's reader would wait on a pipe
    assert intact() and curve(sweep / "means/0", "mean/loss/train")[0] == list(range(6))


@posix
@pytest.mark.parametrize("name", ["0_seed-1", "0_seed-1/.hydra", "checkpoints", "means", "means/0"])
def test_a_linked_folder_is_not_entered(cli, sweep, name):
    (sweep / name).mkdir(exist_ok=True)
    shutil.move(sweep / name, "outside")
    plant("outside", "0123abcd.pt")
    (sweep / name).symlink_to(Path("outside").absolute())
    before = snapshot("outside")
    status, _, err = cli("resume", sweep, "train.epochs=5")
    assert status != 0 and f"{name} is a link" in err
    assert snapshot("outside") == before


@posix
@pytest.mark.parametrize("kind", ["link", "pipe"])
@pytest.mark.parametrize(
    "name",
    [".lock", "plan.json", *(f"0_seed-1/{n}" for n in ("result.json", "history.csv", "state.pt"))],
)
def test_a_link_or_pipe_is_not_read(cli, sweep, name, kind):
    shutil.move(sweep / name, "outside")
    os.mkfifo(sweep / name) if kind == "pipe" else (sweep / name).symlink_to(Path.cwd() / "outside")
    status, _, err = cli("resume", sweep, "train.epochs=5")
    assert status == 2 and name in err


@posix
def test_a_lock_is_not_a_way_to_empty_another_file(refused, sweep):
    intact = plant(".", "precious")
    (sweep / ".lock").unlink()
    os.link("precious", sweep / ".lock")
    assert ".lock" in refused("resume", sweep, "train.epochs=5") and intact()


@pytest.mark.parametrize("name", ["../out", "/tmp", "a/b", "", ".."])
def test_a_plan_cannot_place_a_run_elsewhere(refused, name):
    folder = train_all("train.epochs=1")[0].folder.parent
    plan = files.read_json(folder / "plan.json")
    plan["runs"][0]["name"] = name
    files.write_json(folder / "plan.json", plan)
    assert "plan.json is damaged" in refused("resume", folder)


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    files.write(Path("file"), "old")
    monkeypatch.setattr(os, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        files.write(Path("file"), "new")
    assert snapshot(".") == {Path("file"): b"old"}
