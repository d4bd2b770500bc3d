"""One loop over a stack of runs. Tensors in, tensors out; no printing and no files."""
