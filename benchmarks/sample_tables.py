"""Tables of the kinds that people have. Each is a data frame whose last column is the target."""

import numpy as np
import pandas as pd
from sklearn import datasets


def bundled(name):
    source = getattr(datasets, f"load_{name}")()
    frame = pd.DataFrame(source.data).add_prefix("x")
    labels = source.target if name == "diabetes" else [f"class {c}" for c in source.target]
    return frame.assign(y=labels)


def with_gaps(frame, share=0.05):
    inputs = frame.iloc[:, :-1]
    blank = np.random.default_rng(0).random(inputs.shape) < share
    return pd.concat([inputs.mask(blank), frame.iloc[:, -1]], axis=1)


def generated(
    rows, numbers, categories=(), classes=0, signal=2.0, rare=0.0, alike=0.3, bent=0.0, seed=0
):
    """`signal` is the spread of the true outputs, against noise of about 1.

    `categories` holds each text column's number of values, a few of which are far the commonest.
    `rare` lowers the odds of a class, `alike` correlates the numbers, and `bent` adds products.
    """
    rng = np.random.default_rng([rows, numbers, seed])
    outputs = classes if classes > 2 else 1
    x = np.sqrt(1 - alike) * rng.normal(size=(rows, numbers))
    x += np.sqrt(alike) * rng.normal(size=(rows, 1))
    weights = rng.normal(size=(numbers, outputs)) * rng.exponential(size=(numbers, 1))
    z = x @ weights
    z = z / z.std() + bent * (x[:, [0]] * x[:, [1]] + np.abs(x[:, [-1]]))
    frame = pd.DataFrame(x * rng.lognormal(size=numbers)).add_prefix("x")
    for i, count in enumerate(categories):
        shares = rng.permutation(1 / np.arange(2, count + 2))
        codes = rng.choice(count, rows, p=shares / shares.sum())
        frame[f"c{i}"] = [f"kind {code}" for code in codes]
        z += 0.7 * rng.normal(size=(count, outputs))[codes]
    z = signal * (z - z.mean(0)) / z.std(0)
    if not classes:
        return frame.assign(y=50 + z[:, 0] + rng.normal(size=rows))
    if classes == 2:
        z = np.hstack([np.zeros_like(z), z])
    z[:, -1] -= rare
    return frame.assign(y=[f"class {c}" for c in (z + rng.gumbel(size=z.shape)).argmax(1)])


def tuned_on():
    """The tables on which the defaults were chosen."""
    for name in ("iris", "wine", "breast_cancer", "digits", "diabetes"):
        yield name, bundled(name)
    for name in ("wine", "breast_cancer", "diabetes"):
        yield f"{name}, with gaps", with_gaps(bundled(name))
    yield "wide, amounts", generated(200, 300)
    yield "wide, two classes", generated(300, 200, classes=2, signal=3)
    yield "imbalanced", generated(3000, 20, classes=2, rare=4.5)
    yield "wide and imbalanced", generated(800, 100, classes=2, rare=4)
    yield "rare, but clear", generated(2000, 6, classes=2, signal=8, rare=16)
    yield "many categories, amounts", generated(2000, 4, [300, 20])
    yield "many categories, two classes", generated(2000, 4, [200, 10], classes=2)
    yield "small and noisy, amounts", generated(80, 10, signal=0.7)
    yield "small and noisy, two classes", generated(120, 10, classes=2, signal=1)
    yield "bent, amounts", generated(1500, 6, bent=1, signal=3)
    yield "bent, two classes", generated(1500, 6, classes=2, bent=1, signal=4)


def untouched():
    """Tables that had no part in choosing them."""
    for name in ("iris", "digits"):
        yield f"{name}, with gaps", with_gaps(bundled(name), 0.1)
    x, y = datasets.make_friedman1(1000, noise=1, random_state=0)
    yield "Friedman's first", pd.DataFrame(x).add_prefix("x").assign(y=y)
    x, y = datasets.make_classification(
        1000, 30, n_informative=8, n_classes=4, weights=[0.6, 0.25, 0.1], random_state=0
    )
    yield "four uneven clusters", pd.DataFrame(x).add_prefix("x").assign(y=[f"k{c}" for c in y])
    yield "very wide, three classes", generated(150, 1000, classes=3, signal=4, alike=0.6)
    yield "as wide as long, amounts", generated(170, 110, signal=5)
    yield "nearly collinear, amounts", generated(400, 12, alike=0.99999)
    yield "one in a hundred", generated(8000, 12, [6], classes=2, rare=6)
    yield "five classes, categories, gaps", with_gaps(generated(1500, 5, [60, 8], classes=5))
    yield "postcodes, gaps, amounts", with_gaps(generated(5000, 6, [700]))
    yield "a survey, two classes", generated(600, 2, [4] * 15, classes=2)
    yield "nearly separable", generated(500, 8, classes=2, signal=15)
