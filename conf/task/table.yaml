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
  weight_decay: ${oc.select:task.${model.name}.weight_decay,auto}
  start: {distribution: zeros}
  # A linear model runs to its optimum. Networks can overfit, so they stop early.
  mlp:
    lr: 0.03  # beats `auto`, which few validation rows mislead
    clip: 1   # keeps that rate stable on any number of columns
    batch_size: 128
    epochs: 1000
    patience: 40
    dtype: float32
  custom:
    weight_decay: 0  # your module trains as it would in a plain loop
    patience: 200
    dtype: float32

train:
  epochs: ${oc.select:task.${model.name}.epochs,10000}  # an upper bound; most runs stop far sooner
  batch_size: ${oc.select:task.${model.name}.batch_size,null}
  tolerance: 1e-10
  patience: ${oc.select:task.${model.name}.patience,null}
  dtype: ${oc.select:task.${model.name}.dtype,float64}
