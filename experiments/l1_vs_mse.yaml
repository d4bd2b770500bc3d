# @package _global_
# A fifth of the training targets are outliers. They drag the MSE fit away; L1 ignores them.
defaults:
  - override /task: multivariate
  - override /scheduler: cosine

dataset:
  rows: 200
  test_rows: 0
  weights: [2]  # one input, so that the fits are lines
  noise: 0.4
  outliers: 0.2
  val: 0.2  # clean rows to judge on
train:
  epochs: 50

lesson:
  key: loss
  compare: {L1: l1, MSE: mse}
  best_at: {val_rmse: L1}
  pictures: [fits]
  moral: >-
    Outliers drag the MSE line away, because a row pulls on it in proportion to its error. Under L1
    every row pulls equally hard, so the line stays with the majority.

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      loss: l1,mse
      dataset.seed: range(3)
