"""Batches for a split: from tensors in memory, a torch Dataset, or a loader."""
