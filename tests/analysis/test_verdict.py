import json
import re
import shlex

import numpy as np
import pytest
from scipy.stats import ttest_rel
from support import curve, planned, read_csv, train_all

import runner
from runner.analysis.ranking import Entry
from runner.analysis.result import Result
from runner.analysis.verdict import judge
from runner.analysis.wording import explain, why_alone
from runner.parts.metrics import Scale

RATE = "optimizer.lr"
SCALES = {"loss": Scale("loss", False, "nats"), "f1": Scale("F1", True, "share")}


def entry(values, status="finished", **fields):
    """A run whose validation scores are the `val_` keywords."""
    metrics = {name: fields.pop(name) for name in list(fields) if name.startswith("val_")}
    result = Result(status, metrics=metrics, rows={"val": 9}, scales=SCALES, **fields)
    return Entry(str(values), values, result)


def ranking_of(entries, *arguments):
    (ranking,) = judge(entries, len(entries), arguments).rankings
    return ranking


def order(ranking):
    return [setting.values[RATE] for setting in ranking.settings]


def repeated(losses):
    return ranking_of(
        [
            entry({RATE: rate, "seed": seed}, val_loss=loss)
            for rate, repeats in losses.items()
            for seed, loss in enumerate(repeats)
        ]
    )


def verdict_of(losses):
    """`losses` gives each rate's loss by seed; None is a diverged run."""
    entries = [
        Entry(
            f"{rate}-{seed}",
            {"optimizer.lr": rate, "seed": seed},
            Result("diverged" if loss is None else "finished", metrics={"train_loss": loss}),
        )
        for rate, repeats in losses.items()
        for seed, loss in enumerate(repeats)
    ]
    return judge(entries, len(entries)).to_json()


def test_settings_rank_by_their_mean_and_diverged_seeds_count_against_them():
    verdict = verdict_of({0.1: [0.1, 9], 0.2: [2, 2], 0.3: [0.01, None]})
    assert (verdict["best"], verdict["diverged"], verdict["at_edge"]) == (
        {"optimizer.lr": 0.2},
        1,
        False,
    )


def test_one_repeat_says_nothing_of_noise():
    assert verdict_of({0.1: [1], 0.2: [2]})["within_noise"] is None


@pytest.mark.parametrize("seed", range(5))
def test_noise_is_judged_by_paired_differences(seed):
    rng = np.random.default_rng(seed)
    shared = rng.normal(100, 10, 5)
    losses = {rate: shared + 0.3 * rate + rng.normal(size=5) for rate in range(1, 12)}
    verdict = verdict_of(losses)
    best = verdict["best"]["optimizer.lr"]
    expected = {
        r for r in losses if r != best and ttest_rel(losses[r], losses[best]).pvalue >= 0.05
    }
    assert {rival["optimizer.lr"] for rival in verdict["within_noise"]} == expected


def test_the_wider_command_leaves_the_edge(cli):
    _, out, _ = cli("task=plane", "-m", "optimizer.lr=1e-7,1e-6,1e-5", "hydra.sweep.dir=s")
    command = next(line for line in out.splitlines() if line.startswith("Try: "))
    assert "training fit only" in out and "edge" in out
    assert command.startswith("Try: python -m runner extend s ")
    assert cli(*shlex.split(command)[4:])[0] == 0
    verdict = runner.load("s").verdict
    assert (verdict["at_edge"], verdict["runs"]) == (False, 3 + 8)


def test_a_random_search_at_an_edge_is_drawn_again_further_out(cli):
    rates = "optimizer.lr=tag(log,interval(1e-8,1e-6))"
    _, out, _ = cli("task=plane", "-m", rates, "sweep.samples=4", "train.epochs=5")
    wider, advice = re.findall("Try: python -m runner (.*)", out)
    assert "interval" in wider and "samples" not in advice
    status, out, _ = cli(*shlex.split(wider))
    assert status == 0 and float(re.search(r"Best: optimizer.lr=(\S+),", out)[1]) > 1e-6


def test_a_sweep_writes_its_summary_verdict_and_mean_curves():
    sweep = runner.sweep(
        "task=multivariate", "train.epochs=3", "optimizer.lr=0.001,0.03,50", "seed=1,2,3"
    )
    rows = read_csv(sweep.folder / "summary.csv")
    assert [row["optimizer.lr"] for row in rows] == ["0.03"] * 3 + ["0.001"] * 3 + ["50"] * 3
    assert rows[-1]["status"] == "diverged" and all(
        (sweep.folder / row["run"]).is_dir() for row in rows
    )
    verdict = json.loads((sweep.folder / "verdict.json").read_text())
    assert (verdict["best"], verdict["diverged"], verdict["within_noise"]) == (
        {"optimizer.lr": 0.03},
        3,
        [],
    )
    losses = np.array([run.history["train_loss"] for run in sweep.runs[:3]])
    means = sweep.folder / "means/0_lr-0.03"
    assert curve(means, "mean/loss/train")[1] == pytest.approx(losses.mean(0))
    assert curve(means, "spread/loss/train")[1] == pytest.approx(losses.std(0, ddof=1))
    assert [path.parent for path in sweep.folder.glob("*/fit.png")] == [sweep.best.folder]


@pytest.mark.parametrize(
    ("overrides", "wider"),
    [
        ("optimizer.momentum=0.1,0.2,0.3", ["optimizer.momentum=0.3,0.65,0.7667,0.825"]),
        ("train.epochs=5,10", ["train.epochs=10,20,40,80"]),
        ("optimizer.weight_decay=0,100", []),
        ("dataset.standardize=true optimizer.lr=0.1,0.2,0.3", []),  # all converge alike
    ],
)
def test_any_number_can_lie_at_an_edge(overrides, wider):
    runs = train_all("task=plane", *overrides.split())
    assert runner.load(runs[0].folder.parent).verdict["wider"] == wider


def test_a_far_worse_setting_is_never_called_a_tie():
    ranking = repeated({1: [1, 1.2, 0.8], 2: [1.1, 1.1, 0.9], 3: [1.1, 9, 2], 4: [5, 5.2, 4.81]})
    assert [s.values[RATE] for s in ranking.within_noise] == [2]
    assert [s.values[RATE] for s in ranking.unsure] == [3]
    (line,) = (line for line in explain(ranking) if "optimizer.lr=3" in line)
    assert line.startswith("Worse on average") and "4.033" in line


def test_a_setting_that_won_only_the_repeats_that_it_survived_is_named():
    said = " ".join(explain(repeated({1: [1, 1.1, 1.2], 2: [0.1, 0.1, None]})))
    assert "have a score: optimizer.lr=2 (0.1)" in said and "leads" not in said


def test_identical_repeats_are_called_that():
    ranking = repeated({1: [2.0] * 3, 2: [3.0] * 3})
    said = " ".join(explain(ranking))
    assert "repeats are identical" in said and "±" not in said and "leads" not in said
    assert ranking.within_noise is None


def test_rank_by_sets_the_metric_and_direction_and_the_loss_breaks_ties():
    scores = {1: (0.5, 0.1), 2: (0.9, 0.4), 3: (0.9, 0.3), 4: (0.7, 0.2)}
    runs = [
        entry({RATE: rate}, rank_by="f1", val_f1=f1, val_loss=loss)
        for rate, (f1, loss) in scores.items()
    ]
    ranking = ranking_of(runs)
    assert (order(ranking), ranking.metric, ranking.best.mean) == ([3, 2, 4, 1], "val_f1", 0.9)
    assert (runs[0].result.score(), runs[0].result.cost()) == (0.5, -0.5)


def test_a_metric_that_no_run_has_gives_way_to_the_loss():
    runs = [entry({RATE: r}, rank_by="f1", val_f1=None, val_loss=1 / r) for r in (1, 2)]
    ranking = ranking_of(runs)
    assert order(ranking) == [2, 1] and "rank_by=f1 cannot" in " ".join(explain(ranking))


def test_untrained_and_pruned_runs_rank_behind_any_that_trained():
    runs = [
        entry({RATE: 1}, "diverged", val_loss=None),
        entry({RATE: 2}, "pruned", epochs=10, val_loss=0.1),
        entry({RATE: 3}, "pruned", epochs=30, val_loss=0.3),
        entry({RATE: 4}, "pruned", epochs=30, val_loss=0.2),
        entry({RATE: 5}, diagnosis="untrained", val_loss=0.6),
        entry({RATE: 6}, val_loss=0.7),
    ]
    verdict = judge(runs, 6)
    assert order(verdict.rankings[0]) == [6, 5, 4, 3, 2, 1]
    assert [setting.lost for setting in verdict.rankings[0].settings] == [0, 0, 0, 0, 0, 1]
    assert (verdict.unfinished, verdict.to_json()["pruned"]) == (0, 3)
    assert ranking_of(runs[:4]).best is None


def test_an_untrained_repeat_is_not_the_best_run():
    runs = [
        entry({"seed": 0}, diagnosis="untrained", val_loss=0.6),
        entry({"seed": 1}, val_loss=0.7),
    ]
    assert ranking_of(runs).best.runs[0] is runs[1]


def test_the_first_sentence_says_when_a_guess_would_do():
    def first_line(loss):
        return explain(ranking_of([entry({RATE: 1}, val_loss=loss, baseline={"val_loss": 1})]))[0]

    assert "no better than a constant guess" in first_line(1.1)
    assert first_line(0.9).startswith("Best")


def test_why_runs_trained_alone_is_said_once():
    runs = [entry({RATE: rate}, val_loss=1, alone_because="it has hooks") for rate in (1, 2, 3)]
    assert why_alone(judge(runs, 3)) == ["3 runs trained one by one, because it has hooks."]


def test_a_random_search_compares_listed_choices_and_finds_the_end_of_an_interval():
    rng = np.random.default_rng(0)
    draws = 10 ** rng.uniform(-4, -1, (40, 2))

    def search(best_rate):
        runs = [
            entry(
                {RATE: rate, "optimizer.weight_decay": decay, "optimizer": ("sgd", "adam")[i % 2]},
                val_loss=1 + np.log(rate / best_rate) ** 2,
            )
            for i, (rate, decay) in enumerate(draws.tolist())
        ]
        keys = (RATE, "+optimizer.weight_decay")
        return ranking_of(runs, *(f"{key}=tag(log,interval(1e-4,0.1))" for key in keys))

    inside, beyond = search(0.003), search(10)
    assert sorted(setting.values["optimizer"] for setting in inside.contenders) == ["adam", "sgd"]
    assert inside.within_noise is None and not any(RATE in text for text in inside.wider)
    assert beyond.wider[0].startswith("optimizer.lr=tag(log,interval(")
    assert float(beyond.wider[0].rstrip(")").rpartition(",")[2]) > 1


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    "sweep",
    [
        "optimizer=momentum optimizer.momentum=0.5,0.9999",
        "optimizer=adam optimizer.beta2=0.9,0.99",
        "scheduler=step scheduler.gamma=0.1,0.5",
        "model=mlp model.hidden=2,4",
        "train.epochs=1,5000000",
        "train.batch_size=2,8",
        "optimizer.weight_decay=0.001,0.1",
        "model=custom model._target_=torch.nn.Identity +model.width=2,4",
    ],
)
def test_values_past_an_edge_are_valid_and_new(sweep, direction):
    arguments = sweep.split()
    runs = [
        Entry(run.name, run.values, entry({}, val_loss=5 + direction * i).result, run.tree)
        for i, run in enumerate(planned(*arguments))
    ]
    ranking = ranking_of(runs, *arguments)
    for wider, further in zip(ranking.wider, ranking.further, strict=True):
        assert len(planned(*arguments[:-1], wider)) > 1
        added = [run.values for run in planned(*arguments[:-1], further)]
        assert added and not any(run.values in added for run in runs)
    at_a_limit = (direction == -1 and "0.9999" in sweep) or "train.epochs" in sweep
    assert ranking.wider or at_a_limit


def test_cross_validation_gives_a_mean_and_spread_for_every_score():
    folds = ("task=blobs", "dataset=moons", "dataset.folds=3", "dataset.fold=range(3)")
    runs = train_all(*folds, "train.epochs=3")
    sweep = runner.load(runs[0].folder.parent)
    assert sweep.verdict["scores"].keys() == runs[0].metrics.keys()
    for name, found in sweep.verdict["scores"].items():
        scores = [run.metrics[name] for run in runs]
        assert [found["mean"], found["spread"]] == pytest.approx(
            [np.mean(scores), np.std(scores, ddof=1)]
        )
    assert f"val_auc {np.mean([run.metrics['val_auc'] for run in runs]):.4g} ± " in str(sweep)
