"""report.html and TensorBoard, in Chromium."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from support import spawn, train_all, wait_for, write_table

import runner

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
NASTY = "<img src=x onerror=alert(1)> $a_{1$"


@pytest.fixture
def page():
    if not CHROMIUM:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM).new_page()


def column(page, index):
    return page.locator(f"section tbody td:nth-child({index})").all_inner_texts()


def test_the_page_is_self_contained_sorts_and_shows_names_as_text(page):
    x = np.linspace(0, 1, 30)
    table = write_table("t.csv", **{NASTY: x, "=y": 2 * x + np.sin(9 * x)})
    sweep = runner.sweep(
        *table[:2],
        "dataset.target='=y'",
        f"dataset.features=['{NASTY}'],['{NASTY.upper()}']",
        "optimizer.lr=logspace(1e-4,10,6)",
        "train.epochs=30",
    )
    events = []
    page.on("dialog", events.append)
    page.on("pageerror", events.append)
    page.on(
        "request",
        lambda request: request.url.startswith(("file:", "data:")) or events.append(request),
    )
    page.goto((sweep.folder / "report.html").as_uri())
    assert page.locator(".verdict").inner_text().startswith("Best: ")
    assert f"[{NASTY}]" in column(page, 3)
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 500)") == [True] * 3
    for descending in (False, True):
        page.get_by_role("button", name="optimizer.lr").click()
        rates = list(map(float, column(page, 4)))
        assert len(rates) == 12 and rates == sorted(rates, reverse=descending)
    assert events == []


def test_report_shows_folders_side_by_side(page, cli):
    sweep = train_all("task=logistic", "optimizer=sgd,momentum")
    status, out, _ = cli("report", sweep[0].folder.parent, train_all("task=plane")[0].folder)
    assert status == 0
    page.goto(Path(out.split()[-1]).absolute().as_uri())
    left, right = (section.bounding_box() for section in page.locator("section").all())
    assert left["y"] == right["y"] and left["x"] < right["x"]


def test_tensorboard_shows_live_curves_and_every_runs_hparams(page):
    train_all("task=blobs", "train.epochs=5", "model=logistic,mlp")
    command = [
        sys.executable,
        "-m",
        "tensorboard.main",
        "--logdir=.",
        "--host=127.0.0.1",
        "--port=0",
        "--reload_interval=1",
        "--load_fast=false",
    ]
    with (
        spawn(
            "task=blobs", "train.epochs=100000000", "train.log_every=1000", "hydra.run.dir=live"
        ) as training,
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
    ):
        try:
            url = next(m[0] for line in server.stderr if (m := re.search(r"http://127\S+/", line)))

            def tags():
                with build_opener(ProxyHandler({})).open(f"{url}data/plugin/scalars/tags") as reply:
                    return json.load(reply)

            wait_for(lambda: "loss/train" in tags().get("live", ()))
            assert training.poll() is None
            page.goto(f"{url}#hparams")
            for text in ("model.activation", "model.init.scale", "accuracy/test", "live"):
                page.get_by_text(text, exact=True).locator("visible=true").first.wait_for()
        finally:
            training.kill()
            server.kill()
