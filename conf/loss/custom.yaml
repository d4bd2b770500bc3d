# Your own function or class of (output, target). Give it arguments with +loss.NAME=.
name: custom
reduction: mean
_target_: null
outputs: null     # what it takes: amounts, logits, log_probabilities or probabilities
per_class: false  # whether a built-in model gives two outputs for two classes
classify: null    # whether a table's target holds classes; null: tell from its values
