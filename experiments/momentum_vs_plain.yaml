# @package _global_
# In a long, narrow valley, momentum at its best rate ends far below plain descent at its best.
defaults:
  - override /task: plane

train:
  epochs: 2000

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optimizer: sgd,momentum
      optimizer.lr: logspace(1e-6,1e-3,19)
