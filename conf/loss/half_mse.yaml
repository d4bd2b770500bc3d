# error squared / 2, whose gradient is the error itself
name: half_mse
reduction: mean
