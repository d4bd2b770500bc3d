# @package _global_
# Separate two clouds of points, with a tiny rate and momentum.
defaults:
  - override /dataset: blobs
  - override /model: logistic
  - override /loss: bce
  - override /optimizer: momentum

task:
  name: blobs
  lr: 1e-5
  momentum: 0.8

train:
  epochs: 40000
