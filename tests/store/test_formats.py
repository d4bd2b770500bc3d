"""Folders that releases wrote. Never write them again: they stand for users' own."""

import io
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from support import ROOT, curve

import runner
from runner import usercode
from runner.config.schema import parse
from runner.store import migrations, old_guesses, trust
from runner.store.plan import Plan
from runner.sweeps.growth import Growth

pytestmark = pytest.mark.usefixtures("blank_pictures")


@pytest.fixture(autouse=True)
def kept(change_user):
    change_user()
    for name in ("format1", "format1-more", "format2", "format3"):
        shutil.copytree(ROOT / "tests/fixtures" / name, name)


def assert_same_table(found, expected):
    expected = pd.read_csv(expected)
    pd.testing.assert_frame_equal(pd.read_csv(found)[expected.columns], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["run", "sweep"])
def test_it_predicts_reports_and_trains_on(cli, real_pictures, name):
    os.chdir("format1")
    status, out, _ = cli("predict", name, "table.csv")
    assert status == 0
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(out)), pd.read_csv(f"{name}-predictions.csv"), atol=1e-5
    )
    assert cli("report", name)[0] == cli("resume", name, "train.epochs=12")[0] == 0
    stored = runner.load(name)
    for run in getattr(stored, "runs", [stored]):
        assert run.epochs == 12 and "scene" not in torch.load(run.folder / "model.pt")


def test_a_model_predicts_by_itself(cli):
    os.chdir("format1")
    out = cli("predict", shutil.copy("run/model.pt", "."), "table.csv")[1]
    assert_same_table(io.StringIO(out), "run-predictions.csv")


def test_a_run_taken_out_of_its_sweep_trains_on():
    os.chdir("format1")
    assert runner.resume(shutil.move("sweep/0_lr-0.01", "alone"), "train.epochs=12").epochs == 12


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize(
    ("folder", "runs"), [("format1-more", "jobs"), ("format2", "runs"), ("format3", "runs")]
)
def test_an_interrupted_sweep_ends_as_an_unbroken_one_did(cli, folder, runs, killed):
    os.chdir(folder)
    names = "0_lr-0.01", "1_lr-0.03"
    if killed:  # only the checkpoint is there, which is then the only way to these numbers
        plan = json.loads(Path("interrupted/plan.json").read_text())
        for run in plan[runs]:
            run["tree"]["seed"] += 1
            shutil.rmtree(f"interrupted/{run['name']}")
        Path("interrupted/plan.json").write_text(json.dumps(plan))
    assert cli("resume", "interrupted")[0] == 0
    for name in names:
        assert_same_table(f"interrupted/{name}/history.csv", f"unbroken-{name}.csv")
    assert not Path("interrupted/checkpoints").exists()


@pytest.mark.parametrize("folder", ["format1-more", "format2", "format3"])
def test_custom_code_needs_trust_once_and_then_goes_on_as_it_did(cli, refused, folder):
    os.chdir(folder)
    assert cli("report", "custom")[0] == 0
    assert "--trust" in refused("predict", "custom", "table.csv")
    out = cli("predict", "custom", "table.csv", "--trust")[1]
    assert_same_table(io.StringIO(out), "custom-predictions.csv")
    assert cli("resume", "custom", "train.epochs=12")[0] == 0
    assert_same_table("custom/history.csv", "custom-12-epochs.csv")


def test_format_2_fills_encodes_and_penalises_as_it_did(cli):
    os.chdir("format2")
    out = cli("predict", "linear/model.pt", "table.csv")[1]
    assert_same_table(io.StringIO(out), "linear-predictions.csv")
    run = runner.resume("linear", "train.epochs=12")
    assert_same_table("linear/history.csv", "linear-12-epochs.csv")
    assert len(run.splits["train"]) == run.rows["train"] and "band" in cli("list", ".")[1]


@pytest.mark.parametrize(
    "run", ["format1-more/custom", "format2/custom", "format2/linear", "format3/custom"]
)
def test_its_config_repeats_it(cli, run):
    folder, name = run.split("/")
    os.chdir(folder)
    assert cli("--config-dir", f"{name}/.hydra", "--trust", "hydra.run.dir=again")[0] == 0
    assert_same_table("again/history.csv", f"{name}/history.csv")
    assert cli("--config-dir", "again/.hydra", "hydra.run.dir=third")[0] == 0
    stored = runner.load(name).config
    if folder == "format1-more":  # which guessed what its loss takes
        stored["loss"] |= {"outputs": "amounts", "per_class": False}
    assert runner.load("third").config == stored


def test_a_sweep_in_steps_goes_on_with_its_augmentation_and_its_callback(cli):
    os.chdir("format3")
    assert cli("report", "steps")[0] == cli("resume", "steps", "--trust")[0] == 0
    for run in runner.load("steps").runs:
        assert_same_table(run.folder / "history.csv", f"unbroken-steps-{run.folder.name}.csv")
        assert curve(run.folder, "head")[0] == [0, 20, 40, 50]


def test_a_model_finds_its_frozen_tensors(cli):
    os.chdir("format3")
    assert cli("export", "frozen", "whole.pt")[0] == 0
    for model in ("frozen", "whole.pt"):
        out = cli("predict", model, "table.csv", "--trust")[1]
        assert_same_table(io.StringIO(out), "frozen-predictions.csv")


def test_an_old_loss_of_the_users_has_its_meaning_without_a_model_to_show_it():
    os.chdir("format1-more")
    shutil.copytree("custom", "again", ignore=lambda _, names: set(names) - {"plan.json"})
    runner.resume("again", trust=True)
    assert_same_table("again/history.csv", "custom/history.csv")


def test_what_an_old_format_guessed_outlasts_resuming_and_reaches_added_runs():
    os.chdir("format2")
    content = torch.load("custom/model.pt")
    content["scaling"] |= {"y_shift": 0.0, "y_scale": 1.0}
    torch.save(content, "custom/model.pt")
    plan = Plan.read(Path("custom"))
    plan.approve()
    growth = Growth(Path("custom"), plan, Path.cwd())
    assert growth.by(["seed=1"]).runs[1].config.dataset.target_scaling == "none"
    torch.save(content | {"format": 3}, "custom/model.pt")  # a later model shows no guess
    old_guesses.keep(Path("custom"), plan.runs)
    assert plan.runs[0].config.dataset.target_scaling is None


def test_an_old_nested_target_still_reaches_the_users_code_as_a_dict():
    tree = json.loads(Path("format2/custom/plan.json").read_text())["runs"][0]["tree"]
    tree["model"] |= {"layer": {"_target_": "torch.nn.Tanh"}}
    options = parse(migrations.config(tree, 2)).model.options
    assert usercode.arguments("model", options) == {"layer": {"_target_": "torch.nn.Tanh"}}


def test_runs_added_to_an_old_sweep_have_its_meaning():
    os.chdir("format1")
    stored = runner.load("sweep").runs[0].config["dataset"]
    runner.extend("sweep", "scheduler=step", trust=True)  # which rewrites the plan
    runs = runner.extend("sweep", "dataset.seed=1").runs
    assert len(runs) == 8 and (stored["missing"], stored["test_seed"]) == ("drop", None)
    for run in runs:
        assert run.config["dataset"] | {"seed": 0} == stored
    assert len({tuple(run.splits["test"]) for run in runs if run.splits_file}) == 2


def test_an_old_cosine_falls_once_an_epoch():
    os.chdir("format2")
    path = Path("linear/plan.json")
    plan = json.loads(path.read_text())
    plan["runs"][0]["tree"]["scheduler"]["name"] = "cosine"
    path.write_text(json.dumps(plan))
    assert Plan.read(path.parent).runs[0].config.scheduler.interval == "epoch"


def test_an_old_run_is_split_at_random_and_its_function_keeps_its_arguments():
    tree = json.loads(Path("format2/custom/plan.json").read_text())["runs"][0]["tree"]
    tree["dataset"] = {"_target_": "mine.rows", "rules": 2, "time": 5}
    dataset = migrations.config(tree, 2)["dataset"]
    assert (dataset["group"], dataset["time"], dataset["arguments"]) == (False, False, {"time": 5})


def test_what_was_trusted_stays_so():
    """With the digests that 0.2.0 remembers, of a config that the migration changes."""
    path = Path("format2/custom/plan.json")
    plan = json.loads(path.read_text())
    (run,) = plan["runs"]
    run["tree"]["dataset"] = {"_target_": "mine.rows", "rules": 1, "totals": 3, "size": None}
    run["overrides"].append("dataset.rules=1")
    path.write_text(json.dumps(plan))
    assert not Plan.read(path.parent).is_approved()
    launch = plan["arguments"], plan["flags"], [run["overrides"]], plan["job_settings"]
    trust.remember(trust.claim(plan["origin"], *launch))
    trust.remember(trust.claim(plan["origin"], trust.named_by(run["tree"]), run["fingerprint"]))
    migrated = Plan.read(path.parent)
    dataset = migrated.runs[0].tree["dataset"]
    assert migrated.trusted and dataset["arguments"] == {"totals": 3} and "size" not in dataset


@pytest.mark.parametrize("override", ["dataset.rules=1", "+dataset.rules=2"])
def test_a_new_run_has_no_rules(refused, override):
    assert "dataset.missing=drop" in refused(override)


def test_a_diverged_model_is_known_as_such(refused):
    os.chdir("format1-more")
    assert "diverged" in refused("predict", "diverged/model.pt", "table.csv")


def test_a_later_format_asks_for_an_upgrade(refused):
    path = Path("format1/run/result.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert "Upgrade runner" in refused("report", "format1/run")
