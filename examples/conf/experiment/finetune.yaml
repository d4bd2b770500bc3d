# @package _global_
# Fine-tuning: the first layer is frozen, and the new head learns ten times as fast as the rest.
defaults:
  - override /task: custom
  - override /loss: cross_entropy

dataset: {_target_: finetune.bands}
model: {_target_: finetune.with_new_head}
optimizer:
  lr: 0.001
  groups:
    - {match: head.*, lr_scale: 10}
train: {epochs: 30, batch_size: 20}
