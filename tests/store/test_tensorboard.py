"""Real TensorBoard servers, with the default loader and with the Python one."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from support import curve, planned, train_all, wait_for

import runner
from runner.analysis.result import Result
from runner.store import tensorboard
from runner.store.runs import Writer

BROWSERS = "chromium", "chromium-browser", "google-chrome"
CHROMIUM = next(filter(None, map(shutil.which, BROWSERS)), None)
OVERFITS = (
    "task=blobs dataset=moons model=mlp optimizer=adam train.epochs=150 train.patience=100 "
    "dataset.val=0.85 dataset.test=0.1 dataset.noise=0.4 optimizer.lr=0.001,0.01,0.1"
)
SCORE = "(ranking score)"


class Board:
    def __init__(self, server):
        found = (re.search(r"http://127\S+/", line) for line in server.stderr)
        self.url = next(filter(None, found))[0]

    def ask(self, path, body=None, **query):
        request = Request(f"{self.url}data/plugin/{path}?{urlencode(query)}")
        if body is not None:
            request.data = json.dumps(body).encode()
            request.add_header("Content-Type", "text/plain")
        with build_opener(ProxyHandler({})).open(request) as reply:
            return json.load(reply)

    def steps(self, run):
        if "loss/train" not in self.ask("scalars/tags").get(run, ()):
            return []
        return [step for _, step, _ in self.ask("scalars/scalars", run=run, tag="loss/train")]

    def rows(self, prefix):
        """Of HParams, by name: the settings and the scores."""
        statuses = [f"STATUS_{name}" for name in ("UNKNOWN", "SUCCESS", "FAILURE")]
        query = {"allowedStatuses": statuses, "sliceSize": 100}
        rows = {}
        for row in self.ask("hparams/session_groups", query)["sessionGroups"]:
            scores = {each["name"]["tag"]: each["value"] for each in row["metricValues"]}
            if row["name"].startswith(prefix):
                rows[row["name"]] = row["hparams"] | scores
        return rows


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """A week's work: two sweeps and a run, which differ in many settings."""
    logs = tmp_path_factory.mktemp("logs")
    runner.sweep(*OVERFITS.split(), f"hydra.sweep.dir={logs}/stops")
    repeats = "task=multivariate", "dataset.val=0.2", "train.epochs=5", "seed=1,2,3"
    runner.sweep(*repeats, "optimizer.lr=0.001,0.003,99", f"hydra.sweep.dir={logs}/repeats")
    runner.run("task=plane", "train.epochs=5", f"hydra.run.dir={logs}/single")
    return logs


@pytest.fixture(scope="module")
def boards(logs):
    command = [sys.executable, "-m", "tensorboard.main", f"--logdir={logs}", "--host=127.0.0.1"]
    command += ["--port=0", "--reload_interval=1"]
    with ExitStack() as stack:
        servers = {}
        for loader, flags in {"default": [], "python": ["--load_fast=false"]}.items():
            server = subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, text=True)
            servers[loader] = stack.enter_context(server)
            stack.callback(server.kill)
        boards = {loader: Board(server) for loader, server in servers.items()}
        for board in boards.values():
            wait_for(lambda b=board: sum("(run finished)" in r for r in b.rows("").values()) == 7)
        yield boards


@pytest.fixture(params=["default", "python"])
def board(request, boards):
    return boards[request.param]


def test_hparams_has_the_saved_models_scores_and_the_verdicts_winner(logs, board):
    sweep, rows = runner.load(logs / "stops"), board.rows("stops")
    by_last_epoch = min(sweep.runs, key=lambda run: run.history["val_loss"][-1])
    assert by_last_epoch.folder != sweep.best.folder  # or this would prove nothing
    assert min(rows, key=lambda name: rows[name][SCORE]) == f"stops/{sweep.best.folder.name}"
    for run in sweep.runs:
        row = rows[f"stops/{run.folder.name}"]
        assert (row["(saved model)/epoch"], row["[ranked by]"]) == (run.best_epoch, "val_loss")
        for name, value in run.metrics.items():
            assert row[f"(saved model)/{name}"] == pytest.approx(value)


def test_repeats_share_a_row_with_the_verdicts_mean(logs, board):
    verdict = runner.load(logs / "repeats").verdict
    scored = [row for row in board.rows("repeats").values() if SCORE in row]
    best = min(scored, key=lambda row: row[SCORE])
    assert len(scored) == 2 and best["optimizer.lr"] == verdict["best"]["optimizer.lr"]
    assert best[SCORE] == pytest.approx(verdict["mean"])
    (entry,) = board.ask("text/text", run="repeats", tag="verdict")
    assert f"Best: optimizer.lr={best['optimizer.lr']}" in entry["text"]


def test_a_diverged_run_has_its_status_and_no_number_that_flattens_an_axis(logs, board):
    (row,) = (row for row in board.rows("repeats").values() if row["optimizer.lr"] == 99)
    start = runner.load(logs / "repeats").best.history["train_loss"][0]
    assert (row["(status)"], row["(run finished)"]) == ("diverged", 0)
    assert SCORE not in row and row["loss/train"] < 10 * start


def test_running_servers_follow_live_curves_and_a_resume(logs, boards):
    def all_show(steps):
        wait_for(lambda: all(board.steps("live") == steps for board in boards.values()), 20)

    (run,) = planned("task=plane")
    run.name, rows = "live", {"epoch": np.arange(9.0), "train_loss": np.ones(9)}
    writer, state = Writer(logs, run, "."), SimpleNamespace(settings={"lr": 0.1}, logged=[])
    for count in (4, 9):
        writer.publish({name: values[:count] for name, values in rows.items()}, state)
        all_show(list(range(count)))
    assert all(board.rows("live")["live"]["dataset"] == "plane" for board in boards.values())
    runner.resume(logs / "single", "train.epochs=8")
    loss = runner.load(logs / "single").metrics["train_loss"]
    for board in boards.values():
        wait_for(lambda board=board: board.steps("single") == list(range(9)), 20)
        assert board.rows("single")["single"]["(saved model)/train_loss"] == pytest.approx(loss)


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
def test_it_opens_on_the_loss_and_hparams_on_what_was_swept(boards):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1536, "height": 864})  # a common laptop
        page.goto(boards["default"].url)
        assert page.locator("scalar-card").first.inner_text().startswith("0 loss")
        page.goto(f"{boards['default'].url}#hparams")
        table = page.locator("tf-hparams-table-view")
        for column in (SCORE, "[ranked by]", "(status)", "(swept) optimizer.lr"):
            expect(table.get_by_text(column, exact=True)).to_be_in_viewport(timeout=30_000)


def test_any_metric_shows_and_rank_by_chooses_the_ranking_score(tmp_path):
    rows = {"epoch": np.arange(2.0), "train_loss": np.ones(2), "val_my_score": np.array([1.0, 2])}
    result = Result("finished", 1, metrics={"val_my_score": 2}, rows={"val": 5}, rank_by="my_score")
    tensorboard.end(tmp_path, planned()[0], rows, result)
    assert curve(tmp_path, "my_score/val") == ([0, 1], [1, 2])
    assert curve(tmp_path, SCORE) == ([1], [2])


def test_a_sweep_over_losses_is_ranked_as_in_the_verdict():
    runs = train_all("task=multivariate", "train.epochs=2", "loss=mse,l1")
    metric = runner.load(runs[0].folder.parent).verdict["metric"]
    for run in runs:
        assert curve(run.folder, SCORE)[1] == [pytest.approx(run.metrics[metric])]
