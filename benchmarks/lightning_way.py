"""The usual way's jobs in Lightning, with its progress bar, summary and checkpoints turned off."""

import logging
import math

import hydra
import lightning
import torch
from hydra.core.hydra_config import HydraConfig
from lightning.pytorch.loggers import TensorBoardLogger
from torch import nn

import benchmarks.usual_way  # noqa: F401 (registers the job's config)
from benchmarks.work import make_data

logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)


class Model(lightning.LightningModule):
    def __init__(self, splits, criterion, lr, momentum=0.0, interval=None):
        super().__init__()
        self.layer = nn.Linear(splits["train"][0].shape[1], 1)
        self.splits, self.criterion, self.interval = splits, criterion, interval
        self.lr, self.momentum = lr, momentum

    def training_step(self, batch, index):
        return self.criterion(self.layer(batch[0]), batch[1])

    def on_train_epoch_end(self):
        if self.interval and (self.current_epoch + 1) % self.interval == 0:
            with torch.no_grad():
                losses = {
                    f"loss/{name}": self.criterion(self.layer(x), y)
                    for name, (x, y) in self.splits.items()
                }
            self.logger.log_metrics(losses, self.current_epoch + 1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr, self.momentum)


class Batches:
    """Slices of tensors, which is quicker than a DataLoader."""

    def __init__(self, x, y, size):
        self.x, self.y, self.size = x, y, size or len(x)

    def __len__(self):
        return math.ceil(len(self.x) / self.size)

    def __iter__(self):
        if len(self) == 1:
            return iter([(self.x, self.y)])
        order = torch.randperm(len(self.x))
        return zip(self.x[order].split(self.size), self.y[order].split(self.size), strict=True)


def trainer(epochs, **more):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        max_epochs=epochs, accelerator="cpu", enable_checkpointing=False, **quiet, **more
    )


@hydra.main(config_name="job", version_base="1.3")
def main(job):
    torch.set_num_threads(1)
    torch.manual_seed(job.seed)
    splits, criterion = make_data(job.data, job.rows, job.features, job.data_seed)
    model = Model(splits, criterion, job.lr, job.momentum, math.ceil(job.epochs / 2000))
    logger = TensorBoardLogger(HydraConfig.get().runtime.output_dir)
    trainer(job.epochs, logger=logger).fit(model, Batches(*splits["train"], job.batch_size))


if __name__ == "__main__":
    main()
