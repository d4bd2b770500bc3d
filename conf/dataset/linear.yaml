# y = weight * x + bias, for evenly spaced x from 0.
name: linear
rows: 50
test_rows: 10  # the last ones
spacing: 0.02
weight: 0.7
bias: 0.3
