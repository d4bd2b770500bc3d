# y = weights . x + bias + noise, for x from N(0, I). Any number of weights.
name: multivariate
rows: 1000  # to train on
test_rows: 200
weights: [2, -3.4]
bias: 4.2
noise: 0.01
