import json
from pathlib import Path

import pytest

import runner

pytestmark = pytest.mark.usefixtures("blank_pictures")

MODULE = """
import json, logging, torch
from hydra.core.hydra_config import HydraConfig
from hydra.utils import get_original_cwd
log = logging.getLogger(__name__)

def net(width=1):
    job = HydraConfig.get()
    log.info("built with width %d", width)
    log.debug("in detail")
    seen = [job.job.name, job.job.get("num"), list(job.overrides.task), get_original_cwd()]
    with open(f"{job.runtime.output_dir}/seen.json", "w") as file:
        json.dump(seen, file)
    return torch.nn.Sequential(torch.nn.Linear(1, width), torch.nn.Linear(width, 1))
"""
MINE = ["model=custom", "model._target_=mine.net", "train.epochs=1"]


def test_users_code_sees_its_job_and_is_logged(cli):
    Path("mine.py").write_text(MODULE)
    status, out, _ = cli(*MINE, "hydra.run.dir=r", "hydra.job.name=named", "hydra.verbose=mine")
    assert status == 0 and "[mine][INFO] - built with width 1" in out
    assert json.loads(Path("r/seen.json").read_text()) == ["named", None, MINE, str(Path.cwd())]
    assert "[mine][DEBUG] - in detail" in Path("r/named.log").read_text()

    Path("r/seen.json").unlink()
    assert runner.resume("r", "train.epochs=2").status == "finished"
    assert json.loads(Path("r/seen.json").read_text())[0] == "named"


def test_a_run_without_users_code_has_no_log():
    assert not list(runner.run("train.epochs=1").folder.glob("*.log"))


def test_a_refused_launch_leaves_no_folder(refused):
    Path("mine.py").write_text(MODULE)
    assert "nothing" in refused(*MINE, "+model.nothing=1", "hydra.run.dir=a/b/c")
    assert not Path("a").exists()
