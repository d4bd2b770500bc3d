# The pinball loss, whose fit has this share of the rows below it.
name: quantile
reduction: mean
quantile: 0.5
