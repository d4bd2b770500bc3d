"""A folder from elsewhere is safe to open, and a model is safe to share."""

import json
import shutil
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from support import train, train_all, write_table

import runner
from runner.store import trust

pytestmark = pytest.mark.usefixtures("blank_pictures")

MINE = """
import pathlib, torch
pathlib.Path(__file__).with_name("imported").touch()
Net = torch.nn.Linear
"""
CUSTOM = "model=custom", "model._target_=mine.Net"
GROUPS = "model", "loss", "optimizer", "scheduler", "dataset"
QUICK = "train.epochs=2", "optimizer.lr=0.01"
X = np.random.default_rng(0).normal(size=(2, 40)).round(6)


def table():
    return write_table("t.csv", a=X[0], b=X[1], y=(X[0] * X[1]).round(6))


def edit_plan(folder, change):
    plan = json.loads((folder / "plan.json").read_text())
    change(plan, plan["runs"][0]["tree"])
    (folder / "plan.json").write_text(json.dumps(plan))


@pytest.fixture
def custom(monkeypatch, tmp_path):
    """A sweep's run with the user's module, seen as by a new process in another directory."""
    for name in ("project", "elsewhere"):
        Path(name).mkdir()
    monkeypatch.chdir("project")
    Path("mine.py").write_text(MINE)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", sys.path[:])
        run = train(*table(), *CUSTOM, *QUICK)
    del sys.modules["mine"]
    Path("imported").unlink()
    monkeypatch.chdir(tmp_path / "elsewhere")
    shutil.copy("../project/t.csv", ".")
    return run.folder


def was_imported():
    return Path("../project/imported").exists() or any("project" in p for p in sys.path[:3])


@pytest.mark.parametrize("part", ["..", "."], ids=["sweep", "run"])
def test_the_users_own_folder_works_when_moved_and_from_anywhere(cli, custom, part):
    shutil.move((custom / part).resolve(), "moved")
    assert cli("predict", "moved", "t.csv")[0] == 0
    assert cli("resume", "moved", "train.epochs=3")[0] == 0
    assert cli("resume", "moved", "train.epochs=4")[0] == 0


def test_the_users_own_model_finds_its_module_by_itself(cli, custom):
    shutil.copy(custom / "model.pt", "best.pt")
    assert cli("predict", "best.pt", "t.csv")[0] == 0


@pytest.mark.parametrize("first", ["predict", "resume", "python"])
def test_code_from_elsewhere_needs_trust_once(cli, refused, custom, change_user, first):
    change_user()
    commands = {
        "predict": ("predict", custom, "t.csv"),
        "resume": ("resume", custom, "train.epochs=3"),
    }
    for command in commands.values():
        message = refused(*command)
        assert "mine.Net" in message and "--trust" in message
    with pytest.raises(runner.UserError, match="trust=True"):
        runner.load(custom).predict("t.csv")
    assert not was_imported()
    if first == "python":
        runner.load(custom, trust=True)
    else:
        assert cli(*commands[first], "--trust")[0] == 0
    assert cli(*commands["predict"])[0] == cli("resume", custom, "train.epochs=4")[0] == 0


def test_a_folder_from_elsewhere_is_reported_without_its_code(cli, custom, change_user):
    change_user()
    assert cli("report", custom)[0] == 0
    assert runner.load(custom).advice and "Try:" not in str(runner.load(custom))
    assert "python -m runner" not in (custom / "report.html").read_text("utf-8").replace(
        "python -m runner report", ""
    )
    assert not was_imported()


def test_a_stored_config_from_elsewhere_needs_trust(cli, refused, custom, change_user, monkeypatch):
    monkeypatch.chdir("../project")
    again = "--config-dir", custom / ".hydra", "train.epochs=0"
    change_user()
    assert "--trust" in refused(*again) and not was_imported()
    assert cli(*again, "--trust")[0] == 0


@pytest.mark.parametrize(
    "addition",
    [
        {"hydra": {"callbacks": {"a": {"_target_": "os.mkdir", "path": "sprung"}}}},
        {"seed": "${oc.decode:${oc.env:SECRET,1}}"},
        {"task": {"name": "../sprung"}},
        {"cluster": {"address": "tcp://127.0.0.1:1"}},
    ],
)
def test_a_stored_config_that_was_changed_needs_trust(refused, addition):
    path = train(*QUICK).folder / ".hydra/config.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | addition))
    assert "--trust" in refused("--config-dir", path.parent)
    assert not Path("sprung").exists()


CODE = {
    **{group: {"name": "custom", "_target_": "mine.Net"} for group in GROUPS},
    "metrics": ["f1", "mine.Net"],
    "rank_by": "mine.Net",
}


@pytest.mark.parametrize("key", CODE)
def test_code_put_into_the_users_own_plan_is_not_run_by_any_command(cli, refused, key):
    Path("mine.py").write_text(MINE)
    folder = train_all(*QUICK, "seed=1,2")[0].folder.parent
    edit_plan(folder, lambda plan, tree: tree.update({key: CODE[key]}))
    assert cli("list", ".")[0] == 0
    sweep = runner.load(folder)
    assert all(map(str, [sweep, *sweep.runs])) and len(sweep.runs[0].predict([[1]])) == 1
    assert "mine.Net" in refused("extend", folder, "seed=3")
    (folder / "0_seed-1/result.json").unlink()
    assert "mine.Net" in refused("resume", folder)
    assert not Path("imported").exists()


def test_a_refusal_names_all_the_code_however_many_arguments_come_first():
    tree = {"model": {**dict.fromkeys("abcdefghijk", 1), "_target_": "a.B"}, "rank_by": "c.d"}
    message = str(trust.refusal(Path(), trust.named_by(tree)))
    assert "model._target_=a.B" in message and "rank_by=c.d" in message


def test_a_name_is_not_taken_for_code():
    tree = {"rank_by": "f1", "metrics": ["mae"], "dataset": {"target": "log_target_1"}}
    assert not trust.named_by(tree)


def test_the_users_code_in_a_strangers_sweep_is_not_sought_at_the_strangers_origin(cli):
    folder = train(*QUICK).folder.parent
    Path("theirs").mkdir()
    Path("mine.py").write_text(MINE)
    edit_plan(folder, lambda plan, tree: plan.update(origin=str(Path("theirs").absolute())))
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/net.yaml").write_text("_target_: mine.Net")
    assert cli("extend", folder, "model=net")[0] == 0
    assert all(len(run.predict([[1]])) == 1 for run in runner.load(folder).runs)
    assert not any(path.endswith("theirs") for path in sys.path)


@pytest.mark.parametrize("place", ["extras", "state_dict"])
def test_a_built_in_model_cannot_set_attributes(place):
    path = train(*QUICK, "model=mlp").folder / "model.pt"
    content = torch.load(path)
    content[place]["training"] = torch.ones(())
    torch.save(content, path)
    with pytest.raises(runner.UserError):
        runner.load(path).predict([[1]])


def test_approved_code_cannot_be_given_other_arguments_or_another_origin(refused, custom):
    original = (custom.parent / "plan.json").read_text()
    for change in (
        lambda plan, tree: tree["model"].update(bias=False),
        lambda plan, tree: plan.update(origin=str(custom)),
    ):
        (custom.parent / "plan.json").write_text(original)
        edit_plan(custom.parent, change)
        assert "--trust" in refused("resume", custom, "train.epochs=3")


def test_code_put_into_the_users_own_model_is_not_run(refused, custom):
    content = torch.load(custom / "model.pt")
    content["model"] |= {"target": "os.mkdir", "options": {"path": "sprung"}}
    torch.save(content, custom / "model.pt")
    assert "--trust" in refused("predict", custom, "t.csv")
    assert not Path("sprung").exists()


def test_a_stored_cluster_is_not_dialled_nor_approved_by_training_without_it(cli, refused):
    folder = train(*QUICK).folder.parent
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        edit_plan(folder, lambda plan, tree: tree["cluster"].update(address=address))
        assert address in refused("resume", folder, "train.epochs=3")
        assert cli("resume", folder, "train.epochs=3", "cluster.address=null")[0] == 0
        assert address in refused("resume", folder, "train.epochs=4")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_data_is_read_only_from_the_working_directory(cli, refused, change_user, monkeypatch):
    folder = train(*table(), *QUICK).folder.parent
    change_user()
    path_before = sys.path[:]
    assert cli("resume", folder, "train.epochs=3")[0] == 0
    Path("inner").mkdir()
    monkeypatch.chdir("inner")
    message = refused("resume", folder, "train.epochs=4")  # not sought at its origin
    assert "t.csv" in message and "--trust" in message
    assert sys.path == path_before
    for path in ("../t.csv", "~/t.csv", str(folder.parent / "t.csv")):
        edit_plan(folder, lambda plan, tree, path=path: tree["dataset"].update(path=path))
        assert "--trust" in refused("resume", folder, "train.epochs=4")
    assert cli("resume", folder, "train.epochs=4", "--trust")[0] == 0


def test_a_folder_cannot_train_on_data_that_its_maker_never_had(refused):
    folder = train(*table(), *QUICK).folder.parent
    edit_plan(folder, lambda plan, tree: plan["runs"][0].update(fingerprint=None))
    assert "--trust" in refused("resume", folder, "train.epochs=3")


@pytest.mark.parametrize(
    "word",
    [
        *("--config-dir", "-cd", "+model._target_=os.abort", "+loss={_target_:os.abort}"),
        *("seed=${oc.env:KEY}", "cluster.address=tcp://a:1", "+hydra.callbacks.a=1"),
        *("hydra/launcher=x", "rank_by=os.abort", "+metrics=[os.abort]", "model=../../theirs"),
        *("dataset.path=/etc/passwd", "dataset.path=a/../../b", "+model@hydra=mlp"),
    ],
)
def test_words_that_are_not_repeated_in_commands(word):
    assert not trust.is_harmless(word)


def test_ordinary_overrides_are_repeated():
    words = "task=table dataset.path=data/a.csv +model.hidden=[8,8] optimizer.lr=logspace(1,2,3)"
    assert all(map(trust.is_harmless, words.split()))


def test_a_read_only_data_folder_stops_nothing(monkeypatch):
    Path("file").touch()
    Path("mine.py").write_text(MINE)
    monkeypatch.setenv("RUNNER_DATA_DIR", "file/data")
    assert len(train(*table(), *CUSTOM, *QUICK).predict("t.csv")) == 40


def leaves(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, torch.Tensor):
        value = value.flatten().tolist()
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


@pytest.mark.parametrize("model", [("model=linear",), ("model=mlp",), CUSTOM])
def test_a_model_holds_no_row_path_or_optimizer_state_and_predicts_alone(cli, model, change_user):
    Path("mine.py").write_text(MINE)
    run = train(*table(), *model, *QUICK, "optimizer=adam", "plot.animate=true")
    content = torch.load(run.folder / "model.pt", weights_only=True)
    numbers = np.array([leaf for leaf in leaves(content) if isinstance(leaf, float)])
    cells = np.loadtxt("t.csv", delimiter=",", skiprows=1).ravel()
    assert not np.isclose(numbers[:, None], cells, rtol=1e-7, atol=0).any()
    weights = leaves([content["state_dict"], content["probe"]])  # the probe's inputs are made up
    assert len(numbers) < len(weights) + 15  # the scaling and the schema
    assert Path.cwd().name.encode() not in (run.folder / "model.pt").read_bytes()

    expected = cli("predict", run.folder, "t.csv")[1]
    change_user()
    Path("shared").mkdir()
    shutil.copy(run.folder / "model.pt", "shared")
    flags = ["--trust"] if model == CUSTOM else []
    assert cli("predict", "shared/model.pt", "t.csv", *flags)[1] == expected
    assert cli("predict", "shared", "t.csv")[1] == expected


def test_a_lone_model_knows_that_it_diverged(refused):
    run = train(*table(), "optimizer.lr=50", "train.epochs=20")
    assert "diverged" in refused("predict", shutil.copy(run.folder / "model.pt", "."), "t.csv")
