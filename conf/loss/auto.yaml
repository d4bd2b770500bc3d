# mse for numbers, bce for two values, cross_entropy for three or more text values.
name: auto
reduction: mean
