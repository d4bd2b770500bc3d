# The arrays x (rows, ...) and y (rows,) of an .npz file. They keep their shape and type.
name: arrays
path: null
positive: null  # these act as they do for a table, whose columns are x1, x2 and so on
features: null
exclude: null
categorical: null
missing: fill
missing_values: null
max_categories: null
standardize: auto  # unless your own module gets arrays
whiten: true
val: 0.15
test: 0.15
test_seed: 0
