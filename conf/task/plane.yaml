# @package _global_
# A plane through badly scaled points: rates above about 8e-5 diverge.
defaults:
  - override /dataset: plane
  - override /model: linear
  - override /loss: mse
  - override /optimizer: sgd

task:
  name: plane
  lr: 1e-5
  start: {distribution: uniform}

train:
  epochs: 1000
