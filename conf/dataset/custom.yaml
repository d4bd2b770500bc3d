# Your own function, which returns (x, y) or a data frame. Give it arguments with +dataset.NAME=.
name: custom
_target_: null
target: null  # for a data frame, these three act as they do for a table
features: null
categorical: null
standardize: true
whiten: true
val: 0.15
test: 0.15
