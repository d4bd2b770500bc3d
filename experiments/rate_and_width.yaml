# @package _global_
# A wider network needs a lower rate. Small ones show how much lower, before a large one is trained.
defaults:
  - override /task: moons
  - override /scheduler: cosine

dataset:
  rows: 1000
  val: 0.5
train:
  epochs: 60
  patience: null

lesson:
  key: model.hidden
  compare: {narrow: [8, 8], wide: [64, 64]}
  best_at: {val_loss: wide}
  best_rate: falls
  pictures: [trend]
  moral: >-
    The wider the network, the lower its best rate. Adam moves every weight by about the rate, and
    a wider layer adds up more of those moves. Sweep small networks, and follow their trend.

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.hidden: "[8,8],[16,16],[32,32],[64,64]"
      optimizer.lr: logspace(1e-3,1,7)
      seed: range(3)
