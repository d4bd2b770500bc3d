# @package _global_
# Fit y = 0.7x + 0.3. The classic 100 epochs stop short of the truth.
defaults:
  - override /dataset: linear
  - override /model: linear
  - override /loss: l1
  - override /optimizer: sgd

# Options read these, so a swapped-in option takes only what applies to it.
task:
  name: linear
  lr: 0.01
  start: {distribution: normal}

seed: 42
train:
  epochs: 100
