# @package _global_
# No rate solves the badly scaled plane. Standardized, it converges over a wide range of rates.
defaults:
  - override /task: plane

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset.standardize: false,true
      optimizer.lr: logspace(1e-6,1,19)
