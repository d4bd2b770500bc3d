"""Optuna's TPE sampler and Hyperband pruner over a plain torch loop, with a process for each core.

It scores the validation rows after each epoch, and saves and draws nothing.
"""

import json
import math
import multiprocessing
import queue
import sys
from pathlib import Path

import numpy as np
import optuna
import torch
from joblib import cpu_count

from benchmarks import modules


def train_trials(pipe, rows, epochs):
    """Sends each epoch's validation loss, and is told whether to go on."""
    torch.set_num_threads(1)
    x, y, val_x, val_y = map(torch.tensor, np.load(rows).values())
    for lr, weight_decay in iter(pipe.recv, None):
        torch.manual_seed(0)
        model = modules.mlp()
        optimizer = torch.optim.AdamW(model.parameters(), lr, weight_decay=weight_decay)
        for _ in range(epochs):
            pipe.send(modules.plain_epoch(model, optimizer, x, y, val_x, val_y))
            if not pipe.recv():
                break


def search(rows, epochs, trials, rates, decays, seed):
    """The last validation loss of each trial that was not pruned."""
    free, ends = queue.SimpleQueue(), []
    for _ in range(cpu_count()):
        ours, theirs = multiprocessing.Pipe()
        arguments = theirs, rows, epochs
        multiprocessing.Process(target=train_trials, args=arguments, daemon=True).start()
        free.put(ours)

    def objective(trial):
        pipe = free.get()
        lr = trial.suggest_float("lr", *rates, log=True)
        pipe.send((lr, trial.suggest_float("weight_decay", *decays, log=True)))
        for epoch in range(1, epochs + 1):
            loss = pipe.recv()
            trial.report(loss, epoch)
            pruned = not math.isfinite(loss) or (epoch < epochs and trial.should_prune())
            pipe.send(not pruned)
            if pruned:
                free.put(pipe)
                raise optuna.TrialPruned
        free.put(pipe)
        ends.append(loss)
        return loss

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=seed)
    pruner = optuna.pruners.HyperbandPruner(min_resource=1, max_resource=epochs)
    study = optuna.create_study(study_name=str(seed), sampler=sampler, pruner=pruner)
    study.optimize(objective, trials, n_jobs=cpu_count())
    return ends


if __name__ == "__main__":
    job = Path(sys.argv[1])
    job.write_text(json.dumps(search(*json.loads(job.read_text()))))
