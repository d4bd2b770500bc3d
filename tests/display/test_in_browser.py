"""TensorBoard, in Chromium."""

import json
import re
import shutil
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import pytest
from playwright.sync_api import sync_playwright
from support import spawn, train_all, wait_for

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)


@pytest.fixture
def page():
    if not CHROMIUM:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM).new_page()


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
