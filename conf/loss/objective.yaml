# Your own function of (model, batch). It returns the batch's mean loss, or a dict of scores with
# `loss` among them. Give it arguments with +loss.NAME=.
name: objective
_target_: null
