"""Whatever a table holds, predicting encodes its rows just as training did."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import data_of

from runner.data.encoding import Schema
from runner.predict import new_rows
from runner.tables.options import Dialect

LABELS = (
    ["red", "Red", "blue", "Grün"],
    ["AA", "Aa", "aa"],
    ["3.1", "3.10", "07", "7"],
    ["(blank)", "(other)", 'a "b", c', "two\nlines"],
    [f"shop {i}" for i in range(15)],
    [True, False],
    ["x"],
)
WRITERS = {
    "t.csv": lambda frame: frame.to_csv("t.csv", index=False),
    "t.tsv.gz": lambda frame: frame.to_csv("t.tsv.gz", sep="\t", index=False, encoding="utf-16"),
    "t.xlsx": lambda frame: frame.to_excel("t.xlsx", index=False),
    "t.parquet": lambda frame: frame.to_parquet("t.parquet"),
}


@pytest.mark.parametrize("seed", range(24))
def test_training_and_predicting_see_the_same_inputs(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(20, 60)
    frame = pd.DataFrame({f"c{i}": rng.choice(each, rows) for i, each in enumerate(LABELS)})
    frame["amount"] = rng.normal(size=rows).round(4) * 10.0 ** rng.integers(-3, 6)
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(999, size=rows), "D")
    frame = frame.mask(rng.random(frame.shape) < rng.choice([0, 0.1, 0.5]))
    frame["y"] = rng.normal(size=rows)
    name = list(WRITERS)[seed % len(WRITERS)]
    WRITERS[name](frame)
    data = data_of(
        "task=table",
        f"dataset.path={name}",
        "dataset.target=y",
        "dataset.categorical=[c2]",
        "dataset.numeric=[day]",
        f"dataset.max_categories={rng.choice([3, 6, 100])}",
    )
    schema = Schema.from_plain(data.schema.to_plain())
    assert data.dropped == 0 and "day" in schema.inputs
    model = SimpleNamespace(schema=schema, as_given=False)
    for given in (Path(name), frame):
        inputs = new_rows.encode(new_rows.read(given, model, Dialect(), []), model)
        assert not inputs.empty.any()
        for split, positions in data.rows.items():
            assert np.isfinite(data.x[split]).all()
            np.testing.assert_allclose(inputs.x[:, positions], data.x[split], rtol=1e-12)
