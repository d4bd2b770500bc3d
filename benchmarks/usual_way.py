"""The usual way: a Hydra job with a plain torch loop on one thread, and SummaryWriter.

It logs losses and accuracies at the same epochs as runner, and draws no plots.
"""

import math
from dataclasses import dataclass

import hydra
import torch
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from torch import nn
from torch.utils.tensorboard import SummaryWriter

from benchmarks.work import make_data


@dataclass
class Job:
    data: str = "blobs"
    features: int = 2
    rows: int = 400
    data_seed: int = 0
    seed: int = 0
    lr: float = 1e-5
    momentum: float = 0.0
    epochs: int = 100
    batch_size: int = 0  # 0: all rows


ConfigStore.instance().store("job", Job)


@hydra.main(config_name="job", version_base="1.3")
def main(job):
    torch.set_num_threads(1)
    torch.manual_seed(job.seed)
    splits, criterion = make_data(job.data, job.rows, job.features, job.data_seed)
    x, y = splits["train"]
    model = nn.Linear(x.shape[1], 1)
    optimizer = torch.optim.SGD(model.parameters(), job.lr, job.momentum)
    folder = HydraConfig.get().runtime.output_dir
    epochs, batch_size, classifies = job.epochs, job.batch_size, job.data != "multivariate"
    interval = math.ceil(epochs / 2000)

    @torch.no_grad()
    def log(writer, epoch):
        for name, (inputs, target) in splits.items():
            z = model(inputs)
            writer.add_scalar(f"loss/{name}", criterion(z, target).item(), epoch)
            if classifies:
                accuracy = ((z > 0) == target).float().mean().item()
                writer.add_scalar(f"accuracy/{name}", accuracy, epoch)

    with SummaryWriter(folder) as writer:
        log(writer, 0)
        for epoch in range(1, epochs + 1):
            batches = [(x, y)]
            if batch_size:
                order = torch.randperm(len(x))
                batches = zip(x[order].split(batch_size), y[order].split(batch_size), strict=True)
            for inputs, target in batches:
                optimizer.zero_grad()
                criterion(model(inputs), target).backward()
                optimizer.step()
            if epoch % interval == 0:
                log(writer, epoch)
    torch.save(model.state_dict(), f"{folder}/model.pt")


if __name__ == "__main__":
    main()
