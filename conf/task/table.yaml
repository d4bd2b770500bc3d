# @package _global_
# Your own file. Its target picks the model and loss, which then train to convergence.
defaults:
  - override /dataset: table
  - override /model: auto
  - override /loss: auto
  - override /optimizer: momentum

task:
  name: table
  lr: auto
  adam_lr: auto
  momentum: auto
  nesterov: true
  weight_decay: ${oc.select:task.own_decay.${model.name},auto}
  own_decay: {custom: 0}  # your module trains as it would in a plain loop
  start: {distribution: zeros}
  patience: {mlp: 200, custom: 200}  # networks can overfit; linear models run to their optimum
  dtype: {mlp: float32, custom: float32}

train:
  epochs: 10000  # an upper bound: `tolerance` or `patience` ends most runs far sooner
  tolerance: 1e-10
  patience: ${oc.select:task.patience.${model.name},null}
  dtype: ${oc.select:task.dtype.${model.name},float64}
