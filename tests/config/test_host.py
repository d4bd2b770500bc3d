"""Hydra's globals belong to the program that calls runner, and its private API to one file."""

import ast
import subprocess
import sys
from pathlib import Path

from support import ROOT

from runner.config.compose import Composer
from runner.sweeps.request import Request

HOST = """
import logging
from dataclasses import dataclass
import hydra, runner
from hydra import version
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime
from omegaconf import OmegaConf

@dataclass
class Schema:
    width: int = 3

ConfigStore.instance().store(name="config", node=Schema)
ConfigStore.instance().store(group="loss", name="l1", node=Schema)

def state():
    return (
        repr(ConfigStore.instance().repo), version.getbase(), GlobalHydra.instance().hydra,
        HydraConfig.get().runtime.output_dir, JobRuntime().get("name"),
        logging.root.level, logging.root.handlers[:], OmegaConf.create({"a": "${now:%Y}"}).a,
    )

@hydra.main(config_path=None, config_name="config", **VERSION)
def main(config):
    OmegaConf.register_new_resolver("now", lambda pattern: "the host's", replace=True)
    logging.root.addHandler(logging.FileHandler("host.txt", mode="w"))
    before = state()
    for more in ([], ["+hydra.job.env_set.A=b"]):
        run = runner.run("train.epochs=1", "model=custom", "model._target_=mine.net", *more)
        assert run.status == "finished" and state() == before
    logging.info("still heard")

main()
"""


def test_a_host_program_keeps_its_hydra_and_its_logging():
    Path("mine.py").write_text("import torch\ndef net():\n    return torch.nn.Linear(1, 1)")
    version = '({"version_base": "1.2"} if hydra.__version__ < "1.4" else {})'
    Path("host.py").write_text(HOST.replace("VERSION", version))
    done = subprocess.run([sys.executable, "host.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert Path("host.txt").read_text() == "still heard\n"


def test_the_users_experiment_wins_over_a_built_in_one_of_its_name():
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/lr_sweep.yaml").write_text(
        "# @package _global_\ndefaults: [{override /task: plane}]\nseed: 9"
    )
    (run,) = Request.read(Composer(), ["experiment=lr_sweep"], False).grid()
    assert (run.tree["task"]["name"], run.tree["seed"]) == ("plane", 9)


def private_uses(path):
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    imported = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            imported += [f"{node.module}.{alias.name}" for alias in node.names]
    theirs = [name for name in imported if name.split(".")[0] in ("hydra", "omegaconf")]
    if not theirs and "runner.config.compose" not in " ".join(imported):
        return []
    names = [node.arg for node in nodes if isinstance(node, ast.keyword) and node.arg]
    for node in nodes:
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
            names.append(node.attr)
    private = [name for name in names if name.startswith("_") and not name.endswith("_")]
    return private + [name for name in theirs if "._" in name]


def test_one_file_uses_hydras_private_api():
    sources = [*(ROOT / "runner").rglob("*.py"), *(ROOT / "hydra_plugins").rglob("*.py")]
    users = [path.relative_to(ROOT).as_posix() for path in sources if private_uses(path)]
    assert users == ["runner/config/internals.py"]
