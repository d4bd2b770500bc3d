# @package _global_
# Your own dataset, model and loss as given, under AdamW.
defaults:
  - override /dataset: custom
  - override /model: custom
  - override /loss: auto
  - override /optimizer: adamw

task:
  name: custom

dataset:
  standardize: false
  whiten: false
  val: 0
  test: null

train:
  epochs: 10
  batch_size: 64
  dtype: null
