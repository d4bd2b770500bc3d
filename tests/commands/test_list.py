import json
import os
import shutil
from pathlib import Path

import pytest
from support import ROOT

import runner

pytestmark = pytest.mark.usefixtures("blank_pictures")

OLD = ROOT / "tests/fixtures/format1"


def lines_by_folder(out):
    return {Path(line.split()[2]).name: line for line in out.splitlines()[1:]}


def test_a_line_says_what_was_run_on_which_data_and_how_it_went(cli):
    shutil.copytree(OLD, "outputs/old")
    sweep = runner.sweep("task=plane", "optimizer.lr=1e-6,1e-5,1", "hydra.sweep.dir=outputs/a/new")
    shutil.copytree(sweep.best.folder, "outputs/kept")
    os.utime("outputs/old/sweep/plan.json", (1e9, 1e9))
    status, out, _ = cli("list")
    lines = lines_by_folder(out)
    assert status == 0 and lines.keys() == {"run", "sweep", "new", "kept"}
    assert out.splitlines()[1] == lines["sweep"] and "2001-09-0" in lines["sweep"]
    assert "table.csv: price" in lines["sweep"] and "2 runs" in lines["sweep"]
    assert f"val_loss {runner.load('outputs/old/run').score():.4g}" in lines["run"]
    for words in ("3 runs, 1 diverged", "lr=1e-6,1e-5,1", f"train_loss {sweep.best.score():.4g}"):
        assert words in lines["new"]
    assert "badly scaled" in lines["kept"]

    # Neither a sweep's runs nor the rest of its plan is read.
    plan = Path("outputs/a/new/plan.json")
    plan.write_bytes(plan.read_bytes()[:-100])
    for run in sweep.runs:
        shutil.rmtree(run.folder)
    assert lines_by_folder(cli("list")[1])["new"].split()[2:] == lines["new"].split()[2:]


@pytest.mark.parametrize("file", ["plan.json", "verdict.json"])
@pytest.mark.parametrize("content", ["", "[]", '{"format": 1}', '{"format": 99}', "[" * 10**5])
def test_a_damaged_folder_spoils_only_its_own_line(cli, file, content):
    shutil.copytree(OLD, "outputs")
    Path("outputs/sweep", file).write_text(content)
    status, out, _ = cli("list")
    lines = lines_by_folder(out)
    assert status == 0 and "unreadable" in lines["sweep"] and "val_loss" in lines["run"]


def test_runs_are_found_among_foreign_files(cli):
    shutil.copytree(OLD / "run", "work/deep/run")
    Path("work/deep/run/result.json").unlink()
    Path("work/plan.json").write_text(json.dumps({"terraform_version": "1"}))
    Path("work/loop").symlink_to(Path("work").absolute())
    assert "unfinished" in lines_by_folder(cli("list", "work")[1])["run"]


def test_nothing_to_list(cli, refused):
    assert cli("list")[:2] == (0, "There are no runs under outputs.\n")
    assert "no folder nowhere" in refused("list", "nowhere")


@pytest.mark.parametrize("name", ["run", "sweep"])
def test_an_extension_that_was_stopped_shows_as_unfinished(cli, monkeypatch, name):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.chdir(shutil.copytree(OLD, "old"))
    monkeypatch.setattr("runner.sweeps.training.Sweep.train", interrupt)
    assert cli("resume", name, "train.epochs=50")[0] == 130
    assert "unfinished" in cli("list", name)[1]
