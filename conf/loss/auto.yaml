# mse for numbers, bce for two values, cross_entropy for three or more text values.
name: auto
reduction: mean
label_smoothing: 0
class_weight: null  # balanced: each class counts alike, however rare
