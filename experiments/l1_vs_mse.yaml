# @package _global_
# A fifth of the training targets are outliers. They drag the MSE fit away; L1 ignores them.
defaults:
  - override /task: linear
  - override /scheduler: cosine

task:
  lr: 0.1
dataset:
  rows: 100
  test_rows: 0
  spacing: 0.01
  outliers: 0.2
  val: 0.2  # clean rows to judge on
train:
  epochs: 1000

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
