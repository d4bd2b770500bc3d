# error squared
name: mse
reduction: mean
