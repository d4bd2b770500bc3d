# @package _global_
# No rate solves the badly scaled plane. Standardized, it converges over a wide range of rates.
defaults:
  - override /task: plane

lesson:
  key: dataset.standardize
  compare: {raw inputs: false, standardized inputs: true}
  best_at: {gap: standardized inputs}
  pictures: [curves]
  moral: >-
    Standardizing does what no rate can. With raw inputs, a rate that is safe for the weights
    barely moves the bias.

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset.standardize: false,true
      optimizer.lr: logspace(1e-6,1,19)
