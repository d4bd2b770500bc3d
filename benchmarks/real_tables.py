"""`task=table` with its defaults, against scikit-learn's usual pipeline on the same rows.

    python -m benchmarks.real_tables [FILE TARGET [KEY=VALUE ...]]

takes a table of your own in place of the samples.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

import runner
from benchmarks import sample_tables
from benchmarks.table_peer import PEERS, fitted
from benchmarks.timing import header, row
from runner.config.compose import Composer
from runner.config.overrides import quoted
from runner.data.load import Loader
from runner.sweeps.request import Request

SPLITS = 5


def quality(models=tuple(PEERS)):
    with tempfile.TemporaryDirectory() as scratch:
        for title, tables in (
            ("Tables on which the defaults were chosen", sample_tables.tuned_on()),
            ("Other tables", sample_tables.untouched()),
        ):
            compare(title, {name: saved(frame, scratch, name) for name, frame in tables}, models)


def saved(frame, folder, name):
    """The overrides that train on it."""
    path = Path(folder, f"{name}.csv")
    frame.to_csv(path, index=False)
    return [f"dataset.path={quoted(str(path))}", "dataset.target=y"]


def compare(title, tables, models):
    columns = [text for model in models for text in (f"model={model}", "scikit-learn", "Ratio")]
    header(f"{title}: held-out log loss or RMSE, mean of {SPLITS} splits", "Table", *columns)
    ratios = []
    for name, overrides in tables.items():
        scores = [held_out(["task=table", *overrides], model) for model in models]
        ratios.append([ours / theirs for ours, theirs in scores])
        row(name, *(f"{v:.4g}" for ours, theirs in scores for v in (ours, theirs, ours / theirs)))
    for name, values in (
        ("Geometric mean", np.exp(np.log(ratios).mean(0))),
        ("Worst", np.max(ratios, 0)),
    ):
        row(name, *(text for value in values for text in ("", "", f"{value:.3f}")))


def held_out(overrides, model):
    """Our score and the peer's on the test rows.

    A linear model leaves the validation rows unused. A network stops by them, so its peer may
    train on them.
    """
    x, y = as_read(overrides)
    with tempfile.TemporaryDirectory() as scratch:
        swept = f"dataset.test_seed=range({SPLITS})", f"hydra.sweep.dir={quoted(scratch)}"
        pairs = []
        for run in runner.sweep(*overrides, f"model={model}", *swept).runs:
            splits = run.splits
            train = np.append(splits["train"], splits["val"] if model == "mlp" else []).astype(int)
            test, predicted = splits["test"], run.predict(x)
            assert not predicted.empty, "every row gets a prediction"
            peer = fitted(PEERS[model][bool(run.classes)](), x.iloc[train], y.iloc[train])
            if run.classes:
                ours = np.transpose(list(predicted.probabilities.values()))[test]
                truth = [run.classes.index(label) for label in y.iloc[test]]
                theirs = peer.predict_proba(x.iloc[test])
                theirs = theirs[:, [list(peer.classes_).index(c) for c in run.classes]]
                labels = range(len(run.classes))
                pairs.append([log_loss(truth, p, labels=labels) for p in (ours, theirs)])
            else:
                guesses = predicted.prediction[test], peer.predict(x.iloc[test])
                pairs.append([root_mean_squared_error(y.iloc[test], each) for each in guesses])
    return np.mean(pairs, 0)


def as_read(overrides):
    """The columns in use, with their gaps, so that both sides read the file alike."""
    config = Request.read(Composer(), overrides, False).example().config
    table = Loader(Path.cwd()).rows(config.dataset)

    def values(column):
        labelled = column.labels and pd.Series(column.values).map(dict(enumerate(column.labels)))
        return labelled.astype(object) if column.labels else pd.Series(column.values)

    return pd.DataFrame({c.name: values(c) for c in table.features}), values(table.target)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        quality()
    else:
        path, target, *keys = sys.argv[1:]
        own = [f"dataset.path={quoted(path)}", f"dataset.target={quoted(target)}", *keys]
        compare("Your table", {path: own}, tuple(PEERS))
