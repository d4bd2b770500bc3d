# @package _global_
# Recover known weights from noisy rows, in shuffled mini-batches.
defaults:
  - override /dataset: multivariate
  - override /model: linear
  - override /loss: half_mse
  - override /optimizer: sgd

task:
  name: multivariate
  lr: 0.03
  start: {distribution: normal, scale: 0.01, bias: 0}

train:
  epochs: 20
  batch_size: 10
