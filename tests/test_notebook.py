"""A real Jupyter kernel, on loopback."""

import base64
import io
import re

import nbformat
from nbclient import NotebookClient
from PIL import Image

CELLS = {
    "setup": """
import numpy as np, runner, runner.display.progress
runner.display.progress._DELAY = 0  # or only long work would show its progress
""",
    "run": 'runner.run({"task": "logistic", "train": {"epochs": 20}})',
    "sweep": """
sweep = runner.sweep({"task": "plane", "optimizer.lr": np.array([1e-6, 1e-5]), "train.epochs": 20})
sweep
""",
    "frame": """
frame = runner.extend(sweep.folder, {"optimizer.lr": [2e-5, 1]}).to_frame()
print(frame["optimizer.lr"].tolist(), frame["status"].iloc[-1], frame["train_loss"].dtype)
""",
}


def pictures(html):
    found = re.findall(r'src="data:image/png;base64,([^"]+)"', html)
    return [Image.open(io.BytesIO(base64.b64decode(text))) for text in found]


def test_results_show_as_tables_with_plots_and_work_shows_its_progress(tmp_path, monkeypatch):
    for name in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    NotebookClient(book, timeout=120, kernel_name="python3").execute()
    outputs = {name: cell.outputs for name, cell in zip(CELLS, book.cells, strict=True)}

    def printed(name, stream):
        return "".join(each.text for each in outputs[name] if each.get("name") == stream)

    for name, words in {"run": "hours", "sweep": "Best: optimizer.lr=1e-05"}.items():
        html = outputs[name][-1].data["text/html"]
        assert "<table>" in html and words in html
        assert len(pictures(html)) >= 2 and all(image.width > 300 for image in pictures(html))
    assert "Training 2 runs" in printed("sweep", "stderr")
    assert printed("frame", "stdout") == "[2e-05, 1e-05, 1e-06, 1.0] diverged float64\n"
