# @package _global_
# At one rate and a few epochs, large batches take too few steps, and single rows are noisy.
defaults:
  - override /task: multivariate

dataset:
  noise: 0.5
optimizer:
  lr: 0.08
train:
  epochs: 5

lesson:
  key: train.batch_size
  compare: {single rows: 1, small batches: 20, large batches: 200, all rows at once: 1000}
  best_at: {gap: small batches}
  pictures: [curves]
  moral: >-
    Small batches win. An epoch of large batches takes too few steps, and a step from a single row
    is so noisy that the loss never settles.

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      train.batch_size: 1,20,200,1000
      seed: range(10)
