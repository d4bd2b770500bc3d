# Your own function, which returns a torch Dataset or DataLoader, (x, y), a data frame, or a dict of
# those under train, val and test. Give it arguments with +dataset.NAME=,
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
standardize: auto  # unless your own module gets arrays
whiten: true
val: 0.15
test: 0.15
test_seed: 0
