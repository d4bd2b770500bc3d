# @package _global_
# On a few noisy rows, the largest network has the best training loss and the worst validation loss.
defaults:
  - override /task: moons

dataset:
  rows: 600
  noise: 0.25
  val: 0.75  # few rows to learn from, and many to judge on
  test: 0
model:
  activation: tanh
train:
  epochs: 500
  patience: null  # early stopping would cure what the study is there to show

lesson:
  key: model.hidden
  compare: {one unit: [1], three units: [3], two layers of 64: [64, 64]}
  best_at: {train_loss: two layers of 64, val_loss: three units}
  pictures: [fits, losses]
  moral: >-
    The largest network overfits: it learns the noise of its training rows, and so does worse on
    the validation rows, which it never learns from. A lower training loss is not a better model.
    Choose by the validation loss.

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.hidden: "[1],[3],[64,64]"
      seed: range(3)
