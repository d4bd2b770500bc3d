# @package _global_
# The chance of passing an exam, from hours studied.
defaults:
  - override /dataset: hours
  - override /model: logistic
  - override /loss: bce
  - override /optimizer: sgd

task:
  name: logistic
  lr: 0.01
  bce_reduction: sum

train:
  epochs: 1000
