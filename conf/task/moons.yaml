# @package _global_
# Two interlocking half circles. No straight line separates them, so a small network bends one.
defaults:
  - override /dataset: moons
  - override /model: mlp
  - override /loss: bce
  - override /optimizer: adam

task:
  name: moons
  adam_lr: 0.03

train:
  epochs: 1000
  patience: 100  # keep the weights that did best on the validation rows
