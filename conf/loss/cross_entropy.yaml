# Cross-entropy of a softmax over two or more classes.
name: cross_entropy
reduction: mean
label_smoothing: 0
class_weight: null  # balanced: each class counts alike, however rare
