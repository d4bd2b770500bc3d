# @package _global_
# A small CNN on augmented images.
defaults:
  - override /task: custom
  - override /loss: cross_entropy

dataset: {_target_: shapes.splits}
model: {_target_: shapes.network}
optimizer: {lr: 0.003}
train: {epochs: 15}
