import json
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient
from support import ROOT, planned

import runner
from runner.config.dictionaries import as_strings

CELLS = [
    f"import sys; sys.path.insert(0, {str(ROOT)!r})\n"
    "import numpy as np, runner\n"
    "from runner.display import progress; progress._DELAY = 0",
    "x = np.arange(40.0); data = {'<script>$a$': x, 'y': 2 * x + np.sin(x)}\n"
    "runner.run({'train.epochs': 20}, data=data, target='y')",
    "sweep = runner.sweep({'task': 'logistic', 'optimizer.lr': np.array([0.01, 0.1])}); sweep",
    "print(sweep.to_frame()['optimizer.lr'].tolist(), sweep.best.lr)",
]


def test_results_show_as_tables_and_plots_in_a_real_kernel(monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_PATH"):
        monkeypatch.setenv(name, str(Path("jupyter").absolute()))
    Path("jupyter/kernels/ours").mkdir(parents=True)
    start = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": start, "display_name": "ours", "language": "python"}
    Path("jupyter/kernels/ours/kernel.json").write_text(json.dumps(spec))

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in CELLS])
    manager = KernelManager(kernel_name="ours", ip="127.0.0.1")
    NotebookClient(notebook, km=manager, timeout=120).execute(cleanup_kc=True)

    _, run, sweep, frame = (cell.outputs for cell in notebook.cells)
    run_html, sweep_html = (outputs[-1].data["text/html"] for outputs in (run, sweep))
    assert "<td>&lt;script&gt;$a$</td>" in run_html and "<script" not in run_html
    assert run_html.count("data:image/png") == 2 and sweep_html.count("data:image/png") == 2
    assert "Best: optimizer.lr=0.1" in sweep_html and "<th>optimizer.lr</th>" in sweep_html
    assert "Training 2 runs" in sweep[0].text
    assert frame[0].text == "[0.1, 0.01] 0.1\n"


def test_a_dict_gives_each_key_exactly_its_value():
    names = ["a,b", "it's (net)", "null", "2020.10", "back\\", "größe"]
    given = {
        "task": "table",
        "dataset": {"path": Path("my data.csv"), "target": names[1], "features": names},
        "dataset.standardize": np.True_,
        "optimizer.lr": np.float64(1e-5),
        "train.batch_size": None,
    }
    (run,) = planned(*as_strings([given, "seed=3"], sweep=False))
    dataset = run.tree["dataset"]
    assert (dataset["path"], dataset["target"]) == ("my data.csv", names[1])
    assert (dataset["features"], dataset["standardize"]) == (names, True)
    assert (run.tree["optimizer"]["lr"], run.tree["seed"]) == (1e-5, 3)


def test_in_a_sweep_a_list_holds_the_values_to_try():
    given = {"model": "mlp", "model.hidden": [[4, 2], [8]], "optimizer.lr": "logspace(0.01,1,3)"}
    runs = planned(*as_strings([given, {"seed": range(2)}], sweep=True))
    assert len(runs) == 12
    assert runs[-1].values == {"model.hidden": [8], "optimizer.lr": 1, "seed": 1}


@pytest.mark.parametrize("overrides", [["seed=1"], {"seed": []}, {"model": object()}])
def test_other_overrides_are_refused(overrides):
    with pytest.raises(runner.UserError):
        runner.sweep(overrides)
