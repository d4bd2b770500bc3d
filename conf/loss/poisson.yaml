# For counts. Weights act on the logarithm of the mean, and predictions are means.
name: poisson
reduction: mean
