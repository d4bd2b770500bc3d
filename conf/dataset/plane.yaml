# x evenly spaced from 0 to `length`; y = x + U(0, spread); the target z = x + U(0, noise).
name: plane
rows: 100
test_rows: 15  # the last ones
length: 100
spread: 100
noise: 50
