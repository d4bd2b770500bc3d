"""The peers of real_networks.py. They score the rows that runner scores, and save nothing."""

import json
import sys
from itertools import chain, islice, repeat
from pathlib import Path

from joblib import Parallel, delayed

SAMPLE_ROWS = 2048  # of the training rows, where there are over twice as many


def loaders(splits, job):
    """The one for training, and those that are scored."""
    from torch.utils.data import DataLoader, Subset

    train, size = splits["train"], job["batch_size"]
    sample = Subset(train, range(SAMPLE_ROWS)) if len(train) > 2 * SAMPLE_ROWS else train
    scored = [DataLoader(dataset, size) for dataset in (sample, splits["val"])]
    return DataLoader(train, size, shuffle=True), scored


def made(job):
    import torch

    from benchmarks import real

    splits = getattr(real, job["dataset"])(**job["options"])
    torch.manual_seed(0)
    return getattr(real, job["model"])(), splits


def fit(model, batches, scored, job, lr):
    """Gives the last validation loss."""
    import torch
    from torch.nn.functional import cross_entropy

    in_training = [layer for layer in model.modules() if layer.training]

    @torch.no_grad()
    def score():
        model.eval()
        for loader in scored:
            pairs = [(cross_entropy(model(x), y).item() * len(y), len(y)) for x, y in loader]
        for layer in in_training:
            layer.training = True
        return sum(total for total, _ in pairs) / sum(rows for _, rows in pairs)

    optimizer = torch.optim.AdamW(model.parameters(), lr)
    loss = score() if job["steps"] else None
    for step, (x, y) in enumerate(islice(batches, job["steps"]), 1):
        optimizer.zero_grad()
        cross_entropy(model(x), y).backward()
        optimizer.step()
        if step % job["eval_every"] == 0:
            loss = score()
    return loss


def plain(job, lr):
    model, splits = made(job)
    train, scored = loaders(splits, job)
    return fit(model, chain.from_iterable(repeat(train)), scored, job, lr)


def in_lightning(job, lr):
    import lightning
    import torch
    from torch.nn.functional import cross_entropy

    model, splits = made(job)
    train, scored = loaders(splits, job)

    class Wrapped(lightning.LightningModule):
        def training_step(self, batch, index):
            return cross_entropy(self.model(batch[0]), batch[1])

        def validation_step(self, batch, index, dataloader_idx):
            self.log("loss", self.training_step(batch, index))

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), lr)

    trainer = lightning.Trainer(
        max_steps=job["steps"],
        val_check_interval=job["eval_every"],
        check_val_every_n_epoch=None,
        num_sanity_val_steps=-1,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    wrapped = Wrapped()
    wrapped.model = model
    trainer.fit(wrapped, train, scored)
    return trainer.callback_metrics["loss/dataloader_idx_1"].item()


def with_cached_features(job):
    """The body runs once over each split, on all cores. Then each rate trains a head on tensors."""
    import copy

    import torch
    from torch.utils.data import DataLoader

    model, splits = made(job)
    size, features = job["batch_size"], {}
    for name, dataset in splits.items():
        pairs = [(model.body(x), y) for x, y in DataLoader(dataset, size)]
        features[name] = [torch.cat(column) for column in zip(*pairs, strict=True)]
    x, y = features["train"]
    scored = [[(x[:SAMPLE_ROWS], y[:SAMPLE_ROWS])], [features["val"]]]

    def batches():
        while True:
            yield from ((x[rows], y[rows]) for rows in torch.randperm(len(x)).split(size))

    return [fit(copy.deepcopy(model.head), batches(), scored, job, lr) for lr in job["rates"]]


def losses(job):
    if job["peer"] == "with_cached_features":
        return with_cached_features(job)
    train = {"plain": plain, "in_lightning": in_lightning}[job["peer"]]
    if len(job["rates"]) == 1:
        return [train(job, *job["rates"])]  # on all of torch's threads
    return Parallel(n_jobs=-1)(delayed(train)(job, lr) for lr in job["rates"])


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(json.dumps(losses(json.loads(file.read_text()))))
