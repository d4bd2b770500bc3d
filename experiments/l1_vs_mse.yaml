# @package _global_
# A tenth of the training targets are outliers. They drag the MSE fit away; L1 ignores them.
defaults:
  - override /task: multivariate
  - override /scheduler: cosine

dataset:
  outliers: 0.1
  val: 0.2  # clean rows to judge on

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      loss: l1,mse
      dataset.seed: range(3)
