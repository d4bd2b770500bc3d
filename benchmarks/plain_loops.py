"""The peer of networks.py: a plain torch loop for each setting, under joblib on all cores.

It scores the validation rows after each epoch, and saves and draws nothing.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed


def train(name, rows, epochs, lr, weight_decay):
    """The validation loss after each epoch, and the seconds that the loop itself took."""
    import torch

    from benchmarks import modules

    torch.set_num_threads(1)
    torch.manual_seed(0)
    x, y, val_x, val_y = map(torch.tensor, np.load(rows).values())
    model = getattr(modules, name)()
    model.eval()(x[:2])  # sizes a lazy layer
    optimizer = torch.optim.AdamW(model.parameters(), lr, weight_decay=weight_decay)
    began, losses = time.perf_counter(), []
    for _ in range(epochs):
        losses.append(modules.plain_epoch(model, optimizer, x, y, val_x, val_y))
    return losses, time.perf_counter() - began


if __name__ == "__main__":
    job = Path(sys.argv[1])
    name, rows, epochs, settings = json.loads(job.read_text())
    found = Parallel(n_jobs=-1)(delayed(train)(name, rows, epochs, *each) for each in settings)
    job.write_text(json.dumps(found))
