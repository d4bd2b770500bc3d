from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("task=lineer", "Did you mean linear?"),
        ("optimizer=adma", "Did you mean adam"),
        ("experiment=zzz", "lr_sweep"),
        ("optimiser=sgd", "Did you mean optimizer?"),
        ("optimizer.lrr=0.1", "Did you mean optimizer.lr?"),
        ("+optimizer.lrr=0.1", "Did you mean optimizer.lr?"),
        ("+dataset.rowz=5", "Did you mean dataset.rows?"),
        ("+sed=1", "Did you mean seed?"),
        ("sweep.prune=true", "Add -m"),
        ("-m seed=1,2 lesson=hello", "lesson"),
        ("+lr=0.5", "Did you mean optimizer.lr?"),
        ("+start=0.5", "Unknown key start"),
        ("task.lr=0.5 optimizer=adam", "task.lr has no effect"),
        ("task.lr=0.5 optimizer.lr=0.1", "Did you mean optimizer.lr?"),
        ("+task.epochs=5", "Did you mean train.epochs?"),
        ("+a={b:1,c:2} seed=${a.b}", "a.c has no effect"),
        ("-m train.epochs=1,2 train={epochs:3}", "undoes the sweep"),
        ("train={epoch:3}", "Did you mean train.epochs?"),
        ("task=table +name=2020.10 dataset.target=${name}", "quotes"),
        ("hydra.output_subdir=null", ".hydra"),
        ("-m seed=1,2 hydra/sweeper=optuna hydra.sweeper.direction=maximize", "minimize"),
        ("-m optimizer.lr=tag(log,interval(0,1))", "above 0"),
        ("lr=0.1", "Did you mean optimizer.lr?"),
        ("epochs=5", "Did you mean train.epochs?"),
        ("optimizer.lr=abc", "optimizer.lr=abc is not valid. Use a number of 0 or more or auto"),
        ("optimizer.lr=-1", "optimizer.lr"),
        ("optimizer.lr=nan", "optimizer.lr"),
        ("optimizer.lr=inf", "optimizer.lr"),
        ("optimizer.lr=true", "optimizer.lr"),
        ("optimizer.lr=${nowhere}", "optimizer.lr"),
        ("optimizer.momentum=1", "below 1"),
        ("train.batch_size=0", "train.batch_size"),
        ("train.epochs=2.5", "whole number"),
        ("train=3", "train"),
        ("~seed", "seed"),
        ("model.init.weight=[1,2]", "model.init.weight has shape (2,)"),
        ("task=plane model.init.weight=1", "model.init.weight=[0,0]"),
        ("model.init.bias=[1,2]", "model.init.bias"),
        ("loss=bce", "continuous"),
        ("model=logistic", "continuous"),
        ("task=blobs dataset.centers=[[0],[1],[2]]", "loss=cross_entropy"),
        ("optimizer.lr=0.1,0.2", "Add -m"),
        ("optimizer.lr=logspace(1,2,3)", "Add -m"),
        ("-m optimizer.lr=0.1,-1", "optimizer.lr=-1"),
        ("-m loss=mse,bce", "continuous"),
        ("-m optimizer.lr=logspace(0,1,3)", "above 0"),
        ("-m optimizer.lr=interval(0,1)", "optuna"),
        ("-m seed=range(0)", "no values"),
        ("optimizer.lr=[1", "brackets"),
        ("logistic", "key=value"),
        ("model=custom", "model._target_"),
        ("model._target_=a.B", "model=custom"),
        ("task=table", "dataset.path"),
        ("dataset.val=0.6 dataset.test=0.5", "no training rows"),
        ("dataset.folds=3 dataset.fold=3", "dataset.folds"),
        ("train.device=cuda:99", "train.device=cpu"),
        ("train.device=gpu", "cpu, cuda"),
        ("--config-dir nowhere", "nowhere"),
        ("-m optimizer.lr=logspace(1e-5,1,1000000000)", "limit of 100,000"),
        ("-m seed=range(1000000000000)", "limit of 100,000"),
        ("-m seed=range(1000) dataset.seed=range(1000)", "limit of 100,000"),
        ("task=multivariate dataset.rows=1000000000000", "rows is past the limit"),
        ("train.epochs=1000000000", "train.epochs"),
        ("train.epochs=10000000 train.log_every=1", "train.log_every"),
        ("model=mlp model.hidden=[100000,100000]", "parameters is past the limit"),
        ("task=moons dataset.rows=9000 model.hidden=[200000]", "Lower train.batch_size"),
    ],
)
def test_a_mistake_gets_one_message(refused, arguments, words):
    assert words in refused(*arguments.split())


def test_broken_yaml_is_named(refused):
    Path("conf/loss").mkdir(parents=True)
    Path("conf/loss/l1.yaml").write_text("name: [oops")
    assert "l1.yaml" in refused()
