"""The five tasks give their well-known answers."""

import numpy as np
import pytest
from PIL import Image, ImageSequence
from support import TASKS, data_of, train, train_all, weights

import runner


def test_linear_follows_the_published_trajectory():
    run = train("task=linear")
    rows = run.history
    assert (rows["weight/x"][0], rows["bias"][0]) == pytest.approx((0.3367, 0.1288), abs=5e-5)
    published = [0.31288138, 0.19767132, 0.04167863, 0.02788740]
    assert rows["train_loss"][[0, 10, 50, 90]] == pytest.approx(published, abs=1e-6)
    at = [1, 11, 51, 91]
    assert rows["test_loss"][at] == pytest.approx(
        [0.48106518, 0.34635520, 0.09919948, 0.06473556], abs=1e-6
    )
    assert rows["weight/x"][at] == pytest.approx([0.3406, 0.3796, 0.4938, 0.5629], abs=5e-5)
    assert rows["bias"][at] == pytest.approx([0.1388, 0.2388, 0.3843, 0.3573], abs=5e-5)
    assert weights(run) == pytest.approx([0.5784, 0.3513], abs=5e-5)
    assert run.rows == {"train": 40, "val": 0, "test": 10, "dropped": 0}
    assert run.diagnosis == "still_improving"


def test_multivariate_recovers_the_truth():
    run, slow = train_all("task=multivariate", "optimizer.lr=0.03,0.003")
    assert weights(run) == pytest.approx([2, -3.4, 4.2], abs=0.002)
    assert 0.003 < abs(weights(slow) - [2, -3.4, 4.2]).max() < 0.03
    assert run.rows["train"] == 1000 and run.rows["test"] == 200
    assert "error" in str(run)


def test_multivariate_takes_any_number_of_weights():
    run = train("task=multivariate", "dataset.weights=[1,2,3,-4,5]")
    assert weights(run) == pytest.approx([1, 2, 3, -4, 5, 4.2], abs=0.002)


def test_logistic_follows_the_published_trajectory():
    start = "model.init.weight=[0.96945854]", "model.init.bias=-2.35420245"
    run = train("task=logistic", *start, "train.epochs=20")
    assert run.history["train_loss"][[0, 10, 19]] == pytest.approx(
        [1.1843306, 1.1779575, 1.1722913], abs=1e-6
    )
    assert weights(run) == pytest.approx([0.9891613, -2.4005227], abs=2e-6)


def test_logistic_crosses_one_half_at_the_same_hour_from_any_start():
    for run in train_all("task=logistic", "seed=range(20)"):
        assert 2.405 <= -run.bias / run.weights["hours"] < 2.435
        assert run.optimum is None and run.diagnosis == "separated"


def test_plane_is_badly_scaled():
    run = train("task=plane")
    x = np.vstack([data_of("task=plane").x["train"], np.ones(85)])
    assert 4e4 < np.linalg.cond(x @ x.T) < 1.2e5
    assert run.max_stable_lr == pytest.approx(8e-5, rel=0.1)
    assert run.metrics["train_loss"] > 1.1 * run.optimum["train_loss"]
    assert run.diagnosis == "badly_scaled"


def test_blobs_are_separated():
    run = train("task=blobs")
    assert run.metrics["train_accuracy"] == run.metrics["test_accuracy"] == 1
    assert run.metrics["train_loss"] == pytest.approx(0.02, abs=0.005)
    assert run.history["epoch"].tolist() == list(range(0, 40_001, 20))


@pytest.mark.parametrize("task", TASKS)
def test_every_task_draws_its_pictures(task):
    run = runner.run(f"task={task}", "train.epochs=4", "plot.animate=true")
    for name in ("loss.png", "fit.png"):
        with Image.open(run.folder / name) as picture:
            assert np.asarray(picture).std() > 10
    with Image.open(run.folder / "fit.gif") as animation:
        assert len(list(ImageSequence.Iterator(animation))) == 5
