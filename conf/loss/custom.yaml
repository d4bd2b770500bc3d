# Your own function or class of (output, target). Give it arguments with +loss.NAME=.
name: custom
reduction: mean
_target_: null
classify: null  # whether the target holds classes; null: tell from its values
