# @package _global_
# In a long, narrow valley, momentum at its best rate ends far below plain descent at its best.
defaults:
  - override /task: linear
  - override /loss: mse

task:
  momentum: 0.8
  start: {weight: 0.5, bias: -3}  # far along the valley, and up one of its walls
dataset:
  spacing: 0.25  # inputs up to 10 make the loss far steeper in the weight than in the bias
train:
  epochs: 60

lesson:
  key: optimizer
  compare: {plain descent: sgd, momentum: momentum}
  best_at: {gap: momentum}
  pictures: [paths, curves]
  moral: >-
    Momentum wins in a narrow valley. The steep walls limit the rate, so plain descent creeps along
    the floor. Momentum adds its steps up: those across the valley cancel, and those along it grow.

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optimizer: sgd,momentum
      optimizer.lr: logspace(1e-3,0.1,19)
