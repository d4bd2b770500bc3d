# @package _global_
# Too low a rate crawls and too high a rate diverges. Between them lies a wide valley.
defaults:
  - override /task: multivariate

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optimizer.lr: logspace(1e-5,10,25)
