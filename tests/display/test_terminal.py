import io
import random
import re
import shlex
import sys
from pathlib import Path

import pytest
from own_experiment import EXPERIMENT, OBJECTIVE
from support import write_table

import runner
from runner.analysis.result import Result
from runner.display import grids, terminal
from runner.display.text import amended, plain, table
from runner.errors import shell_word
from runner.parts.metrics import Scale

pytestmark = pytest.mark.usefixtures("blank_pictures")


def test_any_metric_is_shown_with_its_guess():
    result = Result(
        "finished",
        metrics={"train_loss": 1.0, "val_loss": 2.0, "train_my_cost": 3.0, "val_my_cost": 4.0},
        baseline={"val_my_cost": 5.0},
        rows={"train": 5, "val": 5},
        scales={"my_cost": Scale("My cost", False, "euros")},
    )
    assert grids.score_rows(result)[1:] == [["loss", 1, 2, None], ["My cost", 3, 4, 5]]


@pytest.mark.parametrize("dataset", ["splits", "Endless"])
def test_a_users_experiment_is_summed_up_by_step_with_only_what_is_known(cli, dataset):
    Path("mine.py").write_text(EXPERIMENT)
    status, out, _ = cli(*OBJECTIVE, f"dataset._target_=mine.{dataset}", "hydra.run.dir=run")
    scores = runner.load("run").metrics
    assert status == 0 and re.search(r"step +train_loss .*train_size", out)
    assert re.search(rf"\n  size +{scores['train_size']:.6g}", out)
    assert "guess" not in out and "epoch" not in out and ("Rows:" in out) == (dataset == "splits")
    assert [path.name for path in Path("run").glob("*.png")] == ["loss.png"]
    assert "guess" not in runner.load("run")._repr_html_()


def test_a_sweep_says_why_it_did_not_stack_and_what_a_users_module_got(cli):
    Path("mine.py").write_text(EXPERIMENT)
    table = write_table("t.csv", a=range(40), b=[3, 1, 4, 1] * 10, y=["yes", "no"] * 20)
    own = "model=custom", "model._target_=mine.model", "callbacks=[mine.log]", "loss=cross_entropy"
    _, out, err = cli("-m", *table, *own, "train.epochs=1", "optimizer.lr=0.1,0.01")
    assert "2 runs trained one by one, because callbacks" in out, err
    assert "mine.model gets the inputs encoded and standardized" in out


def test_a_pruned_run_says_when():
    result = Result("pruned", steps=30, unit="step")
    assert terminal.diagnosis(result, None, None) == [
        "Pruned. Other settings were ahead at step 30."
    ]


def test_a_large_table_fits_the_terminal_and_says_where_the_rest_is():
    rows = [["n" * 60, *(f"class {i}" for i in range(40))]] + [["a", *[1 / 3] * 40]] * 90
    lines = grids.fitted(rows, "result.json")
    assert max(map(len, lines)) <= 100 and len(lines) < 25
    assert "70 more in result.json" in lines[-3] and "more columns" in lines[-1]


def test_zero_has_no_sign():
    assert table([[-0.0]]) == ["  0"]


def test_wide_characters_line_up():
    assert table([["面积", 1], ["area", 2]]) == ["  面积  1", "  area  2"]


@pytest.mark.parametrize(
    ("encoding", "printed"),
    [("ascii", "R2 +/- \\u9762"), ("cp936", "R2 ± 面"), ("utf-8", "R² ± 面")],
)
def test_text_fits_the_terminals_encoding(monkeypatch, encoding, printed):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    assert plain("R² ± 面") == printed


def test_an_amended_key_keeps_its_plus():
    given = ["+a=1,2", "++b=1", "c=1", "~d", "hydra.sweep.dir=s"]
    assert amended(given, ["a=4", "b=2", "c=2", "d=2"]) == ["+a=4", "++b=2", "c=2", "d=2"]


def test_any_word_survives_a_posix_shell():
    rng = random.Random(0)
    for _ in range(300):
        word = "".join(rng.choices("a =[(*'\"$`\\!%&é", k=rng.randrange(6)))
        assert shlex.split(shell_word(word, windows=False)) == [word]
    assert shell_word("a=$HOME", windows=False) == "'a=$HOME'"


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        ("lr=logspace(1,2,3)", '"lr=logspace(1,2,3)"'),
        ("target='a & b'", "\"target='a & b'\""),
        (r"outputs\linear", r"outputs\linear"),
        ("my runs\\", '"my runs\\\\"'),
        ('a="b"', '"a=""b"""'),
        ("a %PATH% b", '"a "^%"PATH"^%" b"'),
    ],
)
def test_words_for_cmd_exe(word, quoted):
    assert shell_word(word, windows=True) == quoted


def test_tensorboard_is_never_asked_to_hold_too_many_files_open():
    def curves(folder):
        return terminal.places(Path(folder))[1].partition("tensorboard ")[2]

    Path("outputs/small").mkdir(parents=True)
    assert curves("outputs/small") == "--logdir outputs"
    for run in range(250):
        Path(f"outputs/big/{run}").mkdir(parents=True)
        Path(f"outputs/big/{run}/events.out.tfevents.1.runner").touch()
    assert curves("outputs/small") == f"--logdir {Path('outputs/small')}"
    assert curves("outputs/big") == f"--logdir {Path('outputs/big')} --load_fast=false"
