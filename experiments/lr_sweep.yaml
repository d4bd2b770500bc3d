# @package _global_
# Too low a rate crawls and too high a rate diverges. Between them lies a wide valley.
defaults:
  - override /task: multivariate

lesson:
  key: optimizer.lr
  compare: {the lowest rate: lowest, the best rate: best, the highest rate: highest}
  best_at: {gap: the best rate}
  pictures: [curves]
  moral: >-
    Too low a rate crawls, and too high a rate overshoots. Search for one in factors of 3 or 10,
    because a wide range between them works.

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optimizer.lr: logspace(1e-5,10,25)
