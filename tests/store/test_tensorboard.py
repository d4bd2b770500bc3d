"""Real TensorBoard servers, with the default loader and with the Python one."""

import itertools
import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pytest
from own_experiment import EXPERIMENT, OBJECTIVE
from playwright.sync_api import expect, sync_playwright
from support import curve, planned, train_all, wait_for

import runner
from runner.analysis.result import Result
from runner.store import tensorboard
from runner.store.runs import Writer

pytestmark = pytest.mark.usefixtures("blank_pictures")

BROWSERS = "chromium", "chromium-browser", "google-chrome"
CHROMIUM = next(filter(None, map(shutil.which, BROWSERS)), None)
OVERFITS = (
    "task=blobs dataset=moons model=mlp optimizer=adam train.epochs=150 train.patience=100 "
    "dataset.val=0.85 dataset.test=0.1 dataset.noise=0.4 optimizer.lr=0.001,0.01,0.1"
)
PRUNES = (
    "task=multivariate dataset.val=0.2 train.epochs=27 sweep.prune=true "
    "optimizer.lr=0.001,0.01,0.1 train.batch_size=50,null"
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

    def runs_with(self, tag):
        return [run for run, tags in self.ask("scalars/tags").items() if tag in tags]

    def steps(self, run):
        if run not in self.runs_with("loss/train"):
            return []
        return [step for _, step, _ in self.ask("scalars/scalars", run=run, tag="loss/train")]

    def rows(self, prefix):
        """Of HParams: each one's settings and scores."""
        statuses = [f"STATUS_{name}" for name in ("UNKNOWN", "SUCCESS", "FAILURE")]
        query = {"allowedStatuses": statuses, "sliceSize": 100}
        return [
            {name.strip(): value for name, value in row["hparams"].items()}
            | {each["name"]["tag"]: each["value"] for each in row["metricValues"]}
            for row in self.ask("hparams/session_groups", query)["sessionGroups"]
            if row["name"].startswith(prefix)
        ]

    def row(self, prefix, rate):
        (found,) = (row for row in self.rows(prefix) if row["optimizer.lr"] == rate)
        return found


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """A week's work: three sweeps and a run, which differ in many settings."""
    logs = tmp_path_factory.mktemp("logs")
    runner.sweep(*OVERFITS.split(), f"hydra.sweep.dir={logs}/stops")
    rates = "task=multivariate", "dataset.val=0.2", "train.epochs=5", "optimizer.lr=0.001,0.003,99"
    runner.extend(runner.sweep(*rates, f"hydra.sweep.dir={logs}/repeats").folder, "seed=1,2")
    runner.sweep(*PRUNES.split(), f"hydra.sweep.dir={logs}/pruned")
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
        runs = len(list(logs.rglob("result.json")))
        for board in boards.values():
            wait_for(lambda board=board: len(board.runs_with("(run finished)")) == runs)
        yield boards


@pytest.fixture(params=["default", "python"])
def board(request, boards):
    return boards[request.param]


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
def test_it_opens_on_the_loss_and_hparams_plots_every_row(boards):
    board = boards["default"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1536, "height": 864})  # a common laptop
        page.set_default_timeout(60_000)
        page.goto(board.url)
        assert page.locator("scalar-card").first.inner_text().startswith("0 loss")
        page.goto(f"{board.url}#hparams")
        table = page.locator("tf-hparams-table-view")
        for column in (SCORE, "[ranked by]", "optimizer.lr"):
            expect(table.get_by_text(column, exact=True)).to_be_in_viewport(timeout=30_000)
        page.get_by_text("Parallel Coordinates View").click()
        lines = page.locator("tf-hparams-parallel-coords-plot .foreground path")
        expect(lines).to_have_count(len(board.rows("")))


def test_hparams_has_the_saved_models_scores_and_the_verdicts_winner(logs, board):
    sweep = runner.load(logs / "stops")
    by_last_epoch = min(sweep.runs, key=lambda run: run.history["val_loss"][-1])
    assert by_last_epoch.folder != sweep.best.folder  # or this would prove nothing
    assert min(board.rows("stops"), key=lambda row: row[SCORE])["optimizer.lr"] == sweep.best.lr
    for run in sweep.runs:
        row = board.row("stops", run.lr)
        assert (row["(saved model)/epoch"], row["[ranked by]"]) == (run.best_epoch, "val_loss")
        for name, value in run.metrics.items():
            assert row[f"(saved model)/{name}"] == pytest.approx(value)


def test_repeats_share_a_row_with_the_verdicts_mean_even_if_added_later(logs, board):
    verdict = runner.load(logs / "repeats").verdict
    rows = board.rows("repeats")
    best = min(rows, key=lambda row: row[SCORE])
    assert len(rows) == 3 and best["optimizer.lr"] == verdict["best"]["optimizer.lr"]
    assert best[SCORE] == pytest.approx(verdict["mean"])
    (entry,) = board.ask("text/text", run="repeats", tag="verdict")
    assert f"Best: optimizer.lr={best['optimizer.lr']}" in entry["text"]


def test_pruned_runs_are_marked_and_a_swept_null_has_a_value(logs, board):
    runs, rows = runner.load(logs / "pruned").runs, board.rows("pruned")
    assert sum(row["(run pruned)"] for row in rows) == sum(r.status == "pruned" for r in runs) > 0
    assert {row["train.batch_size"] for row in rows} == {0, 50}


def test_training_and_validation_loss_share_a_chart(board):
    (category,) = board.ask("custom_scalars/layout")["category"]
    (chart,) = (chart for chart in category["chart"] if chart["title"] == "loss")
    run, (pattern,) = board.runs_with("loss/val")[0], chart["multiline"]["tag"]
    shown = board.ask("custom_scalars/scalars", run=run, tag=pattern)["tag_to_events"]
    assert {"loss/train", "loss/val"} <= set(shown) <= {"loss/train", "loss/val", "loss/test"}


def test_a_diverged_run_has_its_status_and_no_number_that_flattens_an_axis(logs, board):
    row = board.row("repeats", 99)
    start = runner.load(logs / "repeats").best.history["train_loss"][0]
    assert (row["(run diverged)"], row["(run finished)"]) == (1, 0)
    assert row["loss/train"] < 10 * start
    untrained = [run.history["val_loss"][0] for run in runner.load(logs / "repeats").runs[-3:]]
    assert row[SCORE] == pytest.approx(np.mean(untrained))


def test_running_servers_follow_live_curves_and_a_resume(logs, boards):
    def all_show(steps):
        wait_for(lambda: all(board.steps("live") == steps for board in boards.values()), 20)

    (run,) = planned("task=plane")
    run.name, rows = "live", {"epoch": np.arange(9.0), "train_loss": np.arange(9.0, 0, -1)}
    writer, state = Writer(logs, run, "."), SimpleNamespace(settings={"lr": 0.1}, logged=[])
    for count in (4, 9):
        writer.publish({name: values[:count] for name, values in rows.items()}, state)
        all_show(list(range(count)))
        assert all(board.rows("live")[0][SCORE] == 10 - count for board in boards.values())
    shown = [board.rows("live")[0] for board in boards.values()]
    assert all((row["dataset"], row["(run finished)"]) == ("plane", 0) for row in shown)
    tensorboard.end(logs / "live", run, rows, Result("finished", 8, metrics={"train_loss": 1}))
    for board in boards.values():
        wait_for(lambda board=board: board.rows("live")[0].get("(run finished)") == 1, 20)
    runner.resume(logs / "single", "train.epochs=8")
    loss = runner.load(logs / "single").metrics["train_loss"]
    for board in boards.values():
        wait_for(lambda board=board: board.steps("single") == list(range(9)), 20)
        assert board.rows("single")[0]["(saved model)/train_loss"] == pytest.approx(loss)


def test_running_servers_show_what_callbacks_log_once_at_each_step(logs, boards):
    Path("mine.py").write_text(EXPERIMENT)
    own = *OBJECTIVE, "callbacks=[mine.log]", f"hydra.run.dir={logs}/own"
    runner.resume(runner.run(*own).folder, "train.steps=15")

    def steps(board, plugin, route, tag):
        if tag not in board.ask(f"{plugin}/tags").get("own", ()):
            return []
        points = board.ask(f"{plugin}/{route}", run="own", tag=tag)
        return [point[1] if isinstance(point, list) else point["step"] for point in points]

    logged = [("images", "images", "sample"), ("text", "text", "note/text_summary")]
    logged += [("histograms", "histograms", "weights"), ("scalars", "scalars", "size/val")]
    for board, each in itertools.product(boards.values(), logged):
        wait_for(lambda board=board, each=each: steps(board, *each) == [0, 5, 10, 15], 20)
    assert boards["default"].rows("own")[0]["loss"] == "mine.objective"


def test_a_run_that_trains_on_alone_keeps_the_verdicts_score_until_the_rest_catch_up():
    sweep = runner.sweep("task=multivariate", "train.epochs=2", "optimizer.lr=0.002,0.003")
    behind = sweep.runs[1]
    runner.resume(behind.folder, "train.epochs=50")
    assert curve(behind.folder, SCORE)[1][-1] == pytest.approx(behind.score())
    runner.resume(sweep.folder, "train.epochs=50")
    assert curve(behind.folder, SCORE)[1][-1] == pytest.approx(runner.load(behind.folder).score())


def test_a_failed_run_has_a_row(logs, boards, cli):
    Path("mine.py").write_text(EXPERIMENT)
    cli(*OBJECTIVE, "callbacks=[mine.fail]", f"hydra.run.dir={logs}/broken")
    for board in boards.values():
        wait_for(lambda b=board: [row.get("(run failed)") for row in b.rows("broken")] == [1], 20)


def test_a_spike_leaves_a_gap_in_the_first_chart_only(tmp_path):
    rows = {"epoch": np.arange(3.0), "train_loss": np.array([1, 1e8, 0.5])}
    tensorboard.end(tmp_path, planned()[0], rows, Result("finished", 2))
    np.testing.assert_equal(curve(tmp_path, "0 loss/train")[1], [1, np.nan, 0.5])
    assert curve(tmp_path, "loss/train")[1] == [1, 1e8, 0.5]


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
