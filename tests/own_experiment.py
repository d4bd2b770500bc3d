"""A user's experiment with a torch Dataset, an objective with a score of its own, and callbacks."""

EXPERIMENT = """
import torch
from torch.utils.data import Dataset, IterableDataset

class Points(Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, i):
        return torch.tensor([i / 16, 1.0])

class Endless(IterableDataset):
    def __iter__(self):
        while True:
            yield torch.rand(2)

def splits():
    return {"train": Points(), "val": Points()}

def model():
    return torch.nn.Linear(2, 2)

def objective(model, batch):
    return {"loss": (model(batch) - batch).square().mean(), "size": model(batch).abs().mean()}

def log(model, writer, step):
    writer.add_image("sample", model.weight[None].sigmoid(), step)
    writer.add_text("note", f"at {step}", step)
    writer.add_histogram("weights", model.weight, step)

def fail(model, writer, step):
    if step:
        raise ValueError("on purpose")
"""

OBJECTIVE = (
    *("task=custom", "dataset._target_=mine.splits", "model._target_=mine.model"),
    *("loss=objective", "loss._target_=mine.objective", "train.steps=10", "train.eval_every=5"),
)
