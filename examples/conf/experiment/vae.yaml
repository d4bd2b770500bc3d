# @package _global_
# A variational autoencoder. Its objective reports both terms of the loss.
defaults:
  - override /task: custom
  - override /loss: objective

dataset: {_target_: vae.bars}
model: {_target_: vae.VAE}
loss: {_target_: vae.negative_elbo}
optimizer: {lr: 0.005}
train: {epochs: 40}
