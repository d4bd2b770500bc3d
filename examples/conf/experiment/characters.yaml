# @package _global_
# A character-level transformer, trained by steps. TensorBoard's Text tab shows what it writes.
defaults:
  - override /task: custom
  - override /loss: cross_entropy
  - override /scheduler: cosine

dataset: {_target_: characters.splits}
model: {_target_: characters.Transformer}
callbacks: [characters.log_sample]
optimizer: {lr: 0.005, clip: 1.0}
scheduler: {warmup: 50}
train: {steps: 1000, eval_every: 100, batch_size: 32}
