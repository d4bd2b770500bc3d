import io
import json
import pickle
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from support import curve, planned, read_events, train, train_all
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

import runner
from runner.store import events, files, folders


def test_tensorboard_reads_back_every_history_column():
    run = runner.run("task=blobs", "dataset=moons", "train.epochs=20000", "train.log_every=100")
    for name in list(run.history)[1:]:
        steps, values = curve(run.folder, events.tag(name))
        assert steps == run.history["epoch"].tolist()
        np.testing.assert_allclose(values, run.history[name], rtol=1e-6)
    tags = read_events(run.folder).Tags()["tensors"]
    assert {"loss/train", "loss/val", "accuracy/test", "lr", "gap", "weight/x1", "fit"} <= set(tags)


def test_hparams_hold_one_type_a_column():
    for run in train_all("task=plane", "train.epochs=5", "optimizer.lr=auto,1e-5"):
        tags = read_events(run.folder).PluginTagToContent("hparams")
        start = HParamsPluginData.FromString(tags["_hparams_/session_start_info"])
        values = {name.strip(): value for name, value in start.session_start_info.hparams.items()}
        assert values["optimizer.lr"].number_value == run.lr
        assert values["loss"].string_value == "mse"


def test_a_reader_that_saw_old_events_drops_them(tmp_path):
    events.replace(tmp_path, events.curves({"epoch": np.arange(5.0), "lr": np.ones(5)}))
    (old,) = tmp_path.iterdir()
    content = old.read_bytes()
    events.replace(tmp_path, events.curves({"epoch": np.arange(3.0), "lr": np.zeros(3)}))
    old.write_bytes(content)
    assert curve(tmp_path, "lr") == ([0, 1, 2], [0, 0, 0])


def test_the_stored_config_repeats_the_run(cli):
    run = train("task=multivariate", "seed=4", "optimizer=momentum")
    assert "seed=4" in yaml.safe_load((run.folder / ".hydra/overrides.yaml").read_text())
    assert cli("--config-dir", run.folder / ".hydra", "hydra.run.dir=again")[0] == 0
    assert runner.load("again").metrics == run.metrics


def test_results_are_strict_json_even_after_divergence():
    text = (train("task=plane", "optimizer.lr=1e30").folder / "result.json").read_text()
    result = json.loads(text, parse_constant=pytest.fail)
    assert (result["format"], result["status"], result["train_loss"]) == (3, "diverged", None)
    assert result["versions"]["torch"].split("+")[0] == torch.__version__.split("+")[0]


def test_simultaneous_launches_get_their_own_folders():
    claimed, together = [], threading.Barrier(8)

    def launch():
        with folders.claim(Path("outputs/task/now"), named=False) as folder:
            claimed.append(folder)
            together.wait(10)

    threads = [threading.Thread(target=launch) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(claimed)) == 8


def test_an_unwritable_place_is_explained(refused):
    Path("file").touch()
    assert "hydra.run.dir" in refused("hydra.run.dir=file/run")


def test_awkward_values_give_short_flat_distinct_names():
    long = "x" * 300
    jobs = planned(
        "task=table", f"dataset.path=a/b.csv,a/b.csv,{long}1,'../=..'", "dataset.features=[a,b],[c]"
    )
    names = [job.name for job in jobs]
    assert len(set(names)) == 8 and all(
        len(name) <= 72 and not set(name) & set("/=[]") for name in names
    )


@pytest.mark.parametrize("stop", [KeyboardInterrupt, OSError])
def test_what_stops_the_writing_of_tensors_is_not_taken_for_a_runs_fault(monkeypatch, stop):
    class Stopping(io.BytesIO):
        def write(self, content):
            if len(content) == 4000:
                raise stop
            return super().write(content)

    monkeypatch.setattr(Path, "open", lambda *_: Stopping())
    with pytest.raises(stop):
        files.write_tensors(Path("a.pt"), {"a": torch.zeros(1000)})


class Trap:
    def __reduce__(self):
        return Path("sprung").touch, ()


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@pytest.mark.parametrize("name", ["model.pt", "result.json", "history.csv", "../plan.json"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2 | 1],
        lambda _: b'{"a": 1}',
        lambda _: pickle.dumps(Trap()),
    ],
)
def test_a_truncated_or_foreign_file_is_named(refused, name, damage):
    folder = train().folder
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    assert Path(name).name in refused("report", folder)
    assert not Path("sprung").exists()


def test_report_imports_no_code_that_a_config_names(cli):
    Path("mine.py").write_text("from torch.nn import Linear")
    run = train("model=custom", "model._target_=mine.Linear")
    Path("mine.py").rename("was.py")
    sys.modules.pop("mine")
    assert cli("report", shutil.move(run.folder, "moved"))[0] == 0
    assert Path("moved/fit.png").exists()
