# Your own function, which returns (x, y) or a data frame. Give it arguments with +dataset.NAME=,
# or with +dataset.arguments.NAME= if that is one of the keys below.
name: custom
_target_: null
target: null  # the rest act as they do for a table, and do not reach the function
positive: null
features: null
exclude: null
categorical: null
numeric: null
missing: fill
missing_values: null
max_categories: null
match_case: null
date_format: null
totals: null
group: null
time: null
standardize: true
whiten: true
val: 0.15
test: 0.15
test_seed: 0
