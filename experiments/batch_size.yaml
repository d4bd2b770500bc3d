# @package _global_
# At one rate and a few epochs, large batches take too few steps, and single rows are noisy.
defaults:
  - override /task: multivariate

dataset:
  noise: 0.5
train:
  epochs: 5

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      train.batch_size: 1,20,200,1000
      seed: range(5)
