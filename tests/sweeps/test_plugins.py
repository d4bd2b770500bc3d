import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import assert_same_histories, own_experiment, read_csv, shell, train_all

import runner

pytestmark = pytest.mark.usefixtures("blank_pictures")


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_other_launchers_leave_normal_folders(cli, launcher):
    sweep = *own_experiment(), "train.steps=15", "optimizer.lr=logspace(0.01,0.1,2)"
    call = shell if launcher == "joblib" else cli  # joblib's workers would outlive the test
    status, _, err = call("-m", *sweep, f"hydra/launcher={launcher}", "hydra.sweep.dir=s")
    assert status == 0, err
    assert len(read_csv("s/summary.csv")) == 2
    assert_same_histories("s", train_all(*sweep)[0].folder.parent, 1e-4)
    assert "torch" in runner.load("s").best.code["packages"]


@pytest.mark.filterwarnings("ignore")  # Optuna's own deprecations
def test_optuna_searches_a_groups_rate_in_steps():
    key = "optimizer.groups.0.lr_scale"
    sweep = runner.sweep(
        *(*own_experiment(), "train.steps=5", "optimizer.groups=[{match:'head.*',lr_scale:1}]"),
        *(f"{key}=interval(1,10)", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=4"),
    )
    assert len({run.score() for run in sweep.runs}) == 4 and list(sweep.verdict["best"]) == [key]


@pytest.mark.filterwarnings("ignore")  # Optuna's own deprecations
def test_optunas_batches_stack_and_see_the_ranking_loss(monkeypatch):
    from runner.runs.stack import Stack

    sizes = []
    monkeypatch.setattr(
        Stack,
        "absorb",
        lambda self, *args, real=Stack.absorb: sizes.append(len(self.runs)) or real(self, *args),
    )
    sweep = runner.sweep(
        *("task=plane", "train.epochs=50", "optimizer.lr=tag(log,interval(1e-7,1e-3))"),
        *("hydra/sweeper=optuna", "hydra.sweeper.n_trials=12", "hydra.sweeper.n_jobs=6"),
        "hydra.sweeper.sampler.seed=0",
    )
    found = yaml.safe_load((sweep.folder / "optimization_results.yaml").read_text())
    assert (sizes, len(sweep.runs)) == ([6, 6], 12)
    assert (found["best_value"], found["best_params"]) == (
        sweep.best.score(),
        sweep.verdict["best"],
    )


def test_hydras_job_settings_are_honoured(cli):
    Path("mine.py").write_text(
        "import os, torch\ndef net():\n"
        "    open(os.environ.get('NOTE', os.devnull), 'w').close()\n"
        "    return torch.nn.Linear(1, 1)"
    )
    settings = (
        "model=custom",
        "model._target_=mine.net",
        "hydra.job.chdir=true",
        "+hydra.job.env_set.NOTE=note",
    )
    assert cli(*settings, "hydra.run.dir=r")[0] == 0
    assert Path("r/note").exists() and runner.load("r").status == "finished"
    runs = train_all("seed=5,6", "hydra.sweep.subdir=s${seed}-${hydra.job.num}")
    assert [run.folder.name for run in runs] == ["s5-0", "s6-1"]


@pytest.mark.skipif(os.name != "posix", reason="needs bash")
def test_bash_completes_options():
    script = (
        'eval "$(sgd-runner -sc install=bash)"; COMP_LINE="sgd-runner task=p" COMP_CWORD=1; '
        'hydra_bash_completion; echo "${COMPREPLY[@]}"'
    )
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script], env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    assert done.stdout.split() == ["task=plane"]


@pytest.mark.filterwarnings("ignore")  # Optuna's own deprecations
def test_a_custom_search_space_gives_settings():
    Path("space.py").write_text(
        "def rates(config, trial):\n"
        "    trial.suggest_float('optimizer.lr', 1e-3, 0.1, log=True)\n"
        "    if trial.number == 3:\n"
        "        trial.suggest_float('optimizer.momentum', 0.1, 0.2)\n"
    )
    sweep = runner.sweep(
        *("train.epochs=5", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=4"),
        "hydra.sweeper.custom_search_space=space.rates",
    )
    rows = read_csv(sweep.folder / "summary.csv")
    assert len({row["optimizer.lr"] for row in rows}) == 4
    assert sorted(float(row["optimizer.momentum"]) > 0 for row in rows) == [0, 0, 0, 1]
    assert "repeats" not in str(sweep)
