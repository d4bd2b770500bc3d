"""A format 1 config, which lacks `dataset.rules`, gives the rows that it was trained on."""

from pathlib import Path

import numpy as np
import pytest
from support import planned, write_table

from runner.config import schema
from runner.data.load import Loader
from runner.store import migrations

FIRST_KEYS = {"name", "seed", "standardize", "whiten", "val", "test", "folds", "fold", "outliers"}
FIRST_KEYS |= {
    "path",
    "target",
    "features",
    "categorical",
    "header",
    "decimal",
    "encoding",
    "sheet",
}


@pytest.mark.parametrize(
    ("overrides", "inputs", "fingerprint"),
    [
        ("dataset.seed=3", ["x", "twice", "gene=b", "version"], 2007284261),
        (
            "dataset.features=[day,version] dataset.categorical=[version]",
            ["day=2024-03-02", "version=3.9"],
            2594089540,
        ),
    ],
)
def test_stored_runs_keep_their_rows_and_columns(overrides, inputs, fingerprint):
    """The fingerprints are those that release 0.1.0 stores for this table."""
    n = np.arange(36)
    x = np.where(n == 4, np.nan, n**2 / 4)
    table = write_table(
        "t.csv",
        x=x,
        twice=2 * x,
        gene=["AA", "aa", "b"] * 12,
        version=["3.1", "3.10", "3.9", "3.9"] * 9,
        day=["2024-03-01", "2024-03-02"] * 18,
        sparse=np.where(n < 9, n, np.nan),
        y=np.array([1, 2, 4])[n % 5 % 3],
    )
    tree = planned(*table, *overrides.split())[0].tree
    dataset = {key: value for key, value in tree["dataset"].items() if key in FIRST_KEYS}
    data = Loader(Path.cwd()).load(schema.parse(migrations.config(tree | {"dataset": dataset}, 1)))
    assert (data.schema.inputs, data.loss.name, data.fingerprint) == (inputs, "mse", fingerprint)
